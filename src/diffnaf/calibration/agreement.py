"""How far the views disagree on where the object is, as they do if it moved or the geometry is a little wrong."""

from dataclasses import dataclass

import numpy as np

from diffnaf.calibration.moves import is_short_arc, reversed_in_place, view_move
from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.calibration.search import search
from diffnaf.core.geometry import fit_orbit
from diffnaf.inverse.problem import Problem
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

_ROUNDS = {32: 8, 64: 6}


@dataclass(frozen=True)
class Agreement:
    """`shift` is the RMS of what each view would move by to fit best, in mm at the object.

    The costs are those of a fit after such moves, and with the rotation direction reversed, over the present one.
    """

    shift: float
    moved_cost: float
    reversed_cost: float | None


def measure_agreement(problem: Problem, settings: Settings) -> Agreement:
    stated = problem.scan.geometry[problem.sampled]
    move, amounts = view_move(stated), np.zeros((len(stated), 3))
    for size, rounds in _ROUNDS.items():
        fit = RoughFit(problem.coarse(size))
        if not fit.level.unit:
            return Agreement(0, 1, None)
        amounts = search(fit, stated, move, amounts, steps(settings.progress, "Checking that the views agree", rounds))
    return Agreement(
        float(np.sqrt(np.square(amounts).sum(1).mean())),
        fit.cost_ratio(move.apply(stated, amounts), stated),
        None
        if fit_orbit(stated) is None or is_short_arc(stated)
        else fit.cost_ratio(reversed_in_place(stated), stated),
    )
