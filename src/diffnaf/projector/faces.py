"""The plan of a projection: the intermediate images between a volume and its views.

Think of a cube about each source, upright in voxel coordinates. Every ray leaves through one side, that of the axis
it runs most along, and is named there by its slopes along the other two axes, a and b. A *face* is the part of a side
whose rays hit both the volume and the detector, cut into square *cells* of slope.

A slice across the face's axis is parallel to the face, so projecting it is only a scale and a shift: two passes of
one-dimensional averaging. Tilt, offset and pixel size enter once per view, when pixels average the cells they cover.
Every geometry therefore takes the same path, and nothing is stored per ray.
"""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from diffnaf.core.geometry import Floats, Geometry, Views
from diffnaf.core.grid import Grid
from diffnaf.projector.arithmetic import Array, pixel_slopes
from diffnaf.runtime.simd import LANES

CELL_IN_VOXELS = 0.7
ACROSS = np.array([[1, 2], [0, 2], [0, 1]])
FACE = np.dtype(
    [(name, np.int64) for name in ("axis", "offset", "cells_a", "cells_b", "first_slice", "end_slice")]
    + [(name, np.float64) for name in ("slope_a", "slope_b", "cells_per_slope")]
    + [(name, np.float32) for name in ("start_a", "start_b", "width", "drift_a", "drift_b", "growth")],
    align=True,
)


@dataclass(frozen=True)
class Plan:
    """`views` is [views, 4, 3], as `pixel_slopes` reads it. `sides` is [views, 6]: an index into `faces`, or -1."""

    views: Floats
    sides: NDArray[np.int64]
    faces: NDArray[np.void]
    cell_count: int

    def __getitem__(self, views: Views) -> "Plan":
        sides = self.sides[views]
        return _packed(self.views[views], sides >= 0, self.faces[sides[sides >= 0]])

    def faces_across(self, axes: tuple[int, ...]) -> NDArray[np.void]:
        return self.faces[np.isin(self.faces["axis"], axes)]


def make_plan(geometry: Geometry, grid: Grid) -> Plan:
    voxel = np.array(grid.voxel)
    steps = np.stack([geometry.row_step, geometry.column_step, geometry.rays(0, 0)], 1) / voxel
    views = np.concatenate([steps, np.broadcast_to(voxel, (len(geometry), 1, 3))], 1)
    seen = _slope_bounds(views, *geometry.detector_shape)
    used = np.isfinite(seen[..., 0, 0])
    view, side = used.nonzero()
    faces = _faces((geometry.source[view] - grid.corner) / voxel, side, seen[used], np.array(grid.shape))
    hits = (faces["cells_a"] > 0) & (faces["cells_b"] > 0) & (faces["first_slice"] < faces["end_slice"])
    used[view, side] = hits
    return _packed(views, used, faces[hits])


def _packed(views: Floats, used: NDArray[np.bool_], faces: NDArray[np.void]) -> Plan:
    sizes = faces["cells_a"] * faces["cells_b"]
    faces["offset"] = sizes.cumsum() - sizes
    sides = np.where(used, used.cumsum().reshape(used.shape) - 1, -1)
    return Plan(np.ascontiguousarray(views), sides, faces, int(sizes.sum()))


def _faces(source: Floats, side: NDArray[np.intp], seen: Floats, shape: NDArray[np.int64]) -> NDArray[np.void]:
    """One record for each source (in voxels), side and [a or b, low or high] bounds of the detector's slopes."""
    axis, sign = side // 2, 1 - 2 * (side % 2)
    each = np.arange(len(side))
    along, across = source[each, axis], source[each[:, None], ACROSS[axis]]

    # Only slices at least half a voxel in front of the source count.
    first = np.where(sign > 0, np.ceil(along), 0).clip(0, shape[axis])
    end = np.where(sign > 0, shape[axis], np.floor(along)).clip(0, shape[axis])
    depths = (sign[:, None] * (np.stack([first + 0.5, end - 0.5], 1) - along[:, None])).clip(min=0.5)

    low = np.maximum(seen[..., 0], (-across[..., None] / depths[:, None]).min(-1))
    high = np.minimum(seen[..., 1], ((shape[ACROSS[axis]] - across)[..., None] / depths[:, None]).max(-1))
    cell = CELL_IN_VOXELS / depths.mean(1)
    cells = np.ceil((high - low) / cell[:, None] / LANES) * LANES

    faces = np.zeros(len(side), FACE)
    faces["axis"], faces["first_slice"], faces["end_slice"] = axis, first, end
    faces["cells_a"], faces["cells_b"] = cells.T
    faces["slope_a"], faces["slope_b"] = low.T
    faces["cells_per_slope"] = 1 / cell
    faces["start_a"], faces["start_b"] = (across + depths[:, :1] * low).T
    faces["drift_a"], faces["drift_b"] = sign * low.T
    faces["width"], faces["growth"] = depths[:, 0] * cell, sign * cell
    return faces


@numba.njit(parallel=True, cache=True, error_model="numpy")
def _slope_bounds(views: Array, rows: int, columns: int) -> Floats:
    """[views, side, a or b, low or high]: the slopes that the pixels span; infinite on unused sides."""
    bounds = np.empty((len(views), 6, 2, 2))
    for view in numba.prange(len(views)):
        vectors, found = views[view], bounds[view]
        for side in range(6):
            found[side, 0, 0], found[side, 1, 0] = np.inf, np.inf
            found[side, 0, 1], found[side, 1, 1] = -np.inf, -np.inf
        for row in range(rows):
            for column in range(columns):
                side, box, _ = pixel_slopes(vectors, row, column)
                found[side, 0, 0], found[side, 0, 1] = min(found[side, 0, 0], box[0]), max(found[side, 0, 1], box[1])
                found[side, 1, 0], found[side, 1, 1] = min(found[side, 1, 0], box[2]), max(found[side, 1, 1], box[3])
    return bounds
