"""Total variation, with nothing learned."""

from functools import partial

from diffnaf.inverse.problem import Problem
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.methods.result import Result
from diffnaf.runtime.settings import Settings


def tv(problem: Problem, settings: Settings) -> Result:
    return tv_result(TvFit(problem.fine, settings))


def tv_result(fit: TvFit) -> Result:
    return Result(fit.attenuation(), fit.iterations, tv=fit, cross_validated=partial(fit.attenuation, all_views=False))
