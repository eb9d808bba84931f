"""One calibration for all the frames of a series."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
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
    """The axis and the physics come from the middle frame, since an object that passes through is in sight there.

    Each set of sources is aligned in the middle one of the frames in which it fires. Wobble is each frame's own.
    """

    def __init__(
        self,
        geometries: Sequence[Geometry],
        read: Callable[[int], Problem],
        beam_hardening: float | str | None,
        settings: Settings,
    ) -> None:
        self._read, self._settings, self.middle = read, settings, len(geometries) // 2
        self.given = (problem := read(self.middle)).scan
        self._main = calibrated(problem, settings)
        found = self._main.problem
        self.fault = misstated_angles(found, self.given.geometry)
        self._strength = None if beam_hardening is None else hardening_strength(found, beam_hardening)
        # Corrections leave the scale open, and it must not change from frame to frame.
        sums = [scan.line_integrals.sum(dtype=float) for scan in (found.scan, self._main.physics.undone(self.given))]
        self._gain = float(sums[0] / sums[1]) if sums[1] else 1.0

        groups = defaultdict[bytes, list[int]](list)
        for number, geometry in enumerate(geometries):
            rays = geometry.shifted(-geometry.source).vectors  # which a belt does not change
            groups[(np.round(rays / geometry.pitch.min(), 2) + 0.0).tobytes()].append(number)
        self._references = {
            number: number if "wobble" in self.given.unknowns else min(group, key=lambda n: abs(n - self.middle))
            for group in groups.values()
            for number in group
        }
        self._parts = cache(self._parts_in)

    def applied(self, number: int) -> Calibration:
        problem, parts = self._without_parts(number), self._parts(self._references[number])
        scan = Physics(scales=parts.scales).undone(problem.scan).needing(()).noting(*parts.notes)
        geometry = scan.geometry
        problem = problem.with_scan(
            scan.placed(type(geometry)(geometry.vectors + parts.moves, geometry.detector_shape))
        )
        if self._strength is not None:
            problem = with_hardening_corrected(problem, self._strength)
        return Calibration(problem, replace(self._main.physics, scales=parts.scales), parts.notes, parts.doubts)

    def _without_parts(self, number: int) -> Problem:
        problem = self._read(number)
        scan = replace(self._main.physics, scales=()).undone(problem.scan)
        scan = replace(scan, line_integrals=self._gain * scan.line_integrals)
        return problem.with_scan(scan.placed(self._main.axis(scan.geometry)))

    def _parts_in(self, number: int) -> _Parts:
        found, stated, notes = self._main, self._main.axis(self.given.geometry), self._notes_of(self._main, self.given)
        if number != self.middle:
            problem = self._without_parts(number)
            scan = _leaving_only_parts(problem.scan, self.given)
            found, stated = calibrated(problem.with_scan(scan), self._settings), scan.geometry
            notes += self._notes_of(found, scan)
        return _Parts(found.problem.scan.geometry.vectors - stated.vectors, found.physics.scales, notes, found.doubts)

    @staticmethod
    def _notes_of(calibration: Calibration, given: Scan) -> tuple[str, ...]:
        return calibration.problem.scan.notes[len(given.notes) :]


def _leaving_only_parts(scan: Scan, given: Scan) -> Scan:
    """With no hardening left, all that is sought of it is each source's own spectrum."""
    known = replace(scan.known, hardening=(0.0, 0.0))
    return scan.leaving_open(given.unknowns & PARTS).needing(given.corrections & {"hardening"}).knowing(known)
