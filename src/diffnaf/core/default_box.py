"""The box that a volume fills where none is declared. A box is a grid of one voxel."""

from collections.abc import Callable, Sequence

import numpy as np

from diffnaf.core.field_of_view import HALF_TURN, deepest_seen, field_of_view, is_plain_circle, search_box, spread_of
from diffnaf.core.geometry import Floats, Geometry, fit_orbit
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import upright
from diffnaf.core.scan import Scan, evenly_spread
from diffnaf.core.silhouettes import has_air_at_the_sides, may_hold_matter

MOST_VIEWS_JUDGED = 191  # a prime, so that they do not fall in step with the turns of a helix
_WELL_SEEN, _FEWEST_SEEING = 0.9, 0.25  # of the views that see the best seen point
_LEAST_SPREAD = 0.7  # of that at the well seen points; on a turn, it is about 140 degrees
_VIEWS_PER_BATCH = 16
_SLACK = 0.02  # of a box's longest side, at each face
_LEAST_GAP_TO_A_PANEL = 0.3  # from the centre of mass, over the RMS radius of the object's shadow


def default_box(scan: Scan) -> Grid:
    """A plain circle's field of view. For any other scan, the part of the object that the views determine."""
    if is_plain_circle(scan.geometry):
        return field_of_view(scan.geometry)
    return _object_box(scan) or field_of_view(scan.geometry)


def box_after_calibration(box: Grid, stated: Geometry, scan: Scan) -> Grid:
    """The same box while it holds the object, so that scans from one scanner share it."""
    if scan.geometry is stated or not may_outgrow_its_box(scan):
        return box
    own = default_box(scan)
    if _holds(box, own) or (is_plain_circle(scan.geometry) and _holds(box, _object_box(scan, own, margin=0) or box)):
        return box
    return own


def may_outgrow_its_box(scan: Scan) -> bool:
    """False if no axis that calibration might find could put any of the object outside the default box."""
    sampled = scan[evenly_spread(len(scan), min(len(scan), MOST_VIEWS_JUDGED))]
    return not is_plain_circle(scan.geometry, HALF_TURN) or not has_air_at_the_sides(upright(sampled))


def box_around(boxes: Sequence[Grid]) -> Grid:
    return boxes[0] if len(set(boxes)) == 1 else _around(np.concatenate([box.corners() for box in boxes]))


def _holds(outer: Grid, inner: Grid) -> bool:
    return bool(_inside(outer, _SLACK)(inner.corners()).all())


def _object_box(scan: Scan, within: Grid | None = None, margin: int = 2) -> Grid | None:
    """About what may be matter in a box, or else where the views determine it. None if they show only air."""
    scan = scan[evenly_spread(len(scan), min(len(scan), MOST_VIEWS_JUDGED))]
    cells, middle = search_box(scan.geometry)
    determined, cells = (
        (_inside(within), within.with_shape(cells.shape)) if within else _determined(scan, cells, middle)
    )
    for cells_spare in 2, margin:  # the second pass samples more finely
        points = cells.points()
        points = points[determined(points)]
        matter = points[may_hold_matter(scan, cells, points)]
        if not len(matter):
            return None
        limit, cells = cells.around(points, 1).corners(), cells.around(matter, cells_spare)
    return _around(cells.corners().clip(limit.min(0), limit.max(0)))


def _around(points: Floats) -> Grid:
    return Grid(1, np.ptp(points, axis=0), (points.min(0) + points.max(0)) / 2)


def _inside(box: Grid, slack: float = 0.0) -> Callable[[Floats], np.ndarray]:
    return lambda points: (np.abs(points - box.centre) <= box.extent / 2 + slack * box.extent.max()).all(1)


def _determined(scan: Scan, cells: Grid, middle: Floats) -> tuple[Callable[[Floats], np.ndarray], Grid]:
    """A test of whether points are seen from about as wide a range of directions as any, and cells about those."""
    deepest = np.ones((len(scan), 1)) if _lies_on_a_real_panel(scan) else deepest_seen(scan.geometry, middle)
    points = np.concatenate([cells.points(), field_of_view(scan.geometry).with_shape((9, 9, 9)).points()])
    counts, spreads = _coverage(scan.geometry, deepest, points)
    most = counts.max()
    # What is missing of a short arc cannot be spared.
    usual = np.inf if fit_orbit(scan.geometry) else np.median(spreads[counts >= _WELL_SEEN * most])

    def enough(counts: Floats, spreads: Floats) -> np.ndarray:
        return (counts >= _WELL_SEEN * most) | ((counts >= _FEWEST_SEEING * most) & (spreads >= _LEAST_SPREAD * usual))

    found = cells.around(points[enough(counts, spreads)], 2)
    return lambda points: enough(*_coverage(scan.geometry, deepest, points)), found


def _coverage(geometry: Geometry, deepest: Floats, points: Floats) -> tuple[Floats, Floats]:
    """How many views see each point, and the spread of their directions."""
    counts, moments = np.zeros(len(points)), np.zeros((len(points), 3, 3))
    for start in range(0, len(geometry), _VIEWS_PER_BATCH):
        views = slice(start, start + _VIEWS_PER_BATCH)
        rows, columns, depth = geometry[views].locate(points)
        seen = (geometry.on_detector(rows, columns) & (depth > 0) & (depth < deepest[views])).T
        some = seen.any(1)
        rays = points[some, None] - geometry.source[views]
        rays *= (seen[some] / np.sqrt(np.einsum("pvi,pvi->pv", rays, rays)).clip(min=1e-30))[..., None]
        counts += seen.sum(1)
        moments[some] += rays.mT @ rays
    return counts, spread_of(moments / counts.clip(min=1)[:, None, None])


def _lies_on_a_real_panel(scan: Scan) -> bool:
    """Whether all views share one panel, with the object clear of it. A virtual one would pass through the object."""
    geometry, masses = scan.geometry, scan.line_integrals.clip(min=0).astype(float)
    if geometry.panels().max() or not masses.any((1, 2)).all():
        return False
    places, radii = [], []
    for profile, pitch in zip((masses.sum(2), masses.sum(1)), geometry.pitch[0], strict=True):
        shares, pixels = profile / profile.sum(1, keepdims=True), np.arange(profile.shape[1])
        places.append(shares @ pixels)
        radii.append(pitch * np.sqrt((shares * (pixels - places[-1][:, None]) ** 2).sum(1)).mean())
    # A view's centroid lies on a ray through the centre of mass. As a source moves by s, it moves by -s gap / height.
    sources = geometry.source @ geometry.unit_steps[0].T
    sources, shadows = (each - each.mean(0) for each in (sources, np.stack(places, 1) * geometry.pitch[0]))
    gap_times_travel = -(sources * shadows).sum() * geometry.detector_distance.mean()
    return bool(gap_times_travel > _LEAST_GAP_TO_A_PANEL * np.hypot(*radii) * np.square(sources).sum())
