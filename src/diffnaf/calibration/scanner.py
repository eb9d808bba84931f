"""Calibrate a scanner by one scan, so that it serves others."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from diffnaf.calibration.alignment import aligned
from diffnaf.calibration.angles import misstated_angles
from diffnaf.calibration.mismatch import CAUSES, SUSPECT, unexplained_share
from diffnaf.calibration.moves import angles_of
from diffnaf.calibration.rough_fit import FEWEST_VIEWS
from diffnaf.calibration.steps import calibrated
from diffnaf.core.errors import GeometryError, InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.io.rig import Rig
from diffnaf.runtime.settings import Settings

if TYPE_CHECKING:
    from diffnaf.io.scan_keys import Calibrated

_UP = np.array([0.01, 0.1, 1])  # z, or else y, or else x
_DIGITS = 7  # of a degree


@dataclass(frozen=True)
class ScannerFit:
    """`geometry` is the scan's own, and `steady` lacks the wobble of a turntable that `wobbles`.

    Both are in the frame of the beads, if there are any. `hardware` is `steady` in the stated frame.
    """

    geometry: Geometry
    steady: Geometry
    hardware: Geometry
    wobbles: bool
    notes: tuple[str, ...]


def is_turntable(geometry: Geometry, unknowns: Collection[Unknown]) -> bool:
    """A ring of fixed sources has the same views, and leaves its sources open."""
    return "sources" not in unknowns and Rig.turning(geometry) is not None


def usual_unknowns(turns: bool) -> frozenset[Unknown]:
    return frozenset(["offset", "roll", "wobble"] if turns else ["sources"])


def calibrated_on_views(problem: Problem, turns: bool, settings: Settings) -> ScannerFit:
    """Raises `GeometryError` unless the result explains them."""
    scan = problem.scan
    if len(scan) < FEWEST_VIEWS or not scan.line_integrals.any():
        raise InputError(f"Without `beads`, calibration needs {FEWEST_VIEWS} views of an object.")
    unknowns = scan.unknowns or usual_unknowns(turns)
    calibration = calibrated(problem.with_scan(scan.leaving_open(unknowns - {"wobble"})), settings)
    share, steady = unexplained_share(problem := calibration.problem), problem.scan.geometry
    finding = f"The geometry leaves {100 * share:.1f} % of the views' coarse features unexplained, beyond their noise."
    if (fault := misstated_angles(problem, scan.geometry)) or share > SUSPECT:
        raise GeometryError(fault or f"{finding} Likely causes: {CAUSES}.")
    own = aligned(problem, steady, unknowns & {"wobble"}, settings)
    notes = (*calibration.notes, *own.notes, *own.doubts, finding)
    return ScannerFit(own.geometry, steady, steady, own.geometry is not steady, notes)


def calibrated_scanner(
    stated: Geometry, views: np.ndarray, found: Geometry, turns: bool, rotation: str | None
) -> "Calibrated":
    """`found` has these `views` of `stated`. `rotation` is what its angles were stated for; by default they grow."""
    from diffnaf.io.scan_keys import Calibrated

    if not turns:
        used = Rig(stated.vectors[views])
        if not (taken := used.takes(stated)).all():
            raise InputError(f"View {taken.argmin() + 1} is spoiled, so its source cannot be placed. Take it again.")
        return Calibrated.of(Rig(stated.vectors), Rig(found.vectors[used.places_of(stated)]), stated.detector_shape)
    nominal = _pointing(stated, _UP)
    assert nominal.axis is not None
    fitted = _pointing(found, nominal.axis[1] @ stated.unit_steps[0].T @ found.unit_steps[0])
    first = -np.degrees(angles_of(stated)[0])
    degrees = nominal.places_of(stated)
    # Calibration may have reversed the rotation, which changes the sign of each angle.
    misses = {sign: np.sin(np.radians(fitted.places_of(found) - sign * degrees[views]) / 2) for sign in (1, -1)}
    reversal = min(misses, key=lambda sign: np.linalg.norm(misses[sign]))
    sign = -1 if (rotation == "clockwise" if rotation else degrees[-1] < 0) else 1
    return Calibrated.of(
        Rig(nominal.at(np.array([-first])), nominal.axis),
        Rig(fitted.at(np.array([-reversal * first])), fitted.axis),
        stated.detector_shape,
        angles=(sign * (first + degrees)).round(_DIGITS),
        rotation="anticlockwise" if sign == reversal else "clockwise",
    )


def _pointing(geometry: Geometry, up: Floats) -> Rig:
    rig = Rig.turning(geometry)
    assert rig is not None
    assert rig.axis is not None
    return Rig(rig.vectors, rig.axis * [[1], [np.sign(rig.axis[1] @ up)]])
