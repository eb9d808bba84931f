"""What a part is expected to look like: a volume, or a closed surface."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.ndimage import affine_transform, gaussian_filter, maximum_filter, spline_filter
from scipy.spatial.transform import RigidTransform

from diffnaf.core.arrays import deviation, volume_means
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.grid import Grid
from diffnaf.core.volume import Volume

_AIR_HU, _BELOW_WATER_HU = -1000, -500
_AIR = 0.1  # of the range of the values
_RAYS_PER_VOXEL = 5  # along x and y
_RAYS_PER_BATCH = 2**20
_OFF_CENTRE = np.array([0.5003183, 0.4997281])  # so that no ray runs through an edge at a round coordinate
_LEAKY = 1e-3  # of the rays that enter


class Prior(Protocol):
    """`box` holds it, in its own frame."""

    box: Grid

    def placed(self, pose: RigidTransform, grid: Grid) -> np.ndarray:
        """Its mean in each voxel, with air at 0. `pose` takes its own frame to the grid's."""


class VolumePrior:
    def __init__(self, volume: Volume) -> None:
        self.box, self._values = volume.grid, _without_air(volume.values)
        self._splines: dict[tuple[float, ...], tuple[np.ndarray, Grid]] = {}
        if not self._values.any():
            raise InputError("The prior shows no object. Give a volume in which matter is brighter than air.")

    def placed(self, pose: RigidTransform, grid: Grid) -> np.ndarray:
        if grid.voxel not in self._splines:
            self._splines[grid.voxel] = self._spline(min(grid.voxel))
        spline, own = self._splines[grid.voxel]
        matrix = np.linalg.inv(own.affine) @ pose.inv().as_matrix() @ grid.affine
        return affine_transform(spline, matrix, output_shape=grid.shape, mode="grid-constant", prefilter=False)

    def _spline(self, voxel: float) -> tuple[np.ndarray, Grid]:
        """As blurred as voxels of this side make it. Blocks of half that side lose next to nothing."""
        sides = np.clip(voxel / 2 / np.array(self.box.voxel), 1, self.box.shape).astype(int)
        values, own = volume_means(self._values, sides), sides * self.box.voxel
        blurred = gaussian_filter(values, np.sqrt(((voxel / own) ** 2 - 1).clip(0, max(values.shape) ** 2) / 12))
        grid = Grid(values.shape, own, self.box.corner + values.shape * own / 2)
        return spline_filter(blurred, output=np.float32, mode="grid-constant"), grid


def _without_air(values: np.ndarray) -> np.ndarray:
    """Air's level, and its noise, would add up along every ray."""
    low, high = np.percentile(values, (0.1, 99.9))
    air = _AIR_HU if low < _BELOW_WATER_HU < high else np.median(values[values <= low + _AIR * (high - low)])
    above = values - np.float32(air)
    noise = deviation(np.diff(above, axis=int(np.argmax(above.shape)))) / np.sqrt(2)
    return above * maximum_filter(gaussian_filter(above, 1) > noise, 3)


@dataclass
class SurfacePrior:
    """One material within [triangle, corner, xyz] in mm, which all face outward or all inward."""

    triangles: Floats

    def __post_init__(self) -> None:
        corners = self.triangles.reshape(-1, 3)
        if not (len(corners) and np.isfinite(corners).all() and np.ptp(corners, axis=0).all()):
            raise InputError("The model encloses nothing. Give a closed surface.")
        self.box = Grid(1, np.ptp(corners, axis=0), (corners.min(0) + corners.max(0)) / 2)

    def placed(self, pose: RigidTransform, grid: Grid) -> np.ndarray:
        """Rays along z enter and leave, and the sum of those steps is exact along them."""
        triangles = (pose.apply(self.triangles.reshape(-1, 3)).reshape(-1, 3, 3) - grid.corner) / grid.voxel
        triangles[..., :2] = triangles[..., :2] * _RAYS_PER_VOXEL - _OFF_CENTRE
        rays, depth = np.multiply(grid.shape[:2], _RAYS_PER_VOXEL), grid.shape[2]
        edges = triangles[:, 1:, :2] - triangles[:, :1, :2]
        areas = np.linalg.det(edges) / 2
        work = np.minimum(np.abs(areas), rays.prod()) + np.minimum(np.ptp(triangles[..., 0], axis=1), rays[0]) + 1
        steps = np.zeros((*grid.shape[:2], depth + 2), np.float32)
        for batch in np.split(np.arange(len(work)), np.flatnonzero(np.diff(work.cumsum() // _RAYS_PER_BATCH)) + 1):
            which, x, y, z = _crossings(triangles[batch], rays)
            sign = np.sign(areas[batch][which])
            slices, beyond = np.divmod(z.clip(0, depth), 1)
            for offset, share in enumerate((1 - beyond, beyond)):
                np.add.at(
                    steps, (x // _RAYS_PER_VOXEL, y // _RAYS_PER_VOXEL, slices.astype(int) + offset), sign * share
                )
        filled = np.abs(steps.cumsum(2)) / _RAYS_PER_VOXEL**2
        if filled[..., -1].sum() > _LEAKY * filled.max(2).sum():
            raise InputError("The model's surface has gaps, or faces both ways. Repair it, or export it as a solid.")
        return filled[..., :depth].clip(max=1)  # bodies may overlap


def _crossings(triangles: Floats, rays: np.ndarray) -> tuple[np.ndarray, ...]:
    """The triangle, x, y and z of each, for rays at whole x and y. Line by line, since models are full of slivers."""
    which, x = _whole_numbers(triangles[..., 0].min(1), triangles[..., 0].max(1), rays[0])
    # With the corners in order of x, a line cuts the edge from the first to the last, and one of the other two.
    first, middle, last = np.take_along_axis(triangles, triangles[..., :1].argsort(1), 1)[which].swapaxes(0, 1)
    nearer = np.where((x < middle[:, 0])[:, None], first, last)
    one, other = (a + (b - a) * ((x - a[:, 0]) / (b - a)[:, 0])[:, None] for a, b in ((first, last), (nearer, middle)))
    line, y = _whole_numbers(np.minimum(one, other)[:, 1], np.maximum(one, other)[:, 1], rays[1])
    (_, y0, z0), (_, y1, z1) = one[line].T, other[line].T
    return which[line], x[line], y, z0 + (z1 - z0) * (y - y0) / (y1 - y0)


def _whole_numbers(lows: Floats, highs: Floats, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Those from 0 to the limit in each range, without its high end, and the range that each is of."""
    first, end = (np.ceil(each).clip(0, limit).astype(int) for each in (lows, highs))
    which = np.repeat(np.arange(len(first)), end - first)
    return which, np.arange(len(which)) + (end - (end - first).cumsum())[which]
