"""Objects that move, and parts with pores."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt

from diffnaf.core.errors import InputError
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.inverse.warp import Warp
from diffnaf.methods.series.splines import Splines
from diffnaf.simulation.scanning import simulate

_BREATH, _FRAMES_PER_BREATH = 0.04, 8  # the first of the object's size
_PORE_RADII = (0.015, 0.025)  # of that size


def breathing(volume: Volume, frames: int, seed: int = 0) -> Iterator[Volume]:
    """The frames of a smooth, uneven motion, by up to about 4 % of the volume's size, with a period of eight frames."""
    splines = Splines(volume.grid, torch.device("cpu"))
    motion = np.random.default_rng(seed).normal(0, _BREATH * volume.grid.extent.max(), (3, *splines.shape))
    for frame in range(frames):
        warp = Warp(splines.field(motion * np.sin(2 * np.pi * frame / _FRAMES_PER_BREATH)))
        yield replace(volume, values=warp(volume.tensor()).clamp(min=0).numpy())


def simulate_series(volume: Volume, frames: int, *, groups: int = 1, seed: int = 0, **options: Any) -> list[Scan]:
    """A scan for each frame of `breathing`. The sources take turns in `groups`. The rest is as for `simulate`."""
    if frames < 2 or groups < 1:
        raise InputError(f"A series needs 2 `frames` or more, and 1 or more `groups`, not {frames} and {groups}.")
    scans = []
    for frame, moved in enumerate(breathing(volume, frames, seed)):
        if len(scan := simulate(moved, seed=seed, exposure=frame, **options)) % groups:
            raise InputError(f"{len(scan)} sources cannot form {groups} equal `groups`. Change either.")
        scans.append(scan[frame % groups :: groups])
    return scans


def with_pores(volume: Volume, count: int, seed: int = 0) -> Volume:
    """Round ones, 3 to 5 % of the volume's size across, where the matter is thick."""
    values, grid, random = volume.values.copy(), volume.grid, np.random.default_rng(seed)
    depth = distance_transform_edt(values > np.square(values).sum() / (2 * values.sum() or 1), grid.voxel)
    axes = np.ix_(*grid.axes())
    for radius in random.uniform(*_PORE_RADII, count) * grid.extent.max():
        deep = np.argwhere(depth >= min(2 * radius, depth.max()))
        place = deep[random.integers(len(deep))]
        distance = np.sqrt(sum((axis - axis.flat[at]) ** 2 for axis, at in zip(axes, place, strict=True)))
        values[distance < radius] = 0
        depth = np.minimum(depth, distance - radius)
    return replace(volume, values=values)
