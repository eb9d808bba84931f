"""Where a volume's voxels lie."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffnaf.core.errors import InputError


@dataclass(frozen=True, init=False)
class Grid:
    """A box of voxels, indexed [x, y, z] along the axes of the scan's frame.

    `voxel` (one length or three) and `centre` are in millimetres.
    """

    shape: tuple[int, ...]
    voxel: tuple[float, ...]
    centre: tuple[float, ...]

    def __init__(self, shape: ArrayLike, voxel: ArrayLike = 1.0, centre: ArrayLike = 0.0) -> None:
        counts, sides, middle = _triple(shape, "shape"), _triple(voxel, "voxel"), _triple(centre, "centre")
        if (counts < 1).any() or (counts % 1).any():
            raise InputError(f"A grid's shape must be whole numbers of 1 or more, not {counts.tolist()}.")
        if (sides <= 0).any():
            raise InputError(f"A voxel's size must be above 0 mm, not {sides.tolist()}.")
        object.__setattr__(self, "shape", tuple(int(count) for count in counts))
        object.__setattr__(self, "voxel", tuple(sides.tolist()))
        object.__setattr__(self, "centre", tuple(middle.tolist()))

    def __str__(self) -> str:
        sides = self.voxel[:1] if np.allclose(self.voxel, self.voxel[0], atol=0) else self.voxel
        return f"{' x '.join(map(str, self.shape))} voxels of {' x '.join(f'{side:.4g}' for side in sides)} mm"

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def extent(self) -> NDArray[np.float64]:
        return np.array(self.shape, float) * self.voxel

    @property
    def corner(self) -> NDArray[np.float64]:
        """The outer corner of voxel [0, 0, 0]."""
        return self.centre - self.extent / 2

    @property
    def affine(self) -> NDArray[np.float64]:
        """The 4 x 4 map from a voxel's index to its centre."""
        affine = np.diag([*self.voxel, 1.0])
        affine[:3, 3] = self.corner + np.divide(self.voxel, 2)
        return affine

    def may_be(self, other: Self) -> bool:
        """Whether the two agree to a tenth of a voxel, or either is what a file with no grid of its own is given."""
        unstated = Grid(self.shape) in (self, other)
        return unstated or bool(np.abs(self.corners() - other.corners()).max() < 0.1 * min(self.voxel))

    def corners(self) -> NDArray[np.float64]:
        """[8, 3]"""
        return self.corner + self.extent * np.indices((2, 2, 2)).reshape(3, -1).T

    def axes(self) -> list[NDArray[np.float64]]:
        """The voxel centres' coordinates along x, y and z."""
        return [low + (np.arange(n) + 0.5) * d for low, n, d in zip(self.corner, self.shape, self.voxel, strict=True)]

    def points(self) -> NDArray[np.float64]:
        """[voxel, 3]: their centres."""
        return np.stack(np.meshgrid(*self.axes(), indexing="ij"), -1).reshape(-1, 3)

    def index_at(self, point: ArrayLike) -> list[int]:
        """Of the voxel nearest to a point."""
        place = np.subtract(point, self.corner) / self.voxel + 1e-6
        return np.clip(place, 0, np.subtract(self.shape, 1)).astype(int).tolist()

    def slices(self, axis: int, numbers: range) -> Self:
        """These layers of voxels across an axis."""
        across = np.arange(3) == axis
        centre = np.where(across, self.corner + np.multiply(self.voxel, numbers.start + numbers.stop) / 2, self.centre)
        return type(self)(np.where(across, len(numbers), self.shape), self.voxel, centre)

    def around(self, points: NDArray[np.float64], margin: float) -> Self:
        """As many voxels about [n, 3] points, in a box that is `margin` of the present ones wider than they spread."""
        low, high = points.min(0), points.max(0)
        return type(self)(self.shape, (high - low + margin * np.array(self.voxel)) / self.shape, (low + high) / 2)

    def with_voxel(self, voxel: float) -> Self:
        """About the same box, in cubic voxels of this side."""
        return type(self)(np.maximum(np.round(self.extent / voxel), 1), voxel, self.centre)

    def covered_by(self, voxel: float) -> Self:
        """No less than the same box, in cubic voxels of this side."""
        return type(self)(np.maximum(np.ceil(self.extent / voxel - 1e-6), 1), voxel, self.centre)

    def with_size(self, size: int) -> Self:
        """About the same box, in cubic voxels, `size` of them along its longest side."""
        return self.with_voxel(self.extent.max() / size)

    def capped(self, count: float) -> Self:
        """About the same box, in cubic voxels that are no finer than these, and no more than about `count`."""
        return self.with_voxel(self.voxel[0] * max(self.count / count, 1) ** (1 / 3))

    def with_shape(self, shape: ArrayLike) -> Self:
        """Exactly the same box, cut into other voxels."""
        return type(self)(shape, self.extent / np.asarray(shape), self.centre)

    def padded(self, margin: ArrayLike) -> Self:
        """The same voxels with `margin` more at both ends of each axis."""
        return type(self)(np.array(self.shape, float) + 2 * np.asarray(margin), self.voxel, self.centre)


def _triple(value: ArrayLike, name: str) -> NDArray[np.float64]:
    numbers = np.asarray(value, float)
    if numbers.shape not in ((), (3,)) or not np.isfinite(numbers).all():
        raise InputError(f"A grid's {name} must be one finite number or three, not {numbers.tolist()}.")
    return np.broadcast_to(numbers, 3)
