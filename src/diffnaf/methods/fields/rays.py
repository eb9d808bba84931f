"""The one ray renderer. Points are in the grid's box, from -1 to 1 along each axis."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid


@dataclass(frozen=True)
class Rays:
    """[ray, 3] where each enters and leaves the box, and [ray] how long it is there, in the box's longest sides."""

    entry: Tensor
    exit: Tensor
    length: Tensor

    def at(self, depths: Tensor) -> Tensor:
        """[ray, sample, 3] for [ray, sample] depths from 0 to 1."""
        return self.entry[:, None].lerp(self.exit[:, None], depths[..., None])

    def stratified(self, samples: int, random: np.random.Generator) -> Tensor:
        """One random depth in each of so many equal parts."""
        depths = (np.arange(samples) + random.random((len(self.length), samples))) / samples
        return torch.from_numpy(depths).float().to(self.length.device, non_blocking=True)


def rays_through(view: Geometry, pixels: np.ndarray, grid: Grid) -> Rays:
    """To some of one view's pixels, which are numbered row by row. A ray that misses the box has no length."""
    half = grid.extent / 2
    source, directions = (
        (view.source[0] - grid.centre) / half,
        view.rays(*np.divmod(pixels, view.detector_shape[1]))[0] / half,
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = (np.array([-1, 1])[:, None, None] - source) / directions
    near = np.nanmax(crossings.min(0), axis=1).clip(0, 1e9)
    far = np.nanmin(crossings.max(0), axis=1).clip(near, 1e9)
    entry, leaving = ((source + directions * depth[:, None]).clip(-1, 1) for depth in (near, far))
    length = (far - near) * np.linalg.norm(directions * half, axis=1) / grid.extent.max()
    return Rays(*(torch.from_numpy(part).float() for part in (entry, leaving, length)))


def render(field: Callable[[Tensor], Tensor], rays: Rays, depths: Tensor, even: bool = True) -> tuple[Tensor, Tensor]:
    """Each ray's line integral, and the field at its samples.

    Unless they are spread `even`ly, the depths must be sorted, and each stands for the part that is nearest to it.
    """
    values = field(rays.at(depths))
    if even:
        return values.mean(1) * rays.length, values
    ends = depths.new_ones(len(depths), 1)
    spans = ((depths[:, 1:] + depths[:, :-1]) / 2).diff(prepend=0 * ends, append=ends)
    return (values * spans).sum(1) * rays.length, values
