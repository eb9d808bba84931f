"""diff-naf-plus: the TV result, refined as far as withheld views bear that out."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from diffnaf.core.resolution import match_to_grid
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.tv_fit import WITHOUT_SOME_VIEWS, TvFit, weight_for_noise
from diffnaf.methods.plus.confirmation import best_multiple, trust_in_views
from diffnaf.methods.plus.refiner import STEPS, RefinerInput, load_refiner, refine
from diffnaf.methods.plus.visibility import worst_tilt
from diffnaf.methods.result import Result
from diffnaf.methods.tv import tv_result
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

# A change does harm only beyond twice its best share, so there is room for the estimate's own scatter.
_BENEFIT_OF_THE_DOUBT = 1.15
_WEAKEST_START = 0.65  # of the weight for the noise; the refiner has hardly seen weaker ones
# In squared voxels. Training scans come from voxels, and are softer than a sharp scanner's view of a sharp object.
_SIMULATORS_BLUR = 0.05
_WORST_TILT_DEGREES = 50  # an arc of 80 degrees; on less, most of the change lies where no view could judge it
_MOST_NOISE = 0.07  # the most that the network can be told of
_FEW_STEPS = 3  # give most of the gain


@dataclass(frozen=True)
class _Effort:
    """The refiner's steps without the withheld views, and its steps and augmentations with all."""

    trial_steps: int
    steps: int
    augmentations: int


_FULL, _FAST = _Effort(_FEW_STEPS, STEPS, 2), _Effort(1, _FEW_STEPS, 1)


def diff_naf_plus(problem: Problem, settings: Settings) -> Result:
    """Refine without some of the views, see how much of that change they confirm, and then refine with them all."""
    network, level = load_refiner(settings.weights, settings.device), problem.fine
    effort = _FAST if settings.fast else _FULL
    # Even in a hurry the weight is searched for, since what the check does not keep is left to TV.
    fit = TvFit(level, replace(settings, fast=False))
    unit, noise = level.unit, level.noise
    if settings.rounds == 0 or not fit.cross_validated:
        log.info("Nothing is refined: this is the TV result.")
        return _unrefined(fit)
    if noise > _MOST_NOISE or worst_tilt(level.scan.geometry, level.grid) > _WORST_TILT_DEGREES:
        log.info("The views are too noisy, or span too narrow an angle, for the refiner: this is the TV result.")
        return _unrefined(fit)

    weight, steps = max(fit.weight, _WEAKEST_START * weight_for_noise(noise)), settings.rounds or effort.steps
    plain_trial, plain, start = fit.volume(all_views=False), fit.volume(), fit.volume(weight)
    data = level.data.measuring(match_to_grid(level.scan, level.grid, _SIMULATORS_BLUR).line_integrals / unit)
    given = RefinerInput(data[level.kept], fit.volume(weight, all_views=False), noise, weight, unit)
    fit.release()  # the network needs the memory

    stage = f"Refining {WITHOUT_SOME_VIEWS}"
    trial = refine(network, given, settings, min(steps, effort.trial_steps), stage, augmentations=1)
    confirmed = _BENEFIT_OF_THE_DOUBT * best_multiple(data[level.withheld], plain_trial, trial - plain_trial)
    trust = trust_in_views(data, plain, noise)
    share = float(np.clip(confirmed, 0, trust))
    log.info("Withheld views confirm %.0f %% of the refiner's change to the TV result, and that is kept.", 100 * share)
    if not share:
        return _unrefined(fit)
    if trust < 1 and settings.rounds is None:  # further steps would sharpen the flaws, and were not cross-validated
        steps = _FEW_STEPS
    trial, given = plain_trial.lerp(trial, share), RefinerInput(data, start, noise, weight, unit)
    values = unit * plain.lerp(refine(network, given, settings, steps, augmentations=effort.augmentations), share)
    return Result(values, fit.iterations, steps, fit, share, partial(trial.mul, unit))


def _unrefined(fit: TvFit) -> Result:
    return replace(tv_result(fit), rounds=0, kept_share=0.0)
