"""What phantoms are painted on. Lengths run from -1 to 1 across it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from torch.nn.functional import interpolate

from diffnaf.core.geometry import Floats
from diffnaf.core.grid import Grid
from diffnaf.core.volume import Volume

Values = NDArray[np.floating]
SIDE_MM = 100.0
_SAMPLES_PER_GRAIN = 3


@dataclass(frozen=True)
class Solid:
    """An ellipsoid, cylinder or box. `turn` is a rotation vector in degrees."""

    attenuation: float
    centre: ArrayLike
    radii: ArrayLike
    kind: str = "ellipsoid"
    turn: ArrayLike = (0, 0, 0)


class Canvas:
    def __init__(self, size: int, slices: int | None = None) -> None:
        self.voxel = 2 / size
        self.values: Values = np.zeros((size, size, slices or size), np.float32)
        self._axes = Grid(self.values.shape, self.voxel).axes()

    def volume(self) -> Volume:
        return Volume(self.values, Grid(self.values.shape, SIDE_MM / len(self.values)))

    def coordinates(self, basis: Floats, centre: ArrayLike = (0, 0, 0), box: tuple[slice, ...] = ()) -> list[Values]:
        """The voxels' offsets from a centre, times each column of `basis`."""
        spans = zip(self._axes, box or (slice(None),) * 3, np.asarray(centre), strict=True)
        x, y, z = np.ix_(*((axis[span] - middle).astype(np.float32) for axis, span, middle in spans))
        return [a * x + b * y + c * z for a, b, c in basis.T.tolist()]

    def noise(self, grain: float, random: np.random.Generator) -> Values:
        """A smooth random field of unit variance, whose features are about `grain` in radius."""
        step = max(grain / _SAMPLES_PER_GRAIN, self.voxel)
        shape = np.ceil(np.multiply(self.values.shape, self.voxel / step)).astype(int) + 1
        margin = int(2 * grain / step)
        coarse = gaussian_filter(random.standard_normal(shape + 2 * margin, np.float32), grain / step, mode="wrap")
        inner = (coarse / coarse.std())[tuple(slice(margin, margin + count) for count in shape)]
        return interpolate(torch.from_numpy(inner)[None, None], self.values.shape, mode="trilinear")[0, 0].numpy()

    def cover(self, depth: Values, attenuation: float | Values, box: tuple[slice, ...] = ()) -> None:
        """Paint where `depth` is positive, with an edge one voxel wide."""
        self.values[box] += (depth / self.voxel + 0.5).clip(0, 1) * (attenuation - self.values[box])

    def box(self, centre: Floats, reach: Floats) -> tuple[slice, ...]:
        ends = zip(self._axes, centre - reach, centre + reach, strict=True)
        return tuple(slice(*np.searchsorted(axis, (low, high))) for axis, low, high in ends)

    def paint(self, solids: Iterable[Solid]) -> Self:
        """Later solids replace earlier ones."""
        for solid in solids:
            rotation, centre = Rotation.from_rotvec(solid.turn, degrees=True).as_matrix(), np.asarray(solid.centre)
            box = self.box(centre, np.abs(rotation) @ solid.radii)
            u, v, w = (along**2 for along in self.coordinates(rotation / solid.radii, centre, box))
            radial = np.maximum(u, v) if solid.kind == "box" else u + v
            inside = (radial + w if solid.kind == "ellipsoid" else np.maximum(radial, w)) <= 1
            self.values[box][inside] = solid.attenuation
        return self
