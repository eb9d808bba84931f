"""The total variation of a volume: the summed lengths of its forward differences."""

from collections.abc import Iterator

import torch
from torch import Tensor

from diffnaf.grid import Grid


def add_differences(flux: Tensor, volume: Tensor, grid: Grid, factor: float = 1.0) -> Tensor:
    """Add factor times a volume's differences to `flux`, which is [axis, x, y, z]."""
    for part, axis, stretch in _parts(flux, grid):
        part.add_(volume.diff(dim=axis), alpha=factor * stretch)
    return flux


def add_adjoint(volume: Tensor, flux: Tensor, grid: Grid) -> Tensor:
    """Add the adjoint of the differences, applied to `flux`, to a volume."""
    for part, axis, stretch in _parts(flux, grid):
        volume.narrow(axis, 0, part.shape[axis]).sub_(part, alpha=stretch)
        volume.narrow(axis, 1, part.shape[axis]).add_(part, alpha=stretch)
    return volume


def shortened(flux: Tensor, length: float) -> Tensor:
    """Cut each voxel's vector down to a length, in place."""
    x, y, z = flux
    squared = (x * x).addcmul_(y, y).addcmul_(z, z)
    return flux.mul_(squared.div_(length**2).clamp_(min=1).rsqrt_())


def total_variation(volume: Tensor, grid: Grid) -> float:
    return float(add_differences(volume.new_zeros(3, *volume.shape), volume, grid).square_().sum(0).sqrt_().sum())


def smooth_gradient(volume: Tensor, grid: Grid, knee: float) -> Tensor:
    """The gradient of Huber's total variation, which is quadratic in differences below the knee."""
    flux = add_differences(volume.new_zeros(3, *volume.shape), volume, grid, 1 / knee)
    return add_adjoint(torch.zeros_like(volume), shortened(flux, 1.0), grid)


def _parts(flux: Tensor, grid: Grid) -> Iterator[tuple[Tensor, int, float]]:
    """For each axis, the differences that exist along it, and their weight where voxels are not cubes."""
    for axis, (size, side) in enumerate(zip(grid.shape, grid.voxel, strict=True)):
        yield flux[axis].narrow(axis, 0, size - 1), axis, min(grid.voxel) / side
