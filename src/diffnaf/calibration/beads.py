"""Calibrate from a scan of a ball phantom, whose beads' centres are known."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from diffnaf.calibration.bead_centres import located_centres
from diffnaf.calibration.bead_fit import BeadFit, shadows
from diffnaf.calibration.bead_matching import nearest_spots, phantom_pose, triangulated
from diffnaf.calibration.bead_spots import shadow_radius, spots_in
from diffnaf.calibration.moves import axis_move, reversed_rotation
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
_FURTHEST_AXIS = 0.25  # of the field of view
_LEAST_FOUND = 0.5  # of the shadows that should be in sight
_OUTLIER = 4.0  # median errors
_VAGUEST, _WORST_ERROR, _WORST_WOBBLE = 0.1, 0.1, 0.5  # in radii of a shadow
_DOUBTFUL_SCALE, _WRONG_SCALE = 0.01, 0.05
_CURE = "Check that the beads are this phantom's, in mm and not mirrored, and the scan's distances and angles."


@dataclass(frozen=True)
class BeadCalibration:
    """`geometry` is the scan's own, and `steady` lacks a turntable's wobble. Both are in the beads' frame.

    `hardware` is `steady` in the stated frame.
    """

    geometry: Geometry
    steady: Geometry
    hardware: Geometry
    notes: tuple[str, ...]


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


def calibrated_on_beads(scan: Scan, beads: Floats, is_turntable: bool) -> BeadCalibration:
    """Raises `GeometryError` unless the beads explain the views."""
    if len(scan) < _FEWEST_VIEWS:
        raise InputError(f"Finding the beads needs {_FEWEST_VIEWS} views, and the scan has {len(scan)}.")
    radius = shadow_radius(filled(scan), len(beads))
    side = min(max(int(radius / _RADIUS_IN_PIXELS), 1), *scan.geometry.detector_shape)
    binned = scan.binned((side, side))

    def unbinned(pixels: Floats) -> Floats:
        return side * pixels + (side - 1) / 2

    spots = [unbinned(spots_in(image, radius / side, len(beads))) for image in filled(binned)]
    fit = _matched(scan, spots, beads, is_turntable)
    mm = radius * fit.geometry().pitch_at(beads.mean(0)).mean()
    for _ in range(2):  # the second time, it is better known what overlaps
        found, deviations = located_centres(binned.placed(fit.geometry().binned((side, side))), beads, mm)
        found, in_sight = unbinned(found), np.isfinite(deviations)
        deviations[side * deviations > _VAGUEST * radius] = np.inf
        fit.fit(found, deviations)

    geometry, steady, hardware = fit.geometry(), fit.steady(), fit.hardware()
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
        *_doubts_on_scale(scan.geometry, hardware),
        f"The reprojection error is {error:.3f} pixels RMS.",
    ]
    if is_turntable:
        notes.append(f"The turntable's wobble, if left in, raises it to {steady_error:.3f}.")
    return BeadCalibration(geometry, steady, hardware, tuple(notes))


def _matched(scan: Scan, spots: list[Floats], beads: Floats, is_turntable: bool) -> BeadFit:
    """To about half a pixel. Where the rotation direction is open, the one that explains more spots is taken."""
    width = pdist(beads).max()
    reach = min(_REACH * width, np.median(KDTree(beads).query(beads, [2])[0]) / 2)
    starts = [scan.geometry, *[reversed_rotation(scan.geometry)] * (is_turntable and "sense" in scan.unknowns)]
    fits = {}
    for start in starts:
        tried = _offsets(start, reach) if is_turntable and "offset" in scan.unknowns else [start]
        clouds = {geometry: triangulated(geometry, spots, len(beads), reach) for geometry in tried}
        start = max(clouds, key=lambda geometry: clouds[geometry][1])
        if (pose := phantom_pose(beads, clouds[start][0], reach)) is None:
            continue
        fit = BeadFit(start, beads, pose, is_turntable)
        for _ in range(2):
            fit.fit(*nearest_spots(fit.geometry(), spots, beads, reach))
        fits[fit] = np.isfinite(nearest_spots(fit.steady(), spots, beads, reach / 3)[1]).sum()
    if max(fits.values(), default=0) <= _LEAST_FOUND * sum(min(len(each), len(beads)) for each in spots):
        raise GeometryError(
            f"The beads do not match the spots in the views. They span {width:.3g} mm, and the views cover about "
            f"{field_of_view(scan.geometry).extent.max():.3g} mm. {_CURE}"
        )
    return max(fits, key=fits.__getitem__)


def _offsets(geometry: Geometry, reach: float) -> list[Geometry]:
    """With the centre of rotation at each place where it may be."""
    move = axis_move(geometry, True, False)
    count = min(int(_FURTHEST_AXIS * field_of_view(geometry).extent.max() / reach * 2), 40)
    return [move.apply(geometry, np.array([[step * reach / 2, 0]])) for step in range(-count, count + 1)]


def _check_each_source(geometry: Geometry, kept: np.ndarray) -> None:
    counts = np.bincount(geometry.sources(), kept.sum(1))
    if counts.min() < _FEWEST_BEADS:
        raise GeometryError(
            f"Source {counts.argmin() + 1} shows only {counts.min():.0f} beads clearly, and needs {_FEWEST_BEADS}. "
            "Place the phantom so that every source sees its beads apart."
        )


def _absent(kept: np.ndarray, in_sight: np.ndarray) -> np.ndarray:
    return np.flatnonzero(kept.sum(0) <= _LEAST_FOUND / 2 * in_sight.sum(0))


def _doubts_on_scale(stated: Geometry, found: Geometry) -> Iterator[str]:
    """Larger beads further from the source cast the same shadows."""
    before, after = (np.linalg.norm(each.source - each.source.mean(0)) for each in (stated, found))
    finding = f"By the beads, the scanner is {after / before:.3f} times as large as stated."
    if abs(after / before - 1) > _WRONG_SCALE:
        raise GeometryError(f"{finding} {_CURE}")
    if abs(after / before - 1) > _DOUBTFUL_SCALE:
        yield f"{finding} Later volumes take the beads' scale, so make sure of it."
