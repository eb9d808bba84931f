"""Total variation, with its weight chosen by how well it predicts withheld views."""

import logging
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diffnaf.data_term import DataTerm
from diffnaf.geometry import Views
from diffnaf.grid import Grid
from diffnaf.prepare import match_to_grid
from diffnaf.progress import steps
from diffnaf.scan import Scan
from diffnaf.settings import Settings
from diffnaf.variation import add_adjoint, add_differences, shortened

log = logging.getLogger(__name__)

_DEFAULT_ITERATIONS = 50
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

    def extended(self, data: DataTerm, views: Views) -> "_PrimalDual":
        """A solver that goes on from here with more views, among which ours have these numbers."""
        solver = _PrimalDual(data, self._unit)
        solver.volume, solver._flux = self.volume, self._flux.clone()
        solver._misfit[views] = self._misfit
        return solver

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


def withheld_views(count: int) -> NDArray[np.bool_]:
    return np.arange(count) % _WITHHELD_ONE_IN == _WITHHELD_ONE_IN // 2


class Rehearsal:
    """TV on most of the views, at the weight that best predicts the rest.

    With the data term's ramp, the error on withheld views is the volume's own on their Fourier slices, plus constant
    noise. `judge` measures it, and is None where there are too few views to withhold any.
    """

    def __init__(self, scan: Scan, grid: Grid, unit: float, settings: Settings) -> None:
        withheld = withheld_views(len(scan))
        self.kept, self.weight, self._progress = np.flatnonzero(~withheld), _USUAL_WEIGHT, settings.progress
        self.solver = _PrimalDual(DataTerm(scan[self.kept], grid, settings.device), unit)
        self.judge: DataTerm | None = None
        if scan.weights[withheld].any():
            self.judge = DataTerm(scan[np.flatnonzero(withheld)], grid, settings.device)
            self.weight = self._best_weight(self.judge)

    def volume(self, weight: float, stage: str, iterations: int = _TRIAL_ITERATIONS) -> Tensor:
        """The result from the kept views. It starts from the one before."""
        self.solver.run(weight, steps(self._progress, stage, iterations))
        return self.solver.volume

    def _best_weight(self, judge: DataTerm) -> float:
        """Walk downhill in the error, and take the bottom of a parabola through the lowest three."""
        errors: dict[int, float] = {}

        def error(rung: int) -> float:
            if rung not in errors:
                stage, count = f"Trying TV weight {len(errors) + 1}", _TRIAL_ITERATIONS * (1 if errors else 2)
                errors[rung] = judge.value(self.volume(_USUAL_WEIGHT * _TRIAL_RATIO**rung, stage, count))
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


class TvFit:
    """The volumes of least total variation for their misfit to the views. An empty scan has no rehearsal."""

    def __init__(self, scan: Scan, grid: Grid, settings: Settings) -> None:
        matched, self._settings = match_to_grid(scan, grid), settings
        self.data = DataTerm(matched, grid, settings.device)
        self.unit = self.data.typical_attenuation()
        self.rehearsal = Rehearsal(matched, grid, self.unit, settings) if self.unit else None
        if self.rehearsal:
            log.info("TV weight: %.3g of the typical attenuation, %.3g per mm.", self.rehearsal.weight, self.unit)
            self._first = self.rehearsal.solver.extended(self.data, self.rehearsal.kept)

    def volume(self, weight: float | None = None) -> Tensor:
        """At a weight other than the rehearsal's, if one is given."""
        if not self.rehearsal:
            return self.data.measured.new_zeros(self.data.projector.grid.shape)
        solver, count = self._first.extended(self.data, slice(None)), self._settings.iterations or _DEFAULT_ITERATIONS
        solver.run(weight or self.rehearsal.weight, steps(self._settings.progress, "TV", count))
        return solver.volume


def tv(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    return TvFit(scan, grid, settings).volume()


def solve_tv(data: DataTerm, unit: float, weight: float, iterations: Iterable[int]) -> Tensor:
    solver = _PrimalDual(data, unit)
    solver.run(weight, iterations)
    return solver.volume


def weight_for_noise(noise: float) -> float:
    """A weight that needs no trials, from the noise in the data term's gradient, both in typical attenuations."""
    return float(np.hypot(0.002, 0.95 * noise))
