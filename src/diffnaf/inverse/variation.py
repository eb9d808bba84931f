"""The total variation of a volume, which is the summed lengths of its forward differences, and its solver."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diffnaf.core.grid import Grid
from diffnaf.inverse.data_term import DataTerm

_RELAXATION = 1.7  # any below 2 converges (Condat, 2013), and about that many times as fast
# Descent diverges unless this times the norm of A' P A + D' D / 12 is below 1, for the differences D. The data term's
# norm of 1 is up to a fifth too low, and both parts are large for stripes along a diagonal: the sum reaches 1.35.
_STEP_PRODUCT = 0.7
_LONG_STEP, _DUAL_STEP = 5.0, 1.5 / 12  # the latter must stay below 2 / 12


def add_differences(dual: Tensor, volume: Tensor, grid: Grid, factor: float = 1.0) -> Tensor:
    """Add factor times a volume's differences to the dual variable, which is [axis, x, y, z]."""
    for part, axis, stretch in _parts(dual, grid):
        part.add_(volume.diff(dim=axis), alpha=factor * stretch)
    return dual


def add_adjoint(volume: Tensor, dual: Tensor, grid: Grid, factor: float = 1.0) -> Tensor:
    """Add factor times the adjoint of the differences, applied to the dual variable, to a volume."""
    for part, axis, stretch in _parts(dual, grid):
        volume.narrow(axis, 0, part.shape[axis]).sub_(part, alpha=factor * stretch)
        volume.narrow(axis, 1, part.shape[axis]).add_(part, alpha=factor * stretch)
    return volume


def project_onto_ball(dual: Tensor, radius: float | Tensor) -> Tensor:
    """Project each voxel's vector onto the ball of this radius, in place."""
    x, y, z = dual
    squared = (x * x).addcmul_(y, y).addcmul_(z, z)
    return dual.mul_(squared.div_(radius**2).clamp_(min=1).rsqrt_())


def total_variation(volume: Tensor, grid: Grid) -> float:
    return float(add_differences(volume.new_zeros(3, *volume.shape), volume, grid).square_().sum(0).sqrt_().sum())


def smooth_gradient(volume: Tensor, grid: Grid, knee: float) -> Tensor:
    """The gradient of Huber's total variation, which is quadratic in differences below the knee."""
    dual = add_differences(volume.new_zeros(3, *volume.shape), volume, grid, 1 / knee)
    return add_adjoint(torch.zeros_like(volume), project_onto_ball(dual, 1.0), grid)


def laplacian(volume: Tensor, grid: Grid) -> Tensor:
    return -add_adjoint(
        torch.zeros_like(volume), add_differences(volume.new_zeros(3, *volume.shape), volume, grid), grid
    )


def slopes_of(volume: Tensor) -> Tensor:
    """[axis, x, y, z]: central differences, for each voxel."""
    return torch.stack(
        [torch.gradient(volume, dim=axis)[0] if size > 1 else 0 * volume for axis, size in enumerate(volume.shape)]
    )


def _parts(dual: Tensor, grid: Grid) -> Iterator[tuple[Tensor, int, float]]:
    """For each axis, the differences that exist along it, and their weight where voxels are not cubes."""
    for axis, (size, side) in enumerate(zip(grid.shape, grid.voxel, strict=True)):
        yield dual[axis].narrow(axis, 0, size - 1), axis, min(grid.voxel) / side


class Iterate(NamedTuple):
    """The volume, and the duals of its residual and of its differences."""

    volume: Tensor
    misfit: Tensor
    dual: Tensor

    @classmethod
    def at(cls, volume: Tensor, data: DataTerm) -> Self:
        """Where nothing is known of the duals."""
        return cls(volume, torch.zeros_like(data.measured), volume.new_zeros(3, *volume.shape))

    def with_all_views(self, data: DataTerm, kept: NDArray[np.intp]) -> Self:
        """For the whole of a data term, of which it has met only the `kept` views."""
        misfit = torch.zeros_like(data.measured)
        misfit[kept] = self.misfit
        return self._replace(misfit=misfit)


class Penalty:
    """What a fit pays besides the data term: here the weight times the total variation, for volumes of 0 or more."""

    def radius(self, weight: float) -> float | Tensor:
        """The weight of each voxel's variation."""
        return weight

    def proximal(self, volume: Tensor, step: float) -> Tensor:
        """Of all but the variation. It may work in place."""
        return volume.clamp_(min=0)


def descend(
    data: DataTerm,
    weight: float,
    iterations: Iterable[float],
    start: Iterate | None = None,
    longest_step: float = 40,
    penalty: Penalty | None = None,
) -> Iterate:
    """Chambolle and Pock's method for the data term and a penalty, by default weight * TV.

    `data` and `weight` are in units of the object's typical attenuation. `start` is left as it is.
    """
    grid = data.model.grid
    volume, misfit, dual = map(torch.clone, start) if start else Iterate.at(data.measured.new_zeros(grid.shape), data)
    result, radius = volume, (penalty := penalty or Penalty()).radius(weight)
    for number in iterations:
        # Long steps move what the views leave open, the more so under a weak penalty, and short ones settle the rest.
        step = float(np.clip((0.45 + 1.3 * 0.92**number) / weight**0.5, 1, longest_step))
        dual_step = _STEP_PRODUCT / step
        ahead = volume.lerp(result, 2)
        misfit.lerp_(data.weigh(data.residual(ahead)), _RELAXATION * dual_step / (1 + dual_step))
        dual.lerp_(project_onto_ball(add_differences(dual.clone(), ahead, grid, dual_step / 12), radius), _RELAXATION)
        volume.lerp_(result, _RELAXATION)
        moved = data.model.adjoint(misfit).mul_(-step).add_(volume)
        result = penalty.proximal(add_adjoint(moved.clone(), dual, grid, -step), step)
        if step > _LONG_STEP:  # the variation's dual then lags, and another step of its own needs no projection
            project_onto_ball(add_differences(dual, result, grid, _DUAL_STEP / step), radius)
            result = penalty.proximal(add_adjoint(moved, dual, grid, -step), step)
    return Iterate(result, misfit, dual)
