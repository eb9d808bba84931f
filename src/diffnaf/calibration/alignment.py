"""Calibrate parts that are each off by a little: sources, fixed panels, and a turntable's place in each view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from diffnaf.calibration.moves import Move, is_short_arc, panel_move, source_move, wobble_move
from diffnaf.calibration.plausibility import doubts_on_sources, doubts_on_wobble
from diffnaf.calibration.rough_fit import BETTER, RoughFit
from diffnaf.calibration.search import SmoothSearch
from diffnaf.core.geometry import Geometry
from diffnaf.core.resolution import upright
from diffnaf.core.scan import Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.truncation import is_truncated
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

PARTS: frozenset[Unknown] = frozenset(["sources", "wobble"])
_STATIONARY, _TURNTABLE = (56, 8), (40, 4)  # the grid's size, and the rounds
_SIMPLER = 0.85  # of the sources' moves; panels that are right leave about 0.95 of them


@dataclass(frozen=True)
class Alignment:
    """`doubts` are moves that no scanner's hardware would need. `again` moves a turntable's other views alike."""

    geometry: Geometry
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    again: Callable[[Geometry], Geometry] = lambda geometry: geometry


def aligned(problem: Problem, stated: Geometry, parts: frozenset[Unknown], settings: Settings) -> Alignment:
    """Coarse features find the moves, and edges judge them: they are kept only if they make the TV fit cheaper."""
    # Coarse features agree only where they are all in sight, and on a short arc a shift passes for depth.
    if "wobble" in parts and (is_short_arc(stated) or is_truncated(upright(problem.scan))):
        parts -= {"wobble"}
    if not parts:
        return Alignment(stated)
    size, rounds = _STATIONARY if "sources" in parts else _TURNTABLE
    fit = RoughFit(problem.coarse(size, all_views=True))
    moves = [make(stated) for part, make in (("sources", source_move), ("wobble", wobble_move)) if part in parts]
    best = _searched(fit, stated, moves, rounds, settings)
    if "sources" in parts and stated.has_fixed_panels():
        # Free panels take up some of their sources' errors too, and the views hardly tell which is right.
        with_panels = _searched(fit, stated, [panel_move(stated), *moves], rounds, settings)
        fewer, more = (np.linalg.norm(each.geometry.source - stated.source) for each in (with_panels, best))
        best = with_panels if fewer < _SIMPLER * more else best
    if fit.cost_ratio(best.geometry, stated) > BETTER:
        left = "Calibration found no clearly better places for the sources, and left them."
        return Alignment(stated, (left,) if "sources" in parts else ())
    doubts = doubts_on_sources if "sources" in parts else doubts_on_wobble
    return replace(best, doubts=tuple(doubts(stated, best.geometry)))


def _searched(fit: RoughFit, stated: Geometry, moves: Sequence[Move], rounds: int, settings: Settings) -> Alignment:
    searches = [SmoothSearch(fit, stated, move) for move in moves]
    for _ in steps(settings.progress, "Aligning the views", rounds):
        settled = [each.step(_moved(stated, [other for other in searches if other is not each])) for each in searches]
        if all(settled):
            break
    notes = tuple(move.describe(each.amounts) for move, each in zip(moves, searches, strict=True))
    return Alignment(_moved(stated, searches), notes)


def _moved(geometry: Geometry, searches: Sequence[SmoothSearch]) -> Geometry:
    return reduce(lambda so_far, each: each.moved(so_far), searches, geometry)
