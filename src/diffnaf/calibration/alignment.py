"""Calibrate parts that are each off by a little: sources, fixed panels, and a turntable's place in each view."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from diffnaf.calibration.moves import Move, panel_move, source_move, wobble_move
from diffnaf.calibration.plausibility import doubts_on_sources, doubts_on_wobble
from diffnaf.calibration.rough_fit import BETTER, RoughFit
from diffnaf.calibration.search import Search, SmoothSearch
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

PARTS: frozenset[Unknown] = frozenset(["sources", "wobble"])
_STATIONARY, _TURNTABLE, _ROUGHLY = (56, 8), (40, 4), (32, 5)  # the grid's size, and the rounds


@dataclass(frozen=True)
class Alignment:
    """`doubts` are moves that no scanner's hardware would need."""

    geometry: Geometry
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()


def aligned(problem: Problem, stated: Geometry, parts: frozenset[Unknown], settings: Settings) -> Alignment:
    """Coarse features find the moves, and edges judge them: they are kept only if they make the TV fit cheaper."""
    if not parts:
        return Alignment(stated)
    size, rounds = _STATIONARY if "sources" in parts else _TURNTABLE
    fit = RoughFit(problem.coarse(size, all_views=True))
    moves = [make(stated) for part, make in (("sources", source_move), ("wobble", wobble_move)) if part in parts]
    # Panels that are free take up some of their sources' errors too, so they are moved only if that is better still.
    choices = [moves, [panel_move(stated), *moves]] if "sources" in parts and stated.has_fixed_panels() else [moves]
    left = "Calibration found no clearly better places for the sources, and left them."
    best, least = Alignment(stated, (left,) if "sources" in parts else ()), fit.cost(stated)
    for choice in choices:
        searches = _searched(fit, stated, choice, rounds, settings)
        found = _moved(stated, searches)
        if (cost := fit.cost(found)) < BETTER * least:
            notes = tuple(move.describe(each.amounts) for move, each in zip(choice, searches, strict=True))
            doubts = doubts_on_sources if "sources" in parts else doubts_on_wobble
            best, least = Alignment(found, notes, tuple(doubts(stated, found))), cost
    return best


def roughly_aligned(problem: Problem, settings: Settings) -> Geometry:
    """The sources, well enough for the beam's physics to show."""
    stated, (size, rounds) = problem.scan.geometry, _ROUGHLY
    fit = RoughFit(problem.coarse(size, all_views=True))
    return _moved(stated, _searched(fit, stated, [source_move(stated)], rounds, settings))


def _searched(fit: RoughFit, stated: Geometry, moves: Sequence[Move], rounds: int, settings: Settings) -> list[Search]:
    searches: list[Search] = [SmoothSearch(fit, stated, move) for move in moves]
    for _ in steps(settings.progress, "Aligning the views", rounds):
        settled = [each.step(_moved(stated, [other for other in searches if other is not each])) for each in searches]
        if all(settled):
            break
    return searches


def _moved(geometry: Geometry, searches: Sequence[Search]) -> Geometry:
    return reduce(lambda so_far, each: each.moved(so_far), searches, geometry)
