"""diff-naf-plus: the TV result, refined as far as withheld views bear that out."""

import logging
from dataclasses import replace

from diffnaf.inverse.problem import Problem
from diffnaf.inverse.tv_fit import WITHOUT_SOME_VIEWS, TvFit
from diffnaf.methods.plus.confirmation import confirmed_share
from diffnaf.methods.plus.refiner import STEPS, RefinerInput, load_refiner, refine, softened
from diffnaf.methods.result import Result
from diffnaf.methods.tv import tv_result
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

_FAST_STEPS = 2
_CHECKED = 0.4  # of the steps; the first ones make most of the change
_MOST_GROWTH = 1.2  # of the change, over that which was checked


def diff_naf_plus(problem: Problem, settings: Settings) -> Result:
    """Refine without some of the views, see how much of that change they confirm, and do the same with them all."""
    network, level = load_refiner(settings.weights, settings.device), problem.fine
    # Even in a hurry the weight is searched for, since what the check does not keep is left to TV.
    fit = TvFit(level, replace(settings, fast=False))
    if settings.rounds == 0 or not (level.unit and level.can_withhold()):
        log.info("Nothing is refined: this is the TV result.")
        return _unrefined(fit)
    steps = settings.rounds or (_FAST_STEPS if settings.fast else STEPS)
    plain_trial, plain = fit.volume(all_views=False), fit.volume()

    data = softened(level)
    given = RefinerInput(data[level.kept], plain_trial, level.noise, fit.weight, level.unit)
    stage = f"Refining {WITHOUT_SOME_VIEWS}"
    change = refine(network, given, settings, max(round(_CHECKED * steps), 1), stage).volume - plain_trial
    share = confirmed_share(
        level.data[level.withheld], plain_trial, change, level.scan.geometry, (level.whole or level).grid
    )
    log.info("Withheld views confirm %.0f %% of the refiner's change to the TV result, and that is kept.", 100 * share)
    if not share:
        return _unrefined(fit)
    confirmed, checked = float(change.norm()), change.mul_(share).add_(plain_trial).mul_(level.unit)
    change = refine(network, replace(given, data=data, start=plain), settings, steps).volume - plain
    # A refiner that runs away may go on doing so unchecked.
    share *= min(_MOST_GROWTH * confirmed / float(change.norm().clamp(min=1e-30)), 1)
    if not share > 0:
        return _unrefined(fit)
    return Result(change.mul_(share).add_(plain).mul_(level.unit), fit.iterations, steps, fit, share, lambda: checked)


def _unrefined(fit: TvFit) -> Result:
    return replace(tv_result(fit), rounds=0, kept_share=0.0)
