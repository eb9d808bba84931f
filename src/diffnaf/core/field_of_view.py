"""Which grid to reconstruct on, and how far beyond it the object reaches."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter
from scipy.spatial.distance import cdist

from diffnaf.core.arrays import every_nth, in_shadow
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry, fit_orbit
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan

_LARGEST_DEFAULT_SIZE = 128
_SMALLEST_DEFAULT_SIZE = 64
_VOXELS_PER_VIEW = 8
_MOST_VIEWS_SAMPLED = 48
_SAMPLES_ACROSS = 33
_PAIRS_PER_BATCH = 2**15  # of a view and a point, to stay in the cache
_NORMALS_TRIED = 10_000
_SEEN_BY = 0.9  # of the views that see the best seen point
_QUARTER_TURN, HALF_TURN = 0.18, 0.47  # the spreads of their directions, or a little less
_BEYOND_THE_EDGE = 1.2
_DEEPEST_CENTRE = 1.1  # of the way to the detector; a virtual one may stand at the centre


def choose_grid(
    geometry: Geometry,
    declared: Grid | None = None,
    size: int | None = None,
    voxel: float | None = None,
    centre: ArrayLike | None = None,
    extent: ArrayLike | None = None,
    default: Grid | None = None,
) -> Grid:
    """The declared grid, or else the `default` box or the field of view, with `size` voxels along the longest side.

    `voxel` is their side. `centre` and `extent` take the place of that box's own. All three are in mm.
    """
    if size is not None and size < 1:
        raise InputError(f"`size` must be 1 or more, not {size}.")
    for name, lengths in ("voxel", voxel), ("extent", extent):
        if lengths is not None and not (np.isfinite(lengths) & np.greater(lengths, 0)).all():
            raise InputError(f"`{name}` must be a length above 0 mm, not {lengths}.")
    if not (size is None or voxel is None or extent is None):
        raise InputError("Any two of `size`, `voxel` and `extent` fix the third. Leave one out.")
    whole = declared or default or field_of_view(geometry)
    box = Grid(whole.shape, whole.voxel, whole.centre if centre is None else centre)
    if extent is not None:
        box = Grid(1, extent, box.centre).with_voxel(min(box.voxel)) if declared else Grid(1, extent, box.centre)
    is_fitted = declared is None and default is not None and not is_plain_circle(geometry)
    # A box that was fitted to the object has no slack to round away.
    cut = box.covered_by if is_fitted and extent is None else box.with_voxel
    if size is not None:
        sized = cut(box.extent.max() / size)
        return Grid(sized.shape, voxel or sized.voxel, sized.centre)
    if voxel is not None:
        return cut(voxel)
    if declared is not None:
        return box
    supported = np.clip(_VOXELS_PER_VIEW * len(geometry), _SMALLEST_DEFAULT_SIZE, _LARGEST_DEFAULT_SIZE)
    side = _typical_side if is_fitted else _longest_side
    # A region gets a closer look than the whole, but few views support no more than that.
    length = max(side(box.extent), side(whole.extent) / 2)
    return cut(max(length / supported, geometry.pitch_at(box.centre).min()))


def _longest_side(extent: Floats) -> float:
    return float(extent.max())


def _typical_side(extent: Floats) -> float:
    """By its longest side, a helix would have few voxels across."""
    return max(np.median(extent), np.cbrt(extent.prod()))


def is_plain_circle(geometry: Geometry, spread: float = _QUARTER_TURN) -> bool:
    """Whether the sources lie on one circle, and see the middle of the field with over this spread."""
    if fit_orbit(geometry) is None:
        return False
    rays = geometry.source - _meeting_point(geometry)[0]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return bool(spread_of(rays.T @ rays / len(rays)) > spread)


def spread_of(moments: Floats) -> Floats:
    """Of directions, from the [..., 3, 3] mean of their outer products: 0 for one, and 0.5 for half a turn or more."""
    return np.linalg.eigvalsh(moments)[..., 1]


def field_of_view(geometry: Geometry) -> Grid:
    """The box around the points that nearly all views see, as a grid of one voxel."""
    sampled = geometry.vectors[every_nth(len(geometry), _MOST_VIEWS_SAMPLED)]
    return _field_of_view(sampled.tobytes(), geometry.detector_shape)


@lru_cache(maxsize=16)  # one reconstruction asks for the same one many times
def _field_of_view(vectors: bytes, detector_shape: tuple[int, int]) -> Grid:
    geometry = Geometry(np.frombuffer(vectors).reshape(-1, 12), detector_shape)
    box, centre = search_box(geometry)
    for margin in (2, 1, 1):  # each pass samples more finely, about what the last one found
        points = box.points()
        counts = _sees(geometry, points, centre).sum(0)
        if counts.max() < min(2, len(geometry)):
            raise InputError("No two views see the same point. Check the scan's vectors, and that they share one unit.")
        box = box.around(points[counts >= _SEEN_BY * counts.max()], margin)
    return box.with_shape((1, 1, 1))


def search_box(geometry: Geometry) -> tuple[Grid, Floats]:
    """Coarse cells about all that several views may see, and the point at which the views look."""
    centre, nearest = _meeting_point(geometry)
    if (geometry.locate([centre])[2] <= 0).mean() > 0.5:
        raise InputError("The views look away from one another. Give each view's source before its detector centre.")
    width = np.max(geometry.pitch_at(centre) * geometry.detector_shape)
    return Grid(_SAMPLES_ACROSS, (2 * width + np.ptp(nearest, axis=0)) / _SAMPLES_ACROSS, centre), centre


def deepest_seen(geometry: Geometry, centre: Floats) -> np.ndarray:
    """[view, 1]: the depth at which each ray ends. A virtual detector stands inside the object."""
    return np.where(geometry.locate([centre])[2] < 0.95, 1, 2)


def view_shares(geometry: Geometry, grid: Grid) -> np.ndarray:
    """[x, y, z]: the share of the views that see each voxel."""
    geometry, points = (
        geometry[every_nth(len(geometry), _MOST_VIEWS_SAMPLED)],
        grid.points().reshape(grid.shape[0], -1, 3),
    )
    counts = np.stack([_sees(geometry, layer, np.array(grid.centre)).sum(0) for layer in points])
    return counts.reshape(grid.shape) / len(geometry)


def worst_tilt(geometry: Geometry, grid: Grid) -> float:
    """The most degrees by which a surface at the grid's centre can be tilted from every ray."""
    rays, normals = geometry.source - grid.centre, np.random.default_rng(0).normal(size=(_NORMALS_TRIED, 3))
    sines = 1 - cdist(normals, rays, "cosine")
    return float(np.degrees(np.arcsin(np.abs(sines).min(1).max())))


def check_placement(geometry: Geometry, grid: Grid) -> None:
    """Refuse a grid that no real scanner with this geometry could have imaged."""
    geometry, centre = geometry[every_nth(len(geometry), _MOST_VIEWS_SAMPLED)], np.array(grid.centre)
    if np.median(geometry.locate([centre])[2]) > _DEEPEST_CENTRE:
        fault = "The detector stands between the source and"
    elif (np.abs(geometry.source - centre) < grid.extent / 4).all(1).any():
        fault = "A source stands in the middle of"
    elif not _sees(geometry, grid.with_shape((_SAMPLES_ACROSS,) * 3).points(), centre).any():
        fault = "No view sees"
    else:
        return
    raise InputError(f"{fault} the volume ({grid}). Check the scan's distances, and that they share one unit.")


def margin_for_object(scan: Scan, grid: Grid) -> Floats:
    """The voxels to add at both ends of each axis, so that a fit has somewhere to put what lies outside the grid.

    The evidence is attenuation on rays that miss the grid, or on the detector's edge.
    """
    scan = scan[every_nth(len(scan), _MOST_VIEWS_SAMPLED)]
    rows, columns = np.ix_(*(np.linspace(0, n - 1, _SAMPLES_ACROSS).astype(int) for n in scan.geometry.detector_shape))
    values = uniform_filter(scan.line_integrals, (1, 3, 3))[:, rows, columns]

    rays, half = scan.geometry.rays(rows, columns), grid.extent / 2
    source = (scan.geometry.source - grid.centre)[:, None, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.stack([(side * half - source) / rays for side in (-1.1, 1.1)])  # grazing rays do not count
    outside = crossings.min(0).max(-1) > crossings.max(0).min(-1)
    outside[:, [0, -1]] = outside[:, :, [0, -1]] = True
    nearest = np.abs(_nearest_to_origin(source, rays) / half)[outside & in_shadow(values)]

    reach = np.ones(3)
    for axis in range(3):
        offsets = nearest[nearest.argmax(1) == axis, axis]
        if len(offsets) > len(scan):  # more than noise or a stray pixel would give
            reach[axis] = max(_BEYOND_THE_EDGE * np.percentile(offsets, 99), 1)
    return np.ceil((reach - 1) * grid.shape / 2)


def _meeting_point(geometry: Geometry) -> tuple[Floats, Floats]:
    """The point nearest to all central rays, and each ray's point nearest to it."""
    rays, directions = geometry.centre - geometry.source, geometry.direction
    middles = geometry.centre if geometry.beam == "parallel" else geometry.source + rays / 2
    # The faint pull towards the rays' midpoints settles the case of parallel rays.
    across = (1 + 1e-6) * np.eye(3) - directions[:, :, None] * directions[:, None]
    centre = np.linalg.solve(across.sum(0), np.einsum("vij,vj->i", across, middles))
    return centre, centre + _nearest_to_origin(geometry.source - centre, rays)


def _nearest_to_origin(starts: Floats, rays: Floats) -> Floats:
    return starts - rays * ((starts * rays).sum(-1) / (rays * rays).sum(-1))[..., None]


def _sees(geometry: Geometry, points: Floats, centre: Floats) -> np.ndarray:
    """[views, points]"""
    height, width = geometry.detector_shape
    middle = np.full((len(geometry), 1), (width - 1) / 2)
    if (orbit := fit_orbit(geometry)) is not None:
        middle = geometry.locate([orbit.centre])[1]  # what an offset detector misses, the opposite view sees
    deepest, reach = deepest_seen(geometry, centre), width / 2 + np.abs(middle - (width - 1) / 2)

    def sees(some: Floats) -> np.ndarray:
        rows, columns, depth = geometry.locate(some)
        across, down = np.abs(columns - middle) < reach, np.abs(rows - (height - 1) / 2) < height / 2
        return across & down & (depth > 0) & (depth < deepest)

    return np.hstack([*map(sees, np.array_split(points, len(points) * len(geometry) // _PAIRS_PER_BATCH + 1))])
