"""Calibrate what a scan leaves open, from coarse grids to fine."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from diffnaf.calibration.moves import axis_move, mirrored_height, reversed_rotation, source_move
from diffnaf.calibration.plausibility import doubts_on_sources
from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.calibration.search import search
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Scan, Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

_FEWEST_VIEWS = 6
_AXIS_ROUNDS = {20: 14, 40: 24, 80: 6}  # for each size of grid
_SOURCE_ROUNDS = {40: 8, 80: 12}
_CLEARLY_BETTER = 0.97
_CHOICES: dict[Unknown, tuple[Callable[[Geometry], Geometry], str]] = {
    "sense": (reversed_rotation, "rotation direction"),
    "height": (mirrored_height, "side of the middle on which the central plane lands"),
}


@dataclass(frozen=True)
class Calibration:
    """`problem` has no unknowns left, and a note on each. `doubts` are moves that no scanner's hardware would need."""

    problem: Problem
    moved_sources: bool = False
    doubts: tuple[str, ...] = ()


def calibrated(problem: Problem, settings: Settings) -> Calibration:
    """The geometry changes only where the views clearly ask."""
    unknowns, scan = problem.scan.unknowns, problem.scan.placed(problem.scan.geometry)
    if not unknowns or not scan.line_integrals.any():
        return Calibration(problem.with_scan(scan))
    if len(scan) < _FEWEST_VIEWS:
        return Calibration(problem.with_scan(scan.noting(f"Not calibrated: that needs {_FEWEST_VIEWS} views.")))
    problem = problem.with_scan(scan)
    if unknowns - {"sources"}:
        problem = problem.with_scan(_calibrate_axis(problem, unknowns, settings))
    return _calibrate_sources(problem, settings) if "sources" in unknowns else Calibration(problem)


def _calibrate_axis(problem: Problem, unknowns: frozenset[Unknown], settings: Settings) -> Scan:
    scan, views = problem.scan, problem.sampled
    whole, notes = scan.geometry, dict[Unknown, str]()
    move, amounts = axis_move(whole, "offset" in unknowns, "roll" in unknowns), np.zeros((1, 2))
    sampled, undecided = replace(move, groups=move.groups[views]), [name for name in _CHOICES if name in unknowns]
    for size, rounds in _AXIS_ROUNDS.items():
        fit = RoughFit(problem.with_scan(scan.placed(move.apply(whole, amounts[move.groups]))).coarse(size))
        if unknowns & {"offset", "roll"}:
            amounts = search(fit, whole[views], sampled, amounts, steps(settings.progress, "Calibrating", rounds))
        if size == min(_AXIS_ROUNDS):
            continue
        for name in tuple(undecided):
            change, what = _CHOICES[name]
            ratio = fit.cost_ratio(*(move.apply(each, amounts[move.groups])[views] for each in (change(whole), whole)))
            notes[name] = f"The views do not tell the {what}, so it stays as assumed."
            if not _CLEARLY_BETTER < ratio < 1 / _CLEARLY_BETTER:
                undecided.remove(name)
                whole = change(whole) if ratio < 1 else whole
                notes[name] = f"Calibration {'reversed' if ratio < 1 else 'confirmed'} the {what}."
    if "sense" in undecided:
        notes["sense"] += " If that is wrong, the volume is a mirror image."
    moved = move.apply(whole, amounts[move.groups])
    if amounts.any() and fit.cost_ratio(moved[views], whole[views]) < _CLEARLY_BETTER:
        whole, notes["offset"] = moved, move.describe(amounts)
    elif unknowns & {"offset", "roll"}:
        notes["offset"] = "Calibration found no clearly better offset or roll of the axis, and left them."
    return scan.placed(whole).noting(*notes.values())


def _calibrate_sources(problem: Problem, settings: Settings) -> Calibration:
    scan = problem.scan
    nominal, move = scan.geometry, source_move(scan.geometry)
    amounts = np.zeros((move.groups.max() + 1, move.parameters))
    for size, rounds in _SOURCE_ROUNDS.items():
        fit = RoughFit(problem.coarse(size, all_views=True))
        amounts = search(fit, nominal, move, amounts, steps(settings.progress, "Calibrating the sources", rounds))
        moved = move.apply(nominal, amounts[move.groups])
        if fit.level.is_finest:
            break
    if fit.cost_ratio(moved, nominal) > _CLEARLY_BETTER:
        note = "Calibration found no clearly better places for the sources, and left them."
        return Calibration(problem.with_scan(scan.noting(note)))
    doubts = tuple(doubts_on_sources(nominal, moved))
    return Calibration(problem.with_scan(scan.placed(moved).noting(move.describe(amounts), *doubts)), True, doubts)
