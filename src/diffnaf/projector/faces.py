"""The plan of a projection: the intermediate images between a volume and its views.

Think of a cube about each source, upright in voxel coordinates. Every ray leaves through one side, that of the axis
it runs most along, and is named there by its slopes along the other two axes, a and b. A *face* is the part of a side
whose rays hit both the volume and the detector, cut into square *cells* of slope.

A slice across the face's axis is parallel to the face, so projecting it is only a scale and a shift: two passes of
one-dimensional averaging. Tilt, offset and pixel size enter once per view, when pixels average the cells they cover.
Every geometry therefore takes the same path, and nothing is stored per ray.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diffnaf.core.geometry import Floats, Geometry, Views
from diffnaf.core.grid import Grid
from diffnaf.projector import arithmetic as at
from diffnaf.projector.arithmetic import Affine, Array, pixel_span, run_on_one_side
from diffnaf.runtime.simd import LANES

CELL_IN_VOXELS = 0.7
ACROSS = np.array([[1, 2], [0, 2], [0, 1]])
_SPARE = 0.01  # of a cell, so that single precision moves no pixel over the edge of its face
_COLUMNS_APART = 8  # of those whose slopes are looked at, which change steadily along a row
_FIXED_POINT = 2.0**60
Integers = NDArray[np.int64]


class Plan:
    """Three tables: rays [views, 3, 3] for `pixel_side`, and the faces' counts and measures [views, 6 sides, columns].

    An unused side has no cells and no slices. Each view has an equal share of the cells, in which its faces' offsets
    count, so a subset only picks rows.
    """

    def __init__(self, rays: Integers, counts: Integers, measures: NDArray[np.float32]) -> None:
        self.tables, sizes = (rays, counts, measures), _cell_counts(counts)
        self.cells_per_view, self.axes = int(sizes.sum(1).max()), set(counts[sizes > 0, at.AXIS].tolist())
        self._cut_from: tuple[Plan, list[int]] | None = None
        self._on_devices: dict[torch.device, list[Tensor]] = {}

    def __getitem__(self, views: Views) -> "Plan":
        rays, counts, measures = self.tables
        numbers = np.arange(len(rays))[views]
        subset = Plan(rays[numbers], counts[numbers], measures[numbers])
        subset._cut_from = self, numbers.tolist()
        return subset

    def on(self, device: torch.device) -> list[Tensor]:
        """The tables. An upload waits for all of the GPU's work, so subsets are cut from the whole plan there."""
        if device not in self._on_devices:
            if self._cut_from:
                whole, numbers = self._cut_from
                tables = [torch.stack([table[number] for number in numbers]) for table in whole.on(device)]
            else:
                tables = [torch.tensor(table, device=device) for table in self.tables]
            self._on_devices[device] = tables
        return self._on_devices[device]


def make_plan(geometry: Geometry, grid: Grid) -> Plan:
    voxel = np.array(grid.voxel)
    rays = np.stack([geometry.rays(0, 0), geometry.row_step, geometry.column_step], 2) / voxel[:, None]
    rays /= (np.abs(rays) @ (1, *geometry.detector_shape)).max(1)[:, None, None]
    exact_rays = np.ascontiguousarray(rays * _FIXED_POINT, np.int64)
    seen = np.tile([np.inf, -np.inf], (len(geometry), 6, 2, 1))
    _widen_bounds(exact_rays, *geometry.detector_shape, seen)
    view, side = np.isfinite(seen[..., 0, 0]).nonzero()
    source = (geometry.source[view] - grid.corner) / voxel
    counts = np.zeros((len(geometry), 6, len(at.COUNTS)), np.int64)
    measures = np.zeros((len(geometry), 6, len(at.MEASURES)), np.float32)
    counts[view, side], measures[view, side] = _faces(source, rays[view], side, seen[view, side], grid)
    sizes = _cell_counts(counts)
    counts[..., at.OFFSET] = sizes.cumsum(1) - sizes
    return Plan(exact_rays, counts, measures)


def _cell_counts(counts: Integers) -> Integers:
    return counts[..., at.CELLS_A] * counts[..., at.CELLS_B]


def _faces(source: Floats, rays: Floats, side: NDArray[np.intp], seen: Floats, grid: Grid) -> tuple[Floats, Floats]:
    """Counts and measures for each source and rays (in voxels), side and [a or b, low or high] slopes of its pixels."""
    axis, sign, shape, voxel = side // 2, 1 - 2 * (side % 2), np.array(grid.shape), np.array(grid.voxel)
    each = np.arange(len(side))
    along, across = source[each, axis], source[each[:, None], ACROSS[axis]]

    # Only slices at least half a voxel in front of the source count.
    first = np.where(sign > 0, np.ceil(along), 0).clip(0, shape[axis])
    end = np.where(sign > 0, shape[axis], np.floor(along)).clip(0, shape[axis])
    depths = (sign[:, None] * (np.stack([first + 0.5, end - 0.5], 1) - along[:, None])).clip(min=0.5)

    cell = CELL_IN_VOXELS / depths.mean(1)
    low = np.maximum(seen[..., 0] - _SPARE * cell[:, None], (-across[..., None] / depths[:, None]).min(-1))
    high = np.minimum(
        seen[..., 1] + _SPARE * cell[:, None], ((shape[ACROSS[axis]] - across)[..., None] / depths[:, None]).max(-1)
    )
    cells = np.ceil((high - low) / cell[:, None] / LANES) * LANES

    counts, measures = np.zeros((len(at.COUNTS), len(side))), np.zeros((len(at.MEASURES), len(side)))
    counts[[at.AXIS, at.FIRST_SLICE, at.END_SLICE, at.CELLS_A, at.CELLS_B]] = axis, first, end, *cells.T
    measures[[at.START_A, at.START_B]] = (across + depths[:, :1] * low).T
    measures[[at.START_SLICE, at.WIDTH]] = first, depths[:, 0] * cell
    measures[[at.DRIFT_A, at.DRIFT_B, at.GROWTH]] = *(sign * low.T), sign * cell
    measures[[at.THICKNESS, at.VOXEL_A, at.VOXEL_B]] = voxel[axis], *voxel[ACROSS[axis]].T

    # Taking off the face's first slopes here, in double precision, leaves small numbers however far the source is.
    depth = sign * rays[each, axis].T
    a, b = ((rays[each, ACROSS[axis, n]].T - low[:, n] * depth) / cell for n in (0, 1))
    measures[[at.A, at.A_PER_ROW, at.A_PER_COLUMN]] = a
    measures[[at.B, at.B_PER_ROW, at.B_PER_COLUMN]] = b
    measures[[at.DEPTH, at.DEPTH_PER_ROW, at.DEPTH_PER_COLUMN]] = depth
    hits = (cells > 0).all(1) & (first < end)
    return (counts * hits).T, measures.T


@numba.njit(cache=True, error_model="numpy")
def _widen_bounds(rays: Array, rows: int, columns: int, bounds: Floats) -> None:
    """Widen the [view, side, a or b, low or high] bounds to the slopes that the pixels span."""
    for view in range(len(rays)):
        own, found = rays[view], bounds[view]
        for row in range(rows):
            right = 0
            while right < columns:
                left = right
                side, right = run_on_one_side(own, row, left, columns)
                depth = _affine(own[side // 2], 1 - 2 * (side % 2))
                for n in range(2):
                    across, (least, most) = _affine(own[ACROSS[side // 2, n]], 1), found[side, n]
                    for column in range(left, right + _COLUMNS_APART - 1, _COLUMNS_APART):
                        low, high = pixel_span(across, depth, row, min(column, right - 1))
                        least, most = min(least, low), max(most, high)
                    found[side, n, 0], found[side, n, 1] = least, most


@numba.njit(cache=True)
def _affine(fixed: Array, sign: int) -> Affine:
    scale = sign / _FIXED_POINT
    return fixed[0] * scale, fixed[1] * scale, fixed[2] * scale
