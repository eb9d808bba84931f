"""Chambolle and Pock's method for the data term + weight * TV, over volumes of 0 or more."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from diffnaf.data_term import DataTerm
from diffnaf.variation import add_adjoint, add_differences, shortened

_RELAXATION = 1.7  # any below 2 converges (Condat, 2013), and about that many times as fast
_STEP_PRODUCT = 0.8


class Iterate(NamedTuple):
    """The volume, and the duals of its residual and of its differences."""

    volume: Tensor
    misfit: Tensor
    flux: Tensor


def descend(
    data: DataTerm, weight: float, iterations: Iterable[int], start: Iterate | None = None, longest_step: float = 40
) -> Iterate:
    """`data` and `weight` are in units of the object's typical attenuation. `start` is left as it is."""
    grid, zeros = data.projector.grid, data.measured.new_zeros
    if start is None:
        volume, misfit, flux = zeros(grid.shape), zeros(data.measured.shape), zeros(3, *grid.shape)
    else:
        volume, misfit, flux = (part.clone() for part in start)
    result = volume
    for number in iterations:
        # Long steps move what the views leave open, the more so under a weak penalty, and short ones settle the rest.
        step = float(np.clip((0.45 + 1.3 * 0.92**number) / weight**0.5, 1, longest_step))
        # The data term's norm is 1 and the differences' squared norm is at most 12, at frequencies far apart.
        dual_step = _STEP_PRODUCT / step
        ahead = volume.lerp(result, 2)
        misfit.lerp_(data.weigh(data.residual(ahead)), _RELAXATION * dual_step / (1 + dual_step))
        flux.lerp_(shortened(add_differences(flux.clone(), ahead, grid, dual_step / 12), weight), _RELAXATION)
        volume.lerp_(result, _RELAXATION)
        result = add_adjoint(data.projector.adjoint(misfit), flux, grid).mul_(-step).add_(volume).clamp_(min=0)
    return Iterate(result, misfit, flux)
