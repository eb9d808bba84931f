"""How a grid that is too large for memory is cut along the axis, and put together again."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid

THINNEST = 8  # slices, without overlap and margins
_OVERLAP = 2  # slices past each cut, over which one slab fades into the next
_LEAST_MARGIN = 6
_REACH = 0.5  # of the width: so far along its rays does an error outside a slab still tell


@dataclass(frozen=True)
class Slab:
    """It gives these `slices` of the volume along the `axis`, which lie in `wanted`. A fit works on `working`."""

    axis: int
    slices: range
    wanted: Grid
    working: Grid

    def cropped(self, values: np.ndarray) -> np.ndarray:
        """From the working grid to the wanted one, with the axis first."""
        first = np.round((self.wanted.corner - self.working.corner) / self.wanted.voxel).astype(int)
        return np.moveaxis(values[tuple(map(slice, first, first + self.wanted.shape))], self.axis, 0)


def cut_into(count: int, wanted: Grid, working: Grid | None, geometry: Geometry) -> list[Slab]:
    """`working` is the wanted grid with the margin that a fit of the whole would have. FDK needs none."""
    axis, slabs = geometry.axis_about(wanted.centre), []
    size = wanted.shape[axis]
    for low, high in pairwise(size * number // count for number in range(count + 1)):
        slices = range(max(low - _OVERLAP, 0), min(high + _OVERLAP, size))
        own = around = wanted.slices(axis, slices)
        if working:
            more = (working.shape[axis] - size) // 2
            below, above = (_margin(geometry, own, working, axis, side) for side in (-1, 1))
            first, end = max(slices.start + more - below, 0), min(slices.stop + more + above, size + 2 * more)
            around = working.slices(axis, range(first, end))
        slabs.append(Slab(axis, slices, own, around))
    return slabs


def _margin(geometry: Geometry, slab: Grid, working: Grid, axis: int, side: int) -> int:
    """The steeper the rays cross this face, the more of them lies beyond it."""
    rays = slab.centre + side * np.eye(3)[axis] * slab.extent / 2 - geometry.source
    slope = np.abs(rays[:, axis]) / np.linalg.norm(np.delete(rays, axis, 1), axis=1).clip(min=1e-9)
    rise = _REACH * slope.max() * np.delete(working.extent, axis).max() / working.voxel[axis]
    return _LEAST_MARGIN + int(min(np.ceil(rise), working.shape[axis]))


def joined_slices(slabs: Sequence[Slab], parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The volume, some slices at a time. `parts` are as `Slab.cropped` gives them, and may be changed."""
    shared = np.empty((0, 1, 1), np.float32)
    for slab, following, part in zip(slabs, [*slabs[1:], None], parts, strict=True):
        fading = np.linspace(1, 0, len(shared) + 2, dtype=np.float32)[1:-1, None, None]
        part[: len(shared)] += fading * (shared - part[: len(shared)])
        end = following.slices.start - slab.slices.start if following else len(part)
        shared = part[end:].copy()
        yield part[:end]
