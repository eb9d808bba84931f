"""Total variation, with its weight chosen by how well it predicts withheld views."""

import logging
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from diffnaf.inverse.level import Level
from diffnaf.inverse.variation import Iterate, descend
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

WEIGHT_TRIAL, WITHOUT_SOME_VIEWS = "Trying TV weight", "without some views"  # in the names of stages
_DEFAULT_ITERATIONS = 30
_FIRST_TRIAL_ITERATIONS = 30
_TRIAL_ITERATIONS = 14
_TRIAL_RATIO = 2.5
_MOST_TRIALS_EACH_WAY = 5
# Views reward detail finer than a voxel, so they favour a weaker penalty than the volume does.
_VOLUME_OVER_VIEW_OPTIMUM = 1.25
# Noise is fitted in the kept views' own directions, where withheld ones hardly see it, so it sets a soft floor.
_UNSEEN_NOISE = 0.62


def weight_for_noise(noise: float) -> float:
    """A weight that needs no trials, from the noise in the data term's gradient, both in typical attenuations."""
    return float(np.hypot(0.002, 0.95 * noise))


class TvFit:
    """The volumes of least total variation for their misfit to a level's views, in its unit.

    `cross_validated` tells whether withheld views chose the `weight`, or else the settings or the noise did.
    """

    def __init__(self, level: Level, settings: Settings) -> None:
        self.level, self._settings = level, settings
        self.iterations = settings.iterations or _DEFAULT_ITERATIONS
        self.weight = settings.tv_weight or weight_for_noise(level.noise)
        self.cross_validated = bool(level.unit and not (settings.fast or settings.tv_weight) and level.can_withhold())
        self._nearest_trial: Iterate | None = None
        self._volumes: dict[tuple[float, bool], Tensor] = {}
        if self.cross_validated:
            weight, *trial = settings.keep("Choosing the TV weight", self._search)
            self.weight, self._nearest_trial = float(weight), Iterate(*trial)
        if level.unit:
            log.info("TV weight: %.3g of the typical attenuation, %.3g per mm.", self.weight, level.unit)

    def volume(self, weight: float | None = None, all_views: bool = True) -> Tensor:
        """At the chosen weight or another; from all of the views, or without the withheld ones. It is made once."""
        weight, stage = weight or self.weight, "TV" if all_views else f"TV {WITHOUT_SOME_VIEWS}"

        def solve() -> list[Tensor]:
            data, count, start = self.level.data, self.iterations, self._nearest_trial
            if not all_views:
                data, count = data[self.level.kept], _TRIAL_ITERATIONS if start else _FIRST_TRIAL_ITERATIONS
            elif start:
                misfit = torch.zeros_like(data.measured)
                misfit[self.level.kept] = start.misfit
                start = start._replace(misfit=misfit)
            return [descend(data, weight, self._steps(stage, count), start).volume]

        if (weight, all_views) not in self._volumes:
            self._volumes[weight, all_views] = self._settings.keep(f"{stage} at {weight!r}", solve)[0]
            self._show(stage, self._volumes[weight, all_views])
        return self._volumes[weight, all_views]

    def attenuation(self, all_views: bool = True) -> Tensor:
        """At the chosen weight, in 1/mm."""
        return self.level.unit * self.volume(all_views=all_views)

    def release(self) -> None:
        """Free the solver's state."""
        self._nearest_trial = None

    def _show(self, stage: str, volume: Tensor) -> None:
        self._settings.budget.show_volume(stage, lambda: self.level.unit * volume, finished=True)

    def _steps(self, stage: str, count: int) -> Iterator[int]:
        return steps(self._settings.progress, stage, count)

    def _search(self) -> list[Tensor]:
        """Walk downhill in the withheld views' error, and take the bottom of a parabola through the lowest three.

        Returns that weight, and then the best trial.
        """
        kept, withheld = self.level.data[self.level.kept], self.level.data[self.level.withheld]
        judge, errors, best = withheld.with_full_ramp(), dict[int, float](), 0

        def trial(rung: int, start: Iterate | None) -> Iterate:
            count = _TRIAL_ITERATIONS if start else _FIRST_TRIAL_ITERATIONS
            stage = f"{WEIGHT_TRIAL} {len(errors) + 1}"
            tried = descend(kept, self.weight * _TRIAL_RATIO**rung, self._steps(stage, count), start)
            self._show(stage, tried.volume)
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
        best_for_views = self.weight * _TRIAL_RATIO**bottom
        weight = np.linalg.norm([_VOLUME_OVER_VIEW_OPTIMUM * best_for_views, _UNSEEN_NOISE * self.level.noise], 4)
        return [torch.tensor(weight, dtype=torch.float64), *nearest]
