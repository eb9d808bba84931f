"""Each frame from the one before: move that to where the new views show the object, and take one more step."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate

from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid
from diffnaf.core.scan import Scan
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.inverse.blurred import model_of
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import Level
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.variation import Iterate, descend
from diffnaf.inverse.warp import Warp
from diffnaf.methods.plus.refiner import Refined, RefinerInput, refine
from diffnaf.methods.result import Result
from diffnaf.methods.series.frames import pyramid
from diffnaf.methods.series.motion import MotionFit
from diffnaf.methods.series.splines import Splines
from diffnaf.runtime.settings import Settings

_TRUSTED_SHARE = 0.5  # of the refiner's change, from which it does better than TV
_SURPRISING = 1.5  # times the error on the key frame's withheld views
_TV_ITERATIONS = range(30, 38)  # late ones, whose steps are short
_STEPS_TAKEN = 4  # as the refiner is told: it then expects a volume that is nearly right
_CG_ITERATIONS = 4
_FINE_ENOUGH = 40  # voxels across, for the motion
_MOST_PATTERNS = 256


@dataclass(frozen=True)
class _KeyFrame:
    """What was found of the last frame that was reconstructed alone. `error` is per withheld view."""

    level: Level
    weight: float
    share: float | None
    error: float


class Follower:
    """`alone` is the method for key frames: the first, and any whose views the frame before does not predict."""

    def __init__(self, alone: Callable[[Problem], Result], network: VolumeNetwork | None, settings: Settings) -> None:
        self._alone, self._network, self._settings = alone, network, settings
        self._last: tuple[_KeyFrame, Refined] | None = None
        self._norms: dict[tuple[bytes, Grid], float] = {}

    def key_frame(self, problem: Problem) -> Result:
        result, level, self._last = self._alone(problem), problem.fine, None
        if result.tv and result.cross_validated and level.unit and level.can_withhold():
            error = _error_per_view(level.data[level.withheld], result.cross_validated() / level.unit)
            key = _KeyFrame(level, result.tv.weight, result.kept_share, error)
            self._last = key, Refined.at(result.values / level.unit, _STEPS_TAKEN)
        return result

    def followed(self, problem: Problem, pattern: bytes) -> tuple[Result, float] | None:
        """The result, and the RMS error with which the frame before predicted it, over the key frame's.

        None if this has to be a key frame. `pattern` tells which sources fired.
        """
        if self._last is None:
            return None
        (key, last), grid = self._last, self._last[0].level.grid
        if np.greater(problem.working_grid.shape, grid.shape).any():
            return None
        grids = pyramid(grid)
        terms = [self._term(problem.fine.scan, each, pattern, key.level) for each in grids]
        data, moved = terms[0], _moved(last.estimate, grids, terms[max(grid.shape) > _FINE_ENOUGH :])
        if not (error := _error_per_view(data, moved)) < _SURPRISING**2 * key.error:
            return None
        if self._network and (key.share or 0) > _TRUSTED_SHARE:
            given = RefinerInput(data, moved, key.level.noise, key.weight, consistency_iterations=_CG_ITERATIONS)
            last = refine(self._network, given, self._settings, 1, after=last._replace(estimate=moved))
            result = Result(key.level.unit * last.estimate, rounds=1, kept_share=1.0)
        else:
            last = Refined.at(descend(data, key.weight, _TV_ITERATIONS, Iterate.at(moved, data)).volume)
            result = Result(key.level.unit * last.estimate, len(_TV_ITERATIONS))
            result = replace(result, rounds=0, kept_share=0.0) if self._network else result
        self._last = key, last._replace(steps=_STEPS_TAKEN)
        return result, (error / key.error) ** 0.5

    def _term(self, scan: Scan, grid: Grid, pattern: bytes, key: Level) -> DataTerm:
        """The norm is found once for each set of sources. It goes as the weights do."""
        if len(self._norms) > _MOST_PATTERNS:
            self._norms.clear()
        views = match_to_grid(scan, grid)
        heaviest = float(views.weights.max())
        data = DataTerm(model_of(views, grid), views, key.device, heaviest * self._norms.get((pattern, grid), 0))
        self._norms[pattern, grid] = data.norm / heaviest
        return data.in_units_of(key.unit)


def _moved(volume: Tensor, grids: list[Grid], terms: list[DataTerm]) -> Tensor:
    """The motion is smooth, so the coarser grids tell it."""
    coarse = grids[-len(terms) :]
    fit = MotionFit(interpolate(volume[None, None], coarse[0].shape, mode="area")[0, 0], coarse)
    return Warp(Splines(grids[0], volume.device).field(fit.fitted(terms)))(volume).clamp_(min=0)


def _error_per_view(data: DataTerm, volume: Tensor) -> float:
    return data.with_full_ramp().value(volume) / len(data)
