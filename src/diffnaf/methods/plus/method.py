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

_FAST_STEPS = 3


def diff_naf_plus(problem: Problem, settings: Settings) -> Result:
    """Begin without some of the views, see how much of that change they confirm, and go on with them all."""
    network, level = load_refiner(settings.weights, settings.device), problem.fine
    fit = TvFit(level, settings)
    if settings.rounds == 0 or not (level.unit and level.can_withhold()):
        log.info("Nothing is refined: this is the TV result.")
        return _unrefined(fit)
    steps = settings.rounds or (_FAST_STEPS if settings.fast else STEPS)
    plain_trial, plain = fit.volume(all_views=False), fit.volume()

    data = softened(level)
    given = RefinerInput(data[level.kept], plain_trial, level.noise, fit.weight, level.unit)
    trial = refine(network, given, settings, max(steps // 3, 1), f"Refining {WITHOUT_SOME_VIEWS}")
    change = trial.estimate - plain_trial
    share = confirmed_share(
        level.data[level.withheld], plain_trial, change, level.scan.geometry, (level.whole or level).grid
    )
    log.info("Withheld views confirm %.0f %% of the refiner's change to the TV result, and that is kept.", 100 * share)
    if not share:
        return _unrefined(fit)
    checked = change.mul_(share).add_(plain_trial).mul_(level.unit)
    refined = refine(
        network, replace(given, data=data, start=plain), settings, max(steps - trial.steps, 1), after=trial
    )
    return Result(level.unit * plain.lerp(refined.volume, share), fit.iterations, steps, fit, share, lambda: checked)


def _unrefined(fit: TvFit) -> Result:
    return replace(tv_result(fit), rounds=0, kept_share=0.0)
