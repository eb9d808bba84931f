"""Calibrate what a scan leaves open: the axis, then the scanner's physics, and last each view's own place."""

from collections.abc import Callable
from dataclasses import dataclass, field

from diffnaf.calibration.alignment import PARTS, Alignment, aligned
from diffnaf.calibration.axis import calibrated_axis
from diffnaf.calibration.restoration import restored
from diffnaf.calibration.rough_fit import FEWEST_VIEWS
from diffnaf.core.geometry import Geometry
from diffnaf.inverse.physics import Physics
from diffnaf.inverse.problem import Problem
from diffnaf.runtime.settings import Settings


@dataclass(frozen=True)
class Calibration:
    """`problem` has no unknowns or corrections left, and a note on each. `notes` are those on its geometry.

    `doubts` are moves that no scanner's hardware would need, and `moved_views` tells whether views moved one by one.
    `axis` gives other views of the same turntable the axis that was found.
    """

    problem: Problem
    physics: Physics = field(default_factory=Physics)
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    moved_views: bool = False
    axis: Callable[[Geometry], Geometry] = Alignment.again


def calibrated(problem: Problem, settings: Settings) -> Calibration:
    """The geometry and the views change only where the views clearly ask."""

    def placed(geometry: Geometry, *notes: str) -> Problem:
        return problem.with_scan(problem.scan.placed(geometry).noting(*notes))

    scan = problem.scan
    unknowns, axis = scan.unknowns if scan.line_integrals.any() else frozenset(), Alignment(scan.geometry)
    if unknowns and len(scan) < FEWEST_VIEWS:
        unknowns, axis = frozenset(), Alignment(scan.geometry, (f"Not calibrated: that needs {FEWEST_VIEWS} views.",))
    if unknowns - PARTS:
        axis = calibrated_axis(problem, unknowns, settings)
    problem = placed(axis.geometry, *axis.notes, *axis.doubts)
    problem, physics = restored(problem, settings, "sources" in unknowns)
    parts = aligned(problem, axis.geometry, unknowns & PARTS, settings)
    return Calibration(
        placed(parts.geometry, *parts.notes, *parts.doubts),
        physics,
        axis.notes + axis.doubts + parts.notes + parts.doubts,
        axis.doubts + parts.doubts,
        parts.geometry is not axis.geometry,
        axis.again,
    )
