"""Total variation, with its weight chosen by how well it predicts withheld views."""

import logging
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid
from diffnaf.core.scan import Scan
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.noise import noise_in_gradient
from diffnaf.inverse.variation import Iterate, descend
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

_DEFAULT_ITERATIONS = 30
_FIRST_TRIAL_ITERATIONS = 30
_TRIAL_ITERATIONS = 14
_WITHHELD_ONE_IN = 7
_TRIAL_RATIO = 2.5
_MOST_TRIALS_EACH_WAY = 5
# Views reward detail finer than a voxel, so they favour a weaker penalty than the volume does.
_VOLUME_OVER_VIEW_OPTIMUM = 1.25


def weight_for_noise(noise: float) -> float:
    """A weight that needs no trials, from the noise in the data term's gradient, both in typical attenuations."""
    return float(np.hypot(0.002, 0.95 * noise))


def split_views(count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The numbers of the views to keep, and of those to withhold."""
    withheld = np.arange(count) % _WITHHELD_ONE_IN == _WITHHELD_ONE_IN // 2
    return np.flatnonzero(~withheld), np.flatnonzero(withheld)


class TvFit:
    """The volumes of least total variation for their misfit to the views.

    `data`, `noise`, `weight` and the volumes are in units of `unit`, the object's typical attenuation, which is 0 for
    an empty scan. `rehearsed` tells whether withheld views chose the weight, or else the noise did.
    """

    def __init__(self, scan: Scan, grid: Grid, settings: Settings) -> None:
        data, self._settings = DataTerm(match_to_grid(scan, grid), grid, settings.device), settings
        self.unit = data.typical_attenuation()
        self.data = data.in_units_of(self.unit or 1)
        self.noise = noise_in_gradient(scan, data) / (self.unit or 1)
        self.weight = weight_for_noise(self.noise)
        self._kept, withheld = split_views(len(scan))
        usable = scan.weights.max((1, 2)) > 0
        self.rehearsed = bool(self.unit and not settings.fast and usable[self._kept].any() and usable[withheld].any())
        self._nearest_trial: Iterate | None = None
        if self.rehearsed:
            weight, *trial = settings.keep("Choosing the TV weight", self._search)
            self.weight, self._nearest_trial = float(weight), Iterate(*trial)
        if self.unit:
            log.info("TV weight: %.3g of the typical attenuation, %.3g per mm.", self.weight, self.unit)

    def volume(self, weight: float, all_views: bool = True) -> Tensor:
        """From all of the views, or from those that the rehearsal kept."""
        stage = "TV" if all_views else "TV without some views"

        def solve() -> list[Tensor]:
            data, count, start = self.data, self._settings.iterations or _DEFAULT_ITERATIONS, self._nearest_trial
            if not all_views:
                data, count = data[self._kept], _TRIAL_ITERATIONS
            elif start:
                misfit = torch.zeros_like(data.measured)
                misfit[self._kept] = start.misfit
                start = start._replace(misfit=misfit)
            return [descend(data, weight, self._steps(stage, count), start).volume]

        return self._settings.keep(f"{stage} at {weight!r}", solve)[0]

    def _steps(self, stage: str, count: int) -> Iterator[int]:
        return steps(self._settings.progress, stage, count)

    def _search(self) -> list[Tensor]:
        """Walk downhill in the withheld views' error, and take the bottom of a parabola through the lowest three.

        Returns that weight, and then the best trial.
        """
        kept, withheld = (self.data[views] for views in split_views(len(self.data)))
        judge, errors, best = withheld.with_full_ramp(), dict[int, float](), 0

        def trial(rung: int, start: Iterate | None) -> Iterate:
            count = _TRIAL_ITERATIONS if start else _FIRST_TRIAL_ITERATIONS
            iterations = self._steps(f"Trying TV weight {len(errors) + 1}", count)
            tried = descend(kept, self.weight * _TRIAL_RATIO**rung, iterations, start)
            errors[rung] = judge.value(tried.volume)
            return tried

        nearest = trial(0, None)
        for direction in (1, -1):
            while best + direction not in errors and abs(best) < _MOST_TRIALS_EACH_WAY:
                tried = trial(best + direction, nearest)
                if errors[best + direction] >= errors[best]:
                    break
                best, nearest = best + direction, tried
        below, middle, above = (errors.get(best + offset, np.nan) for offset in (-1, 0, 1))
        curvature = below - 2 * middle + above
        bottom = best + ((below - above) / (2 * curvature) if curvature > 0 else 0)
        weight = _VOLUME_OVER_VIEW_OPTIMUM * self.weight * _TRIAL_RATIO**bottom
        return [torch.tensor(weight, dtype=torch.float64), *nearest]


def tv(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    fit = TvFit(scan, grid, settings)
    return fit.unit * fit.volume(fit.weight)
