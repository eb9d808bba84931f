"""One frame's volume, from its own views and those of the frames around it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.geometry import Floats
from diffnaf.core.scan import Images
from diffnaf.inverse.blurred import model_of
from diffnaf.inverse.data_term import DataTerm, ForwardModel
from diffnaf.inverse.level import Level
from diffnaf.inverse.tv_fit import weight_for_noise
from diffnaf.inverse.variation import Iterate, descend
from diffnaf.inverse.warp import MovingModel
from diffnaf.methods.plus.refiner import RefinerInput, load_refiner, refine, softened
from diffnaf.methods.result import Result
from diffnaf.methods.series.frames import Frame, joined, pyramid
from diffnaf.methods.series.motion import MotionFit
from diffnaf.methods.series.trust import trust_in, trusted_share, usual_error
from diffnaf.runtime.settings import Settings

_ENOUGH_VIEWS, _FURTHEST = 45, 4  # frames further off have moved further, and add little
_OWN_ITERATIONS, _TRIAL_ITERATIONS, _LAST_ITERATIONS = 20, 6, 4
_GUIDE_STEPS, _STEPS, _FAST_STEPS = 2, 4, 2
_CONSISTENCY_ITERATIONS = 1  # many views need few
_OTHERS_WEIGHT = 0.5  # their rays bear the motion's error too
_LEAST_SHARED = 0.5  # of another frame's shadow
_STRETCH = 2.0  # the pooled volume has taken up part of the motion's error, so a plain step falls short
_SQUEEZE = 1.1  # by how much warps may raise the data term's norm


class Tuning(NamedTuple):
    """What withheld views chose for one frame alone: a factor on the noise's TV weight, and the refiner's share."""

    weight_factor: float
    share: float


def tuning_of(alone: Result) -> Tuning:
    factor = alone.tv.weight / weight_for_noise(alone.tv.level.noise) if alone.tv else 1.0
    return Tuning(factor, alone.kept_share or 0.0)


def window(number: int, views: Sequence[int]) -> list[int]:
    """The frames whose views this one may use, nearest first. `views` counts each frame's."""
    chosen: list[int] = []
    near = range(max(number - _FURTHEST, 0), min(number + _FURTHEST + 1, len(views)))
    for other in sorted(near, key=lambda other: (abs(other - number), -other))[1:]:
        if abs(other - number) > 1 and sum(views[each] for each in (number, *chosen)) >= _ENOUGH_VIEWS:
            break
        chosen.append(other)
    return chosen


class Pooled(NamedTuple):
    """`frames` are the others that were used. `error_ratio` is the withheld views' RMS error over that without them."""

    result: Result
    frames: list[int]
    error_ratio: float


@dataclass(frozen=True)
class _Other:
    level: Level
    data: DataTerm
    motion: Floats
    trust: Images


def pooled(frame: Frame, around: Mapping[int, Frame], tuning: Tuning, settings: Settings) -> Pooled | None:
    """None, unless the others' views help to predict this frame's withheld ones."""
    level = frame.problem.fine
    if not (around and level.unit and level.can_withhold()):
        return None

    def weight(noise: float) -> float:
        return tuning.weight_factor * weight_for_noise(noise)

    def refined(data: DataTerm, start: Tensor, noise: float, steps: int, **options: int) -> Tensor:
        if not tuning.share:
            return start
        given = RefinerInput(data, start, noise, weight(noise), level.unit, **options)
        return start.lerp(refine(load_refiner(settings.weights, settings.device), given, settings, steps), tuning.share)

    withheld = level.data[level.withheld]
    own = descend(level.data[level.kept], weight(level.noise), range(_OWN_ITERATIONS))
    guide = refined(softened(level), own.volume, level.noise, _GUIDE_STEPS)
    fit, others = _followed(guide, level, around, usual_error(withheld, own.volume))
    if not others:
        return None
    levels = [level, *(other.level for other in others.values())]
    models, data, noise = _pool(level, list(others.values()))

    def moving(motions: Iterable[Floats]) -> DataTerm:
        return data.through(MovingModel(list(zip(models, [None, *map(fit.warp, motions)], strict=True))))

    data = moving(other.motion for other in others.values())

    # Each frame withholds the same places, so that a source that always fires does not give its view away.
    kept = np.flatnonzero(np.concatenate([np.isin(np.arange(len(each.scan)), each.kept) for each in levels]))
    trial = Iterate(own.volume, torch.zeros_like(data.measured[kept]), own.dual)
    done = _OWN_ITERATIONS + (settings.iterations or _TRIAL_ITERATIONS)
    trial = descend(data[kept], weight(noise), range(_OWN_ITERATIONS, done), trial)
    errors = [withheld.with_full_ramp().value(each.volume) for each in (trial, own)]
    if not errors[0] < errors[1]:
        return None

    closer = MotionFit(trial.volume, [level.grid])
    data = moving(other.motion + _STRETCH * closer.step(other.data, other.motion) for other in others.values())
    misfit = torch.zeros_like(data.measured)
    misfit[kept] = trial.misfit
    plain = descend(data, weight(noise), range(done, done + _LAST_ITERATIONS), trial._replace(misfit=misfit)).volume
    steps = settings.rounds or (_FAST_STEPS if settings.fast else _STEPS)
    # The views are not softened: the motion's error blurs them enough.
    values = refined(data, plain, noise, steps, consistency_iterations=_CONSISTENCY_ITERATIONS)
    result = Result(level.unit * values, done + _LAST_ITERATIONS, steps * bool(tuning.share), kept_share=tuning.share)
    return Pooled(result, sorted(others), (errors[0] / errors[1]) ** 0.5)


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


def _pool(own: Level, others: Sequence[_Other]) -> tuple[list[ForwardModel], DataTerm, float]:
    """Each frame's model, the data term of all their views at rest, and the deviation of its gradient."""
    levels = [own, *(other.level for other in others)]
    trusts = [1, *(_OTHERS_WEIGHT * other.trust for other in others)]
    views = [level.matched() for level in levels]
    views = [replace(scan, weights=scan.weights * trust) for scan, trust in zip(views, trusts, strict=True)]
    noises = [replace(scan, line_integrals=level.matched_noise()) for scan, level in zip(views, levels, strict=True)]
    scan, ends = joined(views), np.cumsum([0, *map(len, views)])
    models = [model_of(scan[first:end], own.grid) for first, end in pairwise(ends)]
    at_rest = MovingModel([(model, None) for model in models])
    data = DataTerm(at_rest, scan, own.device, _SQUEEZE * DataTerm(at_rest, scan, own.device).norm)
    return models, data.in_units_of(own.unit), data.gradient_deviation(joined(noises).line_integrals) / own.unit
