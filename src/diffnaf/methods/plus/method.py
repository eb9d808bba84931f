"""diff-naf-plus: the TV result, refined as far as withheld views bear that out."""

import logging
from dataclasses import replace
from functools import partial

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
    """Refine without some of the views, see how much of that change they confirm, and do the same with them all."""
    network, level = load_refiner(settings.weights, settings.device), problem.fine
    # Even in a hurry the weight is searched for, since what the check does not keep is left to TV.
    fit = TvFit(level, replace(settings, fast=False))
    if settings.rounds == 0 or not fit.cross_validated:
        log.info("Nothing is refined: this is the TV result.")
        return _unrefined(fit)
    steps = settings.rounds or (_FAST_STEPS if settings.fast else STEPS)
    plain_trial, plain = fit.volume(all_views=False), fit.volume()
    fit.release()  # the network needs the memory

    data = softened(level)
    given = RefinerInput(data[level.kept], plain_trial, level.noise, fit.weight, level.unit)
    trial = refine(network, given, settings, steps, f"Refining {WITHOUT_SOME_VIEWS}")
    share = confirmed_share(level.data[level.withheld], plain_trial, trial - plain_trial, level.scan.geometry)
    log.info("Withheld views confirm %.0f %% of the refiner's change to the TV result, and that is kept.", 100 * share)
    if not share:
        return _unrefined(fit)
    trial = plain_trial.lerp(trial, share)
    values = plain.lerp(refine(network, replace(given, data=data, start=plain), settings, steps), share)
    return Result(level.unit * values, fit.iterations, steps, fit, share, partial(trial.mul, level.unit))


def _unrefined(fit: TvFit) -> Result:
    return replace(tv_result(fit), rounds=0, kept_share=0.0)
