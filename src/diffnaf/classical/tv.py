"""Total variation, with its weight chosen by how well it predicts withheld views."""

import logging
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from diffnaf.data_term import DataTerm
from diffnaf.grid import Grid
from diffnaf.prepare import match_to_grid
from diffnaf.progress import steps
from diffnaf.scan import Scan
from diffnaf.settings import Settings
from diffnaf.variation import add_adjoint, add_differences, shortened

log = logging.getLogger(__name__)

_DEFAULT_ITERATIONS = 100
_TRIAL_ITERATIONS = 30
_WITHHELD_ONE_IN = 7
# Weights are in units of the object's typical attenuation.
_USUAL_WEIGHT = 0.005
_TRIAL_RATIO = 2.5
_MOST_TRIALS_EACH_WAY = 5
# Views reward detail finer than a voxel, so they favour a weaker penalty than the volume does.
_VOLUME_OVER_VIEW_OPTIMUM = 1.25


class _PrimalDual:
    """Chambolle and Pock's method for the data term + weight * TV, over volumes of 0 or more."""

    def __init__(self, data: DataTerm, unit: float) -> None:
        self.data, self._unit = data, unit
        self.volume = data.measured.new_zeros(data.projector.grid.shape)
        self._misfit = torch.zeros_like(data.measured)
        self._flux = data.measured.new_zeros(3, *self.volume.shape)

    def run(self, weight: float, iterations: Iterable[int]) -> None:
        # A weak penalty needs long steps to move what the views leave open.
        step = float(np.clip(10 * (_USUAL_WEIGHT / weight) ** 0.5, 1, 30))
        # The data term's norm is 1, and the differences' squared norm is at most 12.
        dual_step, grid, ahead = 0.6 / step, self.data.projector.grid, self.volume
        for _ in iterations:
            self._misfit.add_(self.data.weigh(self.data.residual(ahead)), alpha=dual_step).div_(1 + dual_step)
            shortened(add_differences(self._flux, ahead, grid, dual_step / 12), weight * self._unit)
            gradient = add_adjoint(self.data.projector.adjoint(self._misfit), self._flux, grid)
            volume = gradient.mul_(-step).add_(self.volume).clamp_(min=0)
            self.volume, ahead = volume, self.volume.lerp(volume, 2)


def tv(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    """The volume of least total variation for its misfit to the views."""
    scan = match_to_grid(scan, grid)
    data = DataTerm(scan, grid, settings.device)
    unit = data.typical_attenuation()
    solver = _PrimalDual(data, unit)
    if unit:
        weight = choose_weight(scan, grid, unit, settings)
        log.info("TV weight: %.3g of the typical attenuation, %.3g per mm.", weight, unit)
        solver.run(weight, steps(settings.progress, "TV", settings.iterations or _DEFAULT_ITERATIONS))
    return solver.volume


def choose_weight(scan: Scan, grid: Grid, unit: float, settings: Settings) -> float:
    """Walk downhill in the error on withheld views, and take the bottom of a parabola through the lowest three.

    With the data term's ramp, that error is the volume's own on those views' Fourier slices, plus constant noise.
    """
    withheld = np.arange(len(scan)) % _WITHHELD_ONE_IN == _WITHHELD_ONE_IN // 2
    if not scan.weights[withheld].any():
        return _USUAL_WEIGHT
    solver = _PrimalDual(DataTerm(scan[np.flatnonzero(~withheld)], grid, settings.device), unit)
    judge = DataTerm(scan[np.flatnonzero(withheld)], grid, settings.device)
    errors: dict[int, float] = {}

    def error(rung: int) -> float:
        if rung not in errors:
            count = _TRIAL_ITERATIONS * (1 if errors else 2)  # later trials start from the one before
            solver.run(
                _USUAL_WEIGHT * _TRIAL_RATIO**rung,
                steps(settings.progress, f"Trying TV weight {len(errors) + 1}", count),
            )
            errors[rung] = judge.value(solver.volume)
        return errors[rung]

    best = 0
    for direction in (1, -1):
        while error(best) > error(best + direction):
            best += direction
            if abs(best) == _MOST_TRIALS_EACH_WAY:
                return _USUAL_WEIGHT * _TRIAL_RATIO**best
    below, middle, above = (errors[best + offset] for offset in (-1, 0, 1))
    curvature = below - 2 * middle + above
    bottom = best + ((below - above) / (2 * curvature) if curvature else 0)
    return _VOLUME_OVER_VIEW_OPTIMUM * _USUAL_WEIGHT * _TRIAL_RATIO**bottom
