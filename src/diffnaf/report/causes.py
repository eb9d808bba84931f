"""Why a scan's views disagree. Each likely cause is undone in turn, to see how well the views then fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import torch
from scipy.spatial.distance import cdist

from diffnaf.calibration.angles import better_span
from diffnaf.calibration.mismatch import unexplained_share
from diffnaf.calibration.moves import (
    Move,
    angles_of,
    axis_move,
    mirrored_height,
    reversed_in_place,
    source_move,
    turned,
    view_move,
)
from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.calibration.search import search
from diffnaf.calibration.symmetry import starting_amounts
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.resolution import lies_on_its_side
from diffnaf.core.scan import Scan, Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.truncation import filled
from diffnaf.report.facts import has_an_axis

_SIZE = 24
_ROUNDS = {12: 10, _SIZE: 5}  # of a search, for each size of grid
_LIKELY, _RIVAL = 0.9, 1.5  # of the present misfit, and of the best cause's
# The more numbers a change has, the better it fits whatever is wrong, so it has to gain this much more.
_FEW_NUMBERS, _MANY_NUMBERS, _MOST_NUMBERS = 1.08, 1.15, 1.3
_PIXEL_FACTORS = (0.5, 2.0)
_THUMBNAIL = 24
_AIR_PERCENTILE = 2


@dataclass(frozen=True)
class Cause:
    """`undone` is the scan without it, and `misfit` a rough fit's cost there, over the present one.

    Calibrating `unknowns` undoes it. `cure` is what the user has to do where that cannot, or has failed.
    """

    name: str
    undone: Scan
    misfit: float
    cure: str
    unknowns: frozenset[Unknown] = frozenset()
    handicap: float = 1.0

    @property
    def score(self) -> float:
        return self.misfit * self.handicap


@dataclass(frozen=True)
class Diagnosis:
    """The best come first. `unexplained` is the geometry check's share once the first likely one is undone."""

    likely: list[Cause]
    unlikely: list[Cause]
    unexplained: float | None


def diagnose(problem: Problem, given: Scan, test_angles: bool = True) -> Diagnosis:
    """`given` is the scan before calibration, which a gross error may have led astray."""
    views = problem.sampled
    trials = _Trials(problem.with_scan(problem.scan[views]), given[views])
    causes = sorted(trials.causes(test_angles), key=lambda cause: cause.score)
    likely = [cause for cause in causes if cause.score < min(_LIKELY, _RIVAL * causes[0].score)]
    left = unexplained_share(problem.with_scan(likely[0].undone)) if likely else None
    return Diagnosis(likely, causes[len(likely) :], left)


class _Trials:
    """A change that keeps the field of view is tried on the problem's own grids, which saves building others."""

    def __init__(self, problem: Problem, given: Scan) -> None:
        self._problem, self._scan, self._given = problem, problem.scan, given
        self._present = _misfit(problem, problem.scan.geometry)

    def causes(self, test_angles: bool) -> Iterator[Cause]:
        problem, scan, geometry = self._problem, self._scan, self._scan.geometry
        if has_an_axis(self._given):
            yield from self._of_the_axis()
            yield from self._of_the_angles() if test_angles else ()
            yield from self._of_the_description()
        else:
            undone = self._undone(problem, _searched(problem, geometry, source_move(geometry)))
            cure = "Check each source's place, and the order in which they fire."
            yield Cause("The sources are misplaced", *undone, cure, frozenset(["sources"]), _MANY_NUMBERS)
        undone = self._undone(problem, _searched(problem, geometry, view_move(geometry)))
        cure = "Hold the object still, and scan it again. If it must move, film it as a series."
        yield Cause("The object moved, or the scanner shook", *undone, cure, handicap=_MOST_NUMBERS)

        air = np.percentile(_thumbnails(scan), _AIR_PERCENTILE, axis=1)[:, None, None]
        undone = self._undone(problem.with_scan(replace(scan, line_integrals=scan.line_integrals - air)), geometry)
        cure = "Check the flat and dark fields, or state air or gain in a scan.toml."
        yield Cause("The level of air is wrong", *undone, cure, handicap=_FEW_NUMBERS)

    def _of_the_axis(self) -> Iterator[Cause]:
        problem, geometry = self._problem, self._scan.geometry
        backward, off_axis = reversed_in_place(geometry), frozenset[Unknown](["offset", "roll"])
        yield Cause(
            "The centre of rotation or the roll is wrong",
            *self._undone(*_centred(problem, geometry)),
            "Measure them, and state axis_offset and roll in a scan.toml.",
            off_axis,
        )
        yield Cause(
            "The rotation direction is reversed",
            *self._undone(problem, backward),
            "State the other rotation in a scan.toml.",
            frozenset(["sense"]),
        )
        yield Cause(
            "Both the rotation direction and the centre of rotation or the roll are wrong",
            *self._undone(*_centred(problem, backward)),
            "State the other rotation, axis_offset and roll in a scan.toml.",
            off_axis | {"sense"},
            _FEW_NUMBERS,
        )
        mirrored = mirrored_height(geometry)
        if np.abs(mirrored.vectors - geometry.vectors).max() > geometry.pitch.max():
            yield Cause(
                "The central plane lands on the other side of the detector's middle",
                *self._undone(problem, mirrored),
                "Change the sign of level_offset in a scan.toml.",
                frozenset(["height"]),
            )

    def _of_the_angles(self) -> Iterator[Cause]:
        stated = self._given.geometry
        if found := better_span(self._problem, stated):
            (span, error), angles = found, np.unwrap(angles_of(stated))
            stretched = self._scan.placed(turned(stated, (angles - angles.mean()) * error / span))
            cure = (
                f"The angles span {np.degrees(span):.4g} degrees from the first view to the last, but about "
                f"{np.degrees(abs(span + error)):.0f} fit. Correct their step or unit, or restore missing images."
            )
            yield Cause("The angles are wrong", *self._calibrated(stretched), cure)

    def _of_the_description(self) -> Iterator[Cause]:
        scan, stated = self._scan, self._given.geometry
        way = "vertical" if lies_on_its_side(stated) else "horizontal"
        undone = self._calibrated(scan.placed(stated.rolled(90)), either_way=True)
        yield Cause(f"The axis is {way} in the images", *undone, f'State axis = "{way}" in a scan.toml.')

        order = _smoothest_order(_thumbnails(scan))
        is_in_order = np.isin(np.abs(np.diff(order)), (1, len(order) - 1)).all()
        undone = (scan, 1.0) if is_in_order else self._calibrated(scan[order].placed(stated), either_way=True)
        cure = "Make the numbers in the images' names follow the angles."
        yield Cause("The images are out of order", *undone, cure, handicap=_FEW_NUMBERS)

        scaled = {each: self._calibrated(scan.placed(_with_pixels_scaled(stated, each))) for each in _PIXEL_FACTORS}
        factor = min(scaled, key=lambda each: scaled[each][1])
        cure = f"Pixels {factor:g} times as large fit better. Check their size, any binning, and the distances."
        yield Cause("The pixel size or the detector's distance is wrong", *scaled[factor], cure, handicap=_FEW_NUMBERS)

    def _calibrated(self, scan: Scan, either_way: bool = False) -> tuple[Scan, float]:
        """On grids of its own, and as the next run's calibration would leave it."""
        problem, geometry = self._problem.with_scan(scan), scan.geometry
        try:
            if "offset" in self._given.unknowns:
                problem, geometry = _centred(problem, geometry)
            others = [reversed_in_place(geometry)] if either_way or "sense" in self._given.unknowns else []
            return min((self._undone(problem, each) for each in [geometry, *others]), key=lambda undone: undone[1])
        except InputError:  # the views would share no field
            return scan, np.inf

    def _undone(self, problem: Problem, geometry: Geometry) -> tuple[Scan, float]:
        return problem.scan.placed(geometry), _misfit(problem, geometry) / self._present


def _misfit(problem: Problem, geometry: Geometry) -> float:
    """Over that of an empty volume, so that it compares between grids."""
    level = problem.coarse(_SIZE)
    empty = level.data.value(torch.zeros(level.grid.shape, device=level.device))
    return RoughFit(level).cost(geometry) / empty if empty else 1.0


def _centred(problem: Problem, geometry: Geometry) -> tuple[Problem, Geometry]:
    move = axis_move(geometry, offset=True, roll=True)
    if (start := starting_amounts(problem.scan.placed(geometry), move)).any():
        problem = problem.with_scan(problem.scan.placed(move.apply(geometry, start[move.groups])))
    return problem, _searched(problem, geometry, move, start)


def _searched(problem: Problem, geometry: Geometry, move: Move, start: Floats | None = None) -> Geometry:
    amounts = np.zeros((move.groups.max() + 1, move.parameters)) if start is None else start
    for size, rounds in _ROUNDS.items():
        amounts = search(RoughFit(problem.coarse(size)), geometry, move, amounts, range(rounds))
    return move.apply(geometry, amounts[move.groups])


def _with_pixels_scaled(geometry: Geometry, factor: float) -> Geometry:
    return type(geometry)(geometry.vectors * np.array([1, 1, factor, factor])[:, None], geometry.detector_shape)


def _thumbnails(scan: Scan) -> np.ndarray:
    """[view, pixel]"""
    rows, columns = (max(side // _THUMBNAIL, 1) for side in scan.geometry.detector_shape)
    return filled(scan.binned((rows, columns))).reshape(len(scan), -1)


def _smoothest_order(images: np.ndarray) -> np.ndarray:
    """A short path through the views, by reversing any stretch that shortens it (2-opt)."""
    # One more stop, at no distance from any other, leaves the path's ends free.
    apart = np.pad(cdist(images, images), (0, 1))
    path, shortened = [len(images), *range(len(images)), len(images)], True
    while shortened:
        shortened = False
        for first, last in combinations(range(1, len(path) - 1), 2):
            before, start, end, after = path[first - 1], path[first], path[last], path[last + 1]
            if apart[before, end] + apart[start, after] < (1 - 1e-9) * (apart[before, start] + apart[end, after]):
                path[first : last + 1], shortened = path[first : last + 1][::-1], True
    return np.array(path[1:-1])
