"""Calibrate from a scan of a ball phantom, whose beads' centres are known."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from diffnaf.calibration.bead_centres import located_centres
from diffnaf.calibration.bead_fit import BeadFit, shadows
from diffnaf.calibration.bead_matching import nearest_spots, phantom_pose, triangulated
from diffnaf.calibration.bead_spots import shadow_radius, spots_in
from diffnaf.calibration.moves import axis_move, reversed_rotation
from diffnaf.calibration.scanner import ScannerFit
from diffnaf.core.arrays import as_array
from diffnaf.core.errors import GeometryError, InputError
from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Scan
from diffnaf.inverse.truncation import filled

_FEWEST_BEADS, _MOST_BEADS, _FEWEST_VIEWS = 6, 500, 3
_FLATTEST = 0.05  # the phantom's least spread, over its largest
_RADIUS_IN_PIXELS = 4  # larger shadows are binned
_REACH = 0.05  # of the phantom's width: how far the stated geometry may put a ray from its bead
_FURTHEST_AXIS = (0.4, 0.06)  # how far its offset and its roll may move a shadow, over the field of view
_MOST_STEPS = 40
_LEAST_FOUND = 0.5  # of the shadows that should be in sight
_OUTLIER = 4.0  # median errors
_VAGUEST, _WORST_ERROR, _WORST_WOBBLE = 0.1, 0.1, 0.5  # in radii of a shadow
_LEAST_WOBBLE = 0.03  # pixels
_DOUBTFUL_SCALE, _WRONG_SCALE = 0.01, 0.05
_CURE = "Check that the beads are this phantom's, in mm and not mirrored, and the scan's geometry."


def checked_beads(centres: ArrayLike) -> Floats:
    beads = as_array(centres, float)
    if beads.shape[1:] != (3,) or not np.isfinite(beads).all():
        raise InputError("Give the beads as rows of three finite numbers: x, y and z in mm.")
    if not _FEWEST_BEADS <= len(beads) <= _MOST_BEADS:
        raise InputError(f"There are {len(beads)} beads. Calibration needs from {_FEWEST_BEADS} to {_MOST_BEADS}.")
    if same := KDTree(beads).query_pairs(0):
        raise InputError("Beads {} and {} have the same centre. Remove one.".format(*np.add(min(same), 1)))
    spreads = np.linalg.svd(beads - beads.mean(0), compute_uv=False)
    if spreads[2] < _FLATTEST * spreads[0]:
        raise InputError("The beads lie in one plane, which leaves the distances open. Use a phantom with depth.")
    return beads


def calibrated_on_beads(scan: Scan, beads: Floats, is_turntable: bool) -> ScannerFit:
    """Raises `GeometryError` unless the beads explain the views."""
    if scan.geometry.beam == "parallel":
        raise InputError("`beads` place a cone beam's sources. Calibrate a parallel beam without them.")
    if len(scan) < _FEWEST_VIEWS:
        raise InputError(f"Finding the beads needs {_FEWEST_VIEWS} views, and the scan has {len(scan)}.")
    radius = shadow_radius(filled(scan), len(beads))
    side = min(max(int(radius / _RADIUS_IN_PIXELS), 1), *scan.geometry.detector_shape)
    binned = scan.binned((side, side))

    def unbinned(pixels: Floats) -> Floats:
        return side * pixels + (side - 1) / 2

    spots = [unbinned(spots_in(image, radius / side, len(beads))) for image in filled(binned)]
    fit, is_reversed = _matched(scan, spots, beads, is_turntable)
    mm = radius * fit.geometry().pitch_at(beads.mean(0)).mean()
    for _ in range(2):  # the second time, it is better known what overlaps
        found, deviations = located_centres(binned.placed(fit.geometry().binned((side, side))), beads, mm)
        found, in_sight = unbinned(found), np.isfinite(deviations)
        deviations[side * deviations > _VAGUEST * radius] = np.inf
        fit.fit(found, deviations)

    geometry = fit.geometry()
    if is_turntable:
        fit.leave_out_wobble()
        fit.fit(found, deviations)
    steady, hardware = fit.geometry(), fit.hardware()
    errors, with_wobble = (np.linalg.norm(found - shadows(each, beads), axis=2) for each in (geometry, steady))
    kept = np.isfinite(deviations)
    kept &= errors <= _OUTLIER * np.median(errors[kept]) if kept.any() else False
    if kept.sum() <= _LEAST_FOUND * in_sight.sum():
        raise GeometryError(f"Only {kept.sum()} of the beads' {in_sight.sum()} shadows are in the views. {_CURE}")
    error, steady_error = (np.sqrt(np.mean(each[kept] ** 2)) for each in (errors, with_wobble))
    if error > _WORST_ERROR * radius or steady_error > _WORST_WOBBLE * radius:
        raise GeometryError(f"The beads miss their shadows by {max(error, steady_error):.2g} pixels. {_CURE}")
    if not is_turntable:
        _check_each_source(scan.geometry, kept)
    notes = [
        f"Located {kept.sum()} of the beads' {kept.size} shadows. The others overlap, are out of sight or are unclear.",
        *(f"Bead {bead + 1} was not found where it is said to be." for bead in _absent(kept, in_sight)),
        *["The beads reversed the rotation direction."] * is_reversed,
        *_doubts_on_scale(scan.geometry, hardware),
        f"The reprojection error is {error:.3f} pixels RMS.",
    ]
    if wobbles := bool(steady_error**2 > 2 * error**2 + _LEAST_WOBBLE**2):
        notes.append(f"The turntable's wobble, if left in, raises it to {steady_error:.3f}.")
    return ScannerFit(geometry, steady, hardware, wobbles, tuple(notes))


def _matched(scan: Scan, spots: list[Floats], beads: Floats, is_turntable: bool) -> tuple[BeadFit, bool]:
    """To about half a pixel. Where the rotation direction is open, it is reversed if that explains more spots."""
    width = pdist(beads).max()
    reach = min(_REACH * width, np.median(KDTree(beads).query(beads, [2])[0]) / 2)
    starts = [scan.geometry, *[reversed_rotation(scan.geometry)] * (is_turntable and "sense" in scan.unknowns)]
    fits = {}
    for is_reversed, start in enumerate(starts):
        start = _with_axis_near(start, spots, reach) if is_turntable else start
        if (pose := phantom_pose(beads, triangulated(start, spots, reach)[0], reach)) is None:
            continue
        fit = BeadFit(start, beads, pose, is_turntable)
        for _ in range(2):
            fit.fit(*nearest_spots(fit.geometry(), spots, beads, reach))
        fits[fit, bool(is_reversed)] = np.isfinite(nearest_spots(fit.geometry(), spots, beads, reach / 3)[1]).sum()
    if max(fits.values(), default=0) <= _LEAST_FOUND * sum(min(len(each), len(beads)) for each in spots):
        raise GeometryError(
            f"The beads do not match the spots in the views. They span {width:.3g} mm, and the views cover about "
            f"{field_of_view(scan.geometry).extent.max():.3g} mm. {_CURE}"
        )
    return max(fits, key=fits.__getitem__)


def _with_axis_near(geometry: Geometry, spots: list[Floats], reach: float) -> Geometry:
    """With the offset, and then the roll, at which the spots' rays meet best."""
    move, step = axis_move(geometry, True, True), reach * 0.7
    width = field_of_view(geometry).extent.max()
    for way, furthest in zip(np.eye(2), _FURTHEST_AXIS, strict=True):
        count = int(min(furthest * width / step, _MOST_STEPS))
        tried = [move.apply(geometry, step * steps * way[None]) for steps in sorted(range(-count, count + 1), key=abs)]
        geometry = max(tried, key=lambda each: triangulated(each, spots, reach)[1])
    return geometry


def _check_each_source(geometry: Geometry, kept: np.ndarray) -> None:
    counts = np.bincount(geometry.sources(), kept.sum(1))
    if counts.min() < _FEWEST_BEADS:
        raise GeometryError(
            f"Source {counts.argmin() + 1} shows only {counts.min():.0f} beads clearly, and needs {_FEWEST_BEADS}. "
            "Place the phantom so that every source sees its beads apart."
        )


def _absent(kept: np.ndarray, in_sight: np.ndarray) -> np.ndarray:
    return np.flatnonzero(kept.sum(0) < _LEAST_FOUND / 2 * in_sight.sum(0))


def _doubts_on_scale(stated: Geometry, found: Geometry) -> Iterator[str]:
    """Larger beads further from the source cast the same shadows."""
    before, after = (np.linalg.norm(each.source - each.source.mean(0)) for each in (stated, found))
    finding = f"By the beads, the sources lie {after / before:.3f} times as far apart as stated."
    if abs(after / before - 1) > _WRONG_SCALE:
        raise GeometryError(f"{finding} {_CURE}")
    if abs(after / before - 1) > _DOUBTFUL_SCALE:
        yield f"{finding} Later volumes take the beads' scale, so make sure of it."
