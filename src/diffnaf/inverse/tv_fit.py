"""Total variation, with its weight chosen by how well it predicts withheld views."""

import logging

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from diffnaf.core.field_of_view import worst_tilt
from diffnaf.core.geometry import Views
from diffnaf.inverse.level import Level
from diffnaf.inverse.variation import Iterate, descend, total_variation
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

WEIGHT_TRIAL, WITHOUT_SOME_VIEWS = "Trying TV weight", "without some views"  # in the names of stages
# The coarse fit goes on in rounds until it changes by less than this share. Most scans settle in the usual number.
_ROUND, _USUAL_ROUNDS, _MOST_ROUNDS, _SETTLED = 6, 6, 9, 0.015
_PER_ROUND = 0.5  # each further round lengthens all later fits by this share
_USUAL_TILT, _PER_DEGREE = 10, 0.05  # and so does a gap in the arc, which only the penalty fills
_WARM = 18  # the number from which `descend` counts on after that
_ITERATIONS, _FAST_ITERATIONS, _TRIAL_ITERATIONS = 20, 12, 7
_SETTLING_ITERATIONS, _LAST_ITERATIONS = 5, 14  # at the chosen weight, and then with the withheld views too
_FIRST_GUESS = 0.7  # of the weight for the noise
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
        self.weight = settings.tv_weight or _FIRST_GUESS * weight_for_noise(level.noise)
        self.cross_validated = bool(level.unit and not (settings.fast or settings.tv_weight) and level.can_withhold())
        self._trial: Iterate | None = None  # the latest fit without the withheld views
        self.iterations = 0  # of the latest fit
        self._slowness = 1.0  # by which a limited arc or metal lengthens every fit
        self._volumes: dict[bool, Tensor] = {}
        if self.cross_validated:
            found, *trial = settings.keep("Choosing the TV weight", self._search)
            (self.weight, self._slowness), self._trial = found.tolist(), Iterate(*trial)
            self._volumes[False] = self._trial.volume
        if level.unit:
            log.info("TV weight: %.3g of the typical attenuation, %.3g per mm.", self.weight, level.unit)

    def volume(self, all_views: bool = True) -> Tensor:
        """From all of the views, or without the withheld ones. It is made once."""
        if all_views not in self._volumes:
            settings, start = self._settings, self._trial
            stage = "TV" if all_views else f"TV {WITHOUT_SOME_VIEWS}"
            count = _FAST_ITERATIONS if settings.fast else _ITERATIONS
            if all_views and start:
                count = _SETTLING_ITERATIONS if settings.fast else _LAST_ITERATIONS
                start, self._trial = start.with_all_views(self.level.data, self.level.kept), None

            def solve() -> list[Tensor]:
                found = self._descended(all_views, self.weight, stage, count, start, all_views and settings.iterations)
                # Nothing goes on from the last fit's duals.
                return [
                    torch.tensor([self.iterations, self._slowness], dtype=torch.float64),
                    *found[: 1 if all_views else 3],
                ]

            numbers, *found = settings.keep(stage, solve)
            self.iterations, self._slowness = int(numbers[0]), float(numbers[1])
            self._volumes[all_views], self._trial = found[0], None if all_views else Iterate(*found)
        return self._volumes[all_views]

    def attenuation(self, all_views: bool = True) -> Tensor:
        """At the chosen weight, in 1/mm."""
        return self.level.unit * self.volume(all_views=all_views)

    def _descended(
        self, all_views: bool, weight: float, stage: str, usual: int, start: Iterate | None, stated: int | None = None
    ) -> Iterate:
        views = slice(None) if all_views else self.level.kept
        data = self.level.data[views]
        start = start or Iterate.at(self._first_guess(views, weight), data)
        self.iterations = stated or round(usual * self._slowness)
        numbers = steps(self._settings.progress, stage, self.iterations)
        found = descend(data, weight, ((_WARM + number) / self._slowness for number in numbers), start)
        self._settings.budget.show_volume(stage, lambda: self.level.unit * found.volume, finished=True)
        return found

    def _first_guess(self, views: Views, weight: float) -> Tensor:
        """What the views leave open takes many steps to fill, and those cost an eighth in voxels twice the size."""
        level, given = self.level, self._settings.start
        guess = interpolate(self._coarse_fit(views, weight)[None, None], level.grid.shape, mode="trilinear")[0, 0]
        if given is None:
            return guess
        # A few steps would not rid the volume of another object, so the given one has to fit better.
        data, start = level.data[views], torch.from_numpy(given(level.grid)).to(guess)
        start *= data.best_scale(start)
        costs = [data.value(each) + weight * total_variation(each, level.grid) for each in (start, guess)]
        if costs[0] > costs[1]:
            log.info("The `start` fits the views worse than a rough first guess, and is not used.")
        return guess if costs[0] > costs[1] else start

    def _coarse_fit(self, views: Views, weight: float) -> Tensor:
        data = self.level.halved().data[views]
        state = Iterate.at(data.measured.new_zeros(data.model.grid.shape), data)
        for rounds in range(1, _MOST_ROUNDS + 1):
            before, state = state.volume, descend(data, weight, (np.arange(-_ROUND, 0) + rounds * _ROUND) / 2, state)
            if (state.volume - before).norm() <= _SETTLED * state.volume.norm():
                break
        tilt = worst_tilt(self.level.scan.geometry, (self.level.whole or self.level).grid)
        self._slowness = 1 + max(_PER_ROUND * (rounds - _USUAL_ROUNDS), _PER_DEGREE * (tilt - _USUAL_TILT), 0)
        return state.volume

    def _search(self) -> list[Tensor]:
        """Walk downhill in the withheld views' error, and take the bottom of a parabola through the lowest three.

        Returns that weight, and then the fit at it.
        """
        judge = self.level.data[self.level.withheld].with_full_ramp()
        errors, best, guess = dict[int, float](), 1, self.weight

        def trial(rung: int, start: Iterate | None) -> Iterate:
            stage = f"{WEIGHT_TRIAL} {len(errors) + 1}"
            tried = self._descended(False, guess * _TRIAL_RATIO**rung, stage, _TRIAL_ITERATIONS, start)
            errors[rung] = judge.value(tried.volume)
            return tried

        nearest = trial(best, None)
        for direction in (-1, 1):
            while best + direction not in errors and abs(best + direction) <= _MOST_TRIALS_EACH_WAY:
                tried = trial(best + direction, nearest)
                if errors[best + direction] >= errors[best]:
                    break
                best, nearest = best + direction, tried
        below, middle, above = (errors.get(best + offset, np.nan) for offset in (-1, 0, 1))
        curvature = below - 2 * middle + above
        bottom = best + ((below - above) / (2 * curvature) if curvature > 0 else 0)
        floor = _UNSEEN_NOISE * self.level.noise
        weight = float(np.linalg.norm([_VOLUME_OVER_VIEW_OPTIMUM * guess * _TRIAL_RATIO**bottom, floor], 4))
        settled = self._descended(False, weight, f"TV {WITHOUT_SOME_VIEWS}", _SETTLING_ITERATIONS, nearest)
        return [torch.tensor([weight, self._slowness], dtype=torch.float64), *settled]
