"""Reconstruct a part from its prior, as far as withheld views bear that out."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.priors import Prior
from diffnaf.inverse.problem import Problem
from diffnaf.methods.plus.confirmation import best_multiple
from diffnaf.methods.prior.difference import with_difference
from diffnaf.methods.prior.pose_search import best_registration
from diffnaf.methods.prior.registration import registered
from diffnaf.methods.result import PlacedPrior, Result
from diffnaf.methods.tv import tv
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

_LAST_ROUNDS = 2
_BETTER = 0.5  # the share from which the volume with the prior is nearer the truth than the one without
_FAR_BETTER = 0.85  # than tv, by more than a refiner could make up


def with_prior(
    prior: Prior, method: Callable[[Problem, Settings], Result], problem: Problem, settings: Settings
) -> Result:
    """A prior that does not clearly help is left out altogether, so that none of its features is printed in."""
    level = problem.fine
    if not level.can_withhold():
        raise InputError("A `prior` is checked on withheld views, which needs 4 views or more. Give more.")
    if not level.unit:
        raise InputError("The views show no object to compare with the `prior`. Check the scan.")
    placed = best_registration(prior, level, settings)
    trial = with_difference(level.data[level.kept], placed.values, quickly=settings.fast)
    # A defect pulls the prior out of place and tints it, which hides part of that defect.
    flawless = level.data.measured - level.data.model(trial - placed.values)
    placed = registered(prior, placed.pose, level.data.measuring(flawless.cpu().numpy()), _LAST_ROUNDS)
    trial *= level.unit

    def judged(plain: Result) -> tuple[Result, Tensor, float]:
        assert plain.cross_validated  # as in every method that takes a prior
        start = plain.cross_validated()
        multiple = best_multiple(level.data[level.withheld], start / level.unit, (trial - start) / level.unit)
        return plain, start, float(np.clip(multiple, 0, 1))

    plain, start, share = judged(tv(problem, settings))
    if share < _FAR_BETTER and method is not tv:
        plain, start, share = judged(method(problem, settings))
    found = PlacedPrior(level.unit * placed.values, placed.pose.as_matrix(), share, share > _BETTER)
    if not found.is_used:
        log.info("The prior does not help to predict withheld views, and is not used. Check its part and its unit.")
        return replace(plain, prior=found)
    log.info("Withheld views confirm %.0f %% of what the prior changes, and that is kept.", 100 * share)
    values = plain.values.lerp(level.unit * with_difference(level.data, placed.values, quickly=settings.fast), share)
    return replace(plain, values=values, cross_validated=lambda: start.lerp(trial, share), prior=found)
