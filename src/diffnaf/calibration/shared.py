"""One calibration for many scans, such as the frames of a series."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffnaf.calibration.alignment import PARTS
from diffnaf.calibration.angles import misstated_angles
from diffnaf.calibration.hardening import hardening_strength, with_hardening_corrected
from diffnaf.calibration.steps import Calibration, calibrated
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Scan
from diffnaf.inverse.physics import Physics
from diffnaf.inverse.problem import Problem
from diffnaf.runtime.settings import Settings


class _Parts(NamedTuple):
    """What was found of one set of sources and panels. `moves` add to their vectors."""

    moves: Floats
    scales: tuple[float, ...]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]


class SharedCalibration:
    """The axis and the physics of one scan, for others from the same scanner.

    Each set of sources is aligned once, when it first fires. Wobble is each scan's own.
    """

    def __init__(
        self, problem: Problem, beam_hardening: float | str | None, settings: Settings, main: Calibration | None = None
    ) -> None:
        """`main` is the problem's calibration, if that is at hand."""
        self.given, self._settings, self._main = problem.scan, settings, main or calibrated(problem, settings)
        found = self._main.problem
        self._strength = None if beam_hardening is None else hardening_strength(found, beam_hardening)
        # Corrections leave the scale open, and it must not change from frame to frame.
        sums = [scan.line_integrals.sum(dtype=float) for scan in (found.scan, self._main.physics.undone(self.given))]
        self._gain = float(sums[0] / sums[1]) if sums[1] else 1.0
        self._notes = self._notes_of(self._main, self.given)
        self._parts = {pattern_of(self.given.geometry): _parts_of(self._main, self._main.axis(self.given.geometry), ())}

    @cached_property
    def fault(self) -> str | None:
        return misstated_angles(self._main.problem, self.given.geometry)

    def applied(self, problem: Problem, reference: Callable[[], Problem] | None = None) -> Calibration:
        """`reference` gives a scan by the same sources that shows them better."""
        pattern, problem = pattern_of(problem.scan.geometry), self._without_parts(problem)
        if "wobble" in self.given.unknowns:
            parts = self._parts_in(problem)
        elif pattern in self._parts:
            parts = self._parts[pattern]
        else:
            parts = self._parts[pattern] = self._parts_in(self._without_parts(reference()) if reference else problem)
        notes, geometry = self._notes + parts.notes, problem.scan.geometry
        scan = Physics(scales=parts.scales).undone(problem.scan).needing(()).noting(*notes)
        problem = problem.with_scan(
            scan.placed(type(geometry)(geometry.vectors + parts.moves, geometry.detector_shape))
        )
        if self._strength is not None:
            problem = with_hardening_corrected(problem, self._strength)
        return Calibration(problem, replace(self._main.physics, scales=parts.scales), notes, parts.doubts)

    def _without_parts(self, problem: Problem) -> Problem:
        scan = replace(self._main.physics, scales=()).undone(problem.scan)
        scan = scan if self._gain == 1 else replace(scan, line_integrals=self._gain * scan.line_integrals)
        return problem.with_scan(scan.placed(self._main.axis(scan.geometry)))

    def _parts_in(self, problem: Problem) -> _Parts:
        scan = _leaving_only_parts(problem.scan, self.given)
        found = calibrated(problem.with_scan(scan), self._settings)
        return _parts_of(found, scan.geometry, self._notes_of(found, scan))

    @staticmethod
    def _notes_of(calibration: Calibration, given: Scan) -> tuple[str, ...]:
        return calibration.problem.scan.notes[len(given.notes) :]


def pattern_of(geometry: Geometry) -> bytes:
    """The same wherever the same sources fire at the same panels. A belt does not change it."""
    rays = geometry.shifted(-geometry.centre).vectors
    return (np.round(rays / geometry.pitch.min(), 2) + 0.0).tobytes() + repr(geometry.detector_shape).encode()


def _parts_of(found: Calibration, stated: Geometry, notes: tuple[str, ...]) -> _Parts:
    return _Parts(found.problem.scan.geometry.vectors - stated.vectors, found.physics.scales, notes, found.doubts)


def _leaving_only_parts(scan: Scan, given: Scan) -> Scan:
    """With no hardening left, all that is sought of it is each source's own spectrum."""
    known = replace(scan.known, hardening=(0.0, 0.0))
    return scan.leaving_open(given.unknowns & PARTS).needing(given.corrections & {"hardening"}).knowing(known)
