"""Calibrate a turntable's axis and rotation direction, from coarse grids to fine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from diffnaf.calibration.alignment import Alignment
from diffnaf.calibration.moves import (
    Move,
    axis_move,
    is_short_arc,
    mirrored_height,
    reversed_in_place,
    reversed_rotation,
)
from diffnaf.calibration.plausibility import doubts_on_the_axis
from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.calibration.search import search
from diffnaf.calibration.symmetry import starting_amounts
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

_AXIS_ROUNDS = {20: 14, 40: 24, 80: 6}  # for each size of grid
_CLEARLY_BETTER = 0.97
_QUICK_SIZE, _PLAINLY_BETTER = 40, 0.92  # so large a gain needs no second look on the finest grid
_CLEARLY_BETTER_ON_A_SHORT_ARC = 0.8  # there the other choice moves the object in depth, which alone may cost a fifth
_Change = Callable[[Geometry], Geometry]
# The other choice, a geometry that fits as well as that on the present grid, and the choice's name.
_CHOICES: dict[Unknown, tuple[_Change, _Change, str]] = {
    "sense": (reversed_rotation, reversed_in_place, "rotation direction"),
    "height": (mirrored_height, mirrored_height, "side of the middle on which the central plane lands"),
}


def calibrated_axis(problem: Problem, unknowns: frozenset[Unknown], settings: Settings) -> Alignment:
    scan, views = problem.scan, problem.sampled
    whole, notes, changes = scan.geometry, dict[Unknown, str](), list[_Change]()
    move = axis_move(whole, "offset" in unknowns, "roll" in unknowns)
    amounts = starting_amounts(scan[views], move) if "offset" in unknowns else np.zeros((1, 2))
    sampled, undecided = replace(move, groups=move.groups[views]), [name for name in _CHOICES if name in unknowns]

    def moved(geometry: Geometry) -> Geometry:
        return move.apply(geometry, amounts.repeat(len(geometry), 0))

    def fit_of(size: int) -> RoughFit:
        return RoughFit(problem.with_scan(scan.placed(moved(whole))).coarse(size))

    for size, rounds in _AXIS_ROUNDS.items():
        fit = fit_of(size)
        if unknowns & {"offset", "roll"}:
            amounts = search(fit, whole[views], sampled, amounts, steps(settings.progress, "Calibrating", rounds))
        if size == min(_AXIS_ROUNDS):
            continue
        for name in tuple(undecided):
            change, trial, what = _CHOICES[name]
            ratio = fit.cost_ratio(trial(moved(whole))[views], moved(whole)[views])
            notes[name] = f"The views do not tell the {what}, so it stays as assumed."
            clearly = _CLEARLY_BETTER_ON_A_SHORT_ARC if is_short_arc(whole) else _CLEARLY_BETTER
            if not clearly < ratio < 1 / clearly:
                undecided.remove(name)
                if ratio < 1:
                    whole = change(whole)
                    changes.append(change)
                    fit = fit_of(size) if undecided or size == max(_AXIS_ROUNDS) else fit
                notes[name] = f"Calibration {'reversed' if ratio < 1 else 'confirmed'} the {what}."
    if "sense" in undecided:
        notes["sense"] += " If that is wrong, the volume is a mirror image."
    amounts = _without_idle(fit, whole[views], sampled, amounts)
    found, doubts = moved(whole), tuple[str, ...]()
    if amounts.any() and (
        fit_of(_QUICK_SIZE).cost_ratio(found[views], whole[views]) < _PLAINLY_BETTER
        or fit.cost_ratio(found[views], whole[views]) < _CLEARLY_BETTER
    ):
        doubts = tuple(doubts_on_the_axis(whole, found))
        whole, notes["offset"] = found, move.describe(amounts)
        changes.append(moved)
    elif unknowns & {"offset", "roll"}:
        notes["offset"] = "Calibration found no clearly better offset or roll of the axis, and left them."
    return Alignment(
        whole, tuple(notes.values()), doubts, partial(reduce, lambda views, change: change(views), changes)
    )


def _without_idle(fit: RoughFit, nominal: Geometry, move: Move, amounts: Floats) -> Floats:
    """With 0 for each parameter that changes the views too little to be told from what the fit leaves of them."""
    if not amounts.all():  # then the other is judged with the move as a whole
        return amounts
    volume = fit.fit(move.apply(nominal, amounts[move.groups]), 1)
    leeway = (1 - _CLEARLY_BETTER) * fit.data.value(volume)
    views = fit.data.model(volume).cpu().numpy()
    others = (move.apply(nominal, (amounts * kept)[move.groups]) for kept in 1 - np.eye(move.parameters))
    effects = [fit.data.through(fit.level.projector(other)).measuring(views).value(volume) for other in others]
    return amounts * np.greater(effects, leeway)
