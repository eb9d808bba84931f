"""One frame's volume, from its own views and those of the frames around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Images, Scan, joined
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.inverse.blurred import model_of
from diffnaf.inverse.data_term import DataTerm, ForwardModel
from diffnaf.inverse.level import Level
from diffnaf.inverse.tv_fit import TvFit, weight_for_noise
from diffnaf.inverse.variation import Iterate, descend
from diffnaf.inverse.warp import MovingModel
from diffnaf.methods.plus.confirmation import confirmed_share
from diffnaf.methods.plus.refiner import RefinerInput, refine, softened
from diffnaf.methods.prior.difference import with_difference
from diffnaf.methods.result import Result
from diffnaf.methods.series.frames import Frame, pyramid
from diffnaf.methods.series.motion import MotionFit
from diffnaf.methods.series.trust import trust_in, trusted_share, usual_error
from diffnaf.projector import Projector
from diffnaf.runtime.settings import Settings

_ENOUGH_VIEWS, _FURTHEST = 45, 4  # frames further off have moved further, and add little
_OWN_ITERATIONS, _TRIAL_ITERATIONS, _LAST_ITERATIONS = 20, 6, 4
_GUIDE_STEPS, _STEPS = 2, 4
_CG_ITERATIONS = 2  # of each step, since so many views need few
_OTHERS_WEIGHT = 0.7  # their rays bear the motion's error too
_LEAST_SHARED = 0.5  # of another frame's shadow
_CLEARLY_WORSE = 1.03  # where the same sources fire, the gain is in noise, which withheld views hardly show
_STRETCH = 1.5  # the pooled volume has taken up part of the motion's error, so a plain step falls short
_MOST_PATTERNS = 16
_SQUEEZE = 1.1  # by how much warps may raise the data term's norm


def weight_factor(level: Level, settings: Settings) -> float:
    """The TV weight that a frame's withheld views choose, over that which its noise suggests."""
    return TvFit(level, settings).weight / weight_for_noise(level.noise)


def window(number: int, views: Sequence[int]) -> list[int]:
    """The frames whose views this one may use, nearest first. `views` counts each frame's."""
    chosen: list[int] = []
    near = range(max(number - _FURTHEST, 0), min(number + _FURTHEST + 1, len(views)))
    for other in sorted(near, key=lambda other: (abs(other - number), -other))[1:]:
        if abs(other - number) > 1 and sum(views[each] for each in (number, *chosen)) >= _ENOUGH_VIEWS:
            break
        chosen.append(other)
    return chosen


@dataclass(frozen=True)
class _Other:
    level: Level
    data: DataTerm
    motion: Floats
    trust: Images


class Pool:
    """A frame with those around it that mostly show the same object. Without a `network`, it is fitted by TV alone.

    `error_ratio` is the RMS error on the frame's withheld views over that without the others; None if there are none.
    """

    def __init__(
        self,
        frame: Frame,
        around: Mapping[int, Frame],
        factor: float,
        network: VolumeNetwork | None,
        settings: Settings,
    ) -> None:
        self._level, self._factor, self._network, self._settings = frame.problem.fine, factor, network, settings
        self.others: dict[int, _Other] = {}
        self.error_ratio: float | None = None
        if not ((level := self._level).unit and level.can_withhold()):
            return
        withheld = level.data[level.withheld]
        own = descend(level.data[level.kept], self._weight(level.noise), range(_OWN_ITERATIONS))
        guide = self._refined(
            RefinerInput(softened(level), own.volume, level.noise, self._weight(level.noise)), _GUIDE_STEPS
        )
        self._fit, self.others = _followed(guide, level, around, usual_error(withheld, own.volume))
        if not self.others:
            return
        self._models, self._data, self._noise = _pooled_term(level, list(self.others.values()))
        self._follow([other.motion for other in self.others.values()])
        # Each frame withholds the same places, so that a source that always fires does not give its view away.
        levels = [level, *(other.level for other in self.others.values())]
        self._is_kept = np.concatenate([np.isin(np.arange(len(each.scan)), each.kept) for each in levels])
        kept = self._data[np.flatnonzero(self._is_kept)]
        self._iterations = _OWN_ITERATIONS + (settings.iterations or _TRIAL_ITERATIONS)
        # The duals balance each other, as they go on doing at the new weight.
        ratio = self._weight(self._noise) / self._weight(level.noise)
        start = Iterate(own.volume, ratio * _within(own.misfit, kept.measured.shape), ratio * own.dual)
        self._trial = descend(kept, self._weight(self._noise), range(_OWN_ITERATIONS, self._iterations), start)
        pooled, alone = (withheld.with_full_ramp().value(each.volume) for each in (self._trial, own))
        self.error_ratio = (pooled / alone) ** 0.5 if alone else None

    @property
    def helps(self) -> bool:
        return self.error_ratio is not None and self.error_ratio < _CLEARLY_WORSE

    def confirmed_share(self) -> float:
        """Of the refiner's change, by all the frames' withheld views."""
        kept, withheld = (self._data[np.flatnonzero(views)] for views in (self._is_kept, ~self._is_kept))
        start, model = self._trial.volume, self._data.model
        return confirmed_share(withheld, start, self._finished(kept, start) - start, model.geometry, model.grid)

    def result(self, share: float) -> Result:
        """From all the views, with this share of the refiner's change."""
        closer = MotionFit(self._trial.volume, [self._level.grid])
        self._follow(
            [other.motion + _STRETCH * closer.step(other.data, other.motion) for other in self.others.values()]
        )
        start = self._trial.with_all_views(self._data, np.flatnonzero(self._is_kept))
        end = self._iterations + _LAST_ITERATIONS
        plain = descend(self._data, self._weight(self._noise), range(self._iterations, end), start).volume
        values = plain.lerp(self._finished(self._data, plain), share) if share else plain
        # What came or went, but was too small to be distrusted, has been averaged with the other frames.
        values = with_difference(self._level.data, values, weight_for_noise(self._level.noise), quickly=True)
        if self._network is None:
            return Result(self._level.unit * values, end)
        return Result(self._level.unit * values, end, self._steps() * bool(share), kept_share=share)

    def _follow(self, motions: Sequence[Floats]) -> None:
        warps = [None, *map(self._fit.warp, motions)]
        self._data = self._data.through(MovingModel(list(zip(self._models, warps, strict=True))))

    def _weight(self, noise: float) -> float:
        return self._settings.tv_weight or self._factor * weight_for_noise(noise)

    def _steps(self) -> int:
        return self._settings.rounds or _STEPS

    def _finished(self, data: DataTerm, start: Tensor) -> Tensor:
        """The views are not softened, since the motion's error blurs them enough."""
        given = RefinerInput(data, start, self._noise, self._weight(self._noise), consistency_iterations=_CG_ITERATIONS)
        return self._refined(given, self._steps())

    def _refined(self, given: RefinerInput, steps: int) -> Tensor:
        return refine(self._network, given, self._settings, steps).volume if self._network else given.start


def _within(views: Tensor, shape: torch.Size) -> Tensor:
    """With zeros beyond their far ends."""
    return pad(
        views, [end for have, want in zip(views.shape[::-1], shape[::-1], strict=True) for end in (0, want - have)]
    )


def _followed(
    guide: Tensor, level: Level, around: Mapping[int, Frame], usual: float
) -> tuple[MotionFit, dict[int, _Other]]:
    """The frames that mostly show the guide, once it is moved."""
    grids, others = pyramid(level.grid), {}
    fit = MotionFit(guide, grids)
    for number, frame in around.items():
        terms = frame.terms(grids, level.unit)
        motion = fit.fitted(terms)
        trust = trust_in(terms[0], fit.warp(motion)(guide), usual)
        if trusted_share(terms[0], trust) > _LEAST_SHARED:
            others[number] = _Other(frame.level(level.grid), terms[0], motion, trust)
    return fit, others


def _pooled_term(own: Level, others: Sequence[_Other]) -> tuple[list[ForwardModel], DataTerm, float]:
    """Each frame's model, the data term of all their views at rest, and the deviation of its gradient."""
    levels = [own, *(other.level for other in others)]
    trusts: list[Images | float] = [1, *(_OTHERS_WEIGHT * other.trust for other in others)]
    views = [level.matched() for level in levels]
    views = [replace(scan, weights=scan.weights * trust) for scan, trust in zip(views, trusts, strict=True)]
    noises = [replace(scan, line_integrals=level.matched_noise()) for scan, level in zip(views, levels, strict=True)]
    scan, ends = joined(views), np.cumsum([0, *map(len, views)])
    models = [model_of(scan[first:end], own.grid) for first, end in pairwise(ends)]
    at_rest = MovingModel([(model, None) for model in models])
    norm = _norm(scan.geometry.vectors.tobytes(), scan.geometry.detector_shape, len(own.scan), own.grid, own.device)
    heaviest = max(float(level.scan.weights.max()) for level in levels)
    data = DataTerm(at_rest, scan, own.device, _SQUEEZE * heaviest * norm)
    return models, data.in_units_of(own.unit), data.gradient_deviation(joined(noises).line_integrals) / own.unit


@lru_cache(_MOST_PATTERNS)
def _norm(vectors: bytes, shape: tuple[int, int], own_views: int, grid: Grid, device: torch.device) -> float:
    """With every ray trusted, so that it serves each pool in which these sources fire."""
    geometry = Geometry(np.frombuffer(vectors).reshape(-1, 12), shape)
    weights = np.where(np.arange(len(geometry)) < own_views, 1, _OTHERS_WEIGHT)[:, None, None]
    return DataTerm(Projector(geometry, grid), Scan(geometry, np.zeros(geometry.shape), weights), device).norm
