"""Where the sources and the detector's pixels lie, and the circle that the sources may lie on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffnaf.core.arrays import as_array
from diffnaf.core.errors import InputError

Floats = NDArray[np.float64]
Views = slice | list[int] | NDArray[np.intp]
BeamShape = Literal["cone", "parallel"]
_TOLERANCE = 0.01  # of the radius
_MOST_RISE = 0.1  # of the detector's diagonal, for a parallel beam that is no helix
# In the detector's diagonals. From the first, rays stray by a thousandth of a pixel at most, and double precision still
# places them as well. The second leaves room for a detector that is widened later.
_FAR, _PARALLEL_BEYOND = 1e7, 3e5


@dataclass(frozen=True, eq=False, init=False)
class Geometry:
    """Four vectors per view, in millimetres: source, detector centre, column step and row step.

    `vectors` is [views, 4, 3]; rows of 12 numbers in that order are accepted too. Pixel [row, column] lies at
    centre + (column - (columns - 1) / 2) column_step + (row - (rows - 1) / 2) row_step.

    With `beam="parallel"`, the rays' direction is given in place of the source. It is held as a source so far upstream
    that all code serves both beams, and whatever is done to the vectors keeps it parallel. `stated` gives it back.
    """

    vectors: Floats
    detector_shape: tuple[int, int]

    def __init__(self, vectors: ArrayLike, detector_shape: tuple[int, int], beam: BeamShape = "cone") -> None:
        table = as_array(vectors, float).copy()
        if table.shape[1:] not in ((12,), (4, 3)) or not len(table):
            raise InputError(f"A geometry needs 12 numbers for each view, not an array of shape {table.shape}.")
        rows, columns = detector_shape
        if min(rows, columns) < 1:
            raise InputError(f"A detector needs at least one row and one column, not {rows} x {columns}.")
        object.__setattr__(self, "vectors", table.reshape(-1, 4, 3))
        object.__setattr__(self, "detector_shape", (int(rows), int(columns)))
        if beam not in get_args(BeamShape):
            raise InputError(f"A beam is cone or parallel, not {beam!r:.30}.")
        if beam == "parallel":
            lengths = np.linalg.norm(self.source, axis=1, keepdims=True)
            if not lengths.all():
                raise InputError(f"Impossible geometry in view {lengths.argmin()}: its rays have no direction.")
            self.vectors[:, 0] = self.centre - self.source / lengths * _FAR * self.diagonal
        self._check()

    def _check(self) -> None:
        def require(holds: NDArray[np.bool_] | np.bool_, fault: str) -> None:
            if not holds.all():
                raise InputError(f"Impossible geometry in view {np.argmin(holds)}: {fault}. Correct its vectors.")

        require(np.isfinite(self.vectors).all((1, 2)), "a number is not finite")
        require(self.pixel_area > 1e-3 * self.pitch.prod(1), "the column and row steps are zero or parallel")
        require(
            self.detector_distance > 1e-3 * np.linalg.norm(self.centre - self.source, axis=1),
            "the source lies in the detector's plane",
        )

    @classmethod
    def circular(
        cls,
        angles: ArrayLike,
        *,
        source_to_axis: float,
        source_to_detector: float,
        pixel: float | tuple[float, float],
        detector_shape: tuple[int, int],
        offset: tuple[float, float] = (0.0, 0.0),
    ) -> Self:
        """Views about the z axis, at `angles` in radians.

        At angle 0 the source is on +x, columns grow along +y and rows along -z. `pixel` is one pitch or (between
        rows, between columns); `offset` moves the detector (the way rows grow, the way columns grow).
        """
        if min(source_to_axis, source_to_detector, np.min(pixel)) <= 0:
            raise InputError(
                f"Distances must be above 0 mm, not {source_to_axis} to the axis, {source_to_detector} to the "
                f"detector and {pixel} between pixels."
            )
        turn = as_array(angles, float)
        cos, sin, zero = np.cos(turn), np.sin(turn), np.zeros_like(turn)
        outward, across = np.stack([cos, sin, zero], -1), np.stack([-sin, cos, zero], -1)
        down = np.stack([zero, zero, zero - 1], -1)
        row_pitch, column_pitch = np.broadcast_to(pixel, 2)
        centre = (source_to_axis - source_to_detector) * outward + offset[0] * down + offset[1] * across
        vectors = np.stack([source_to_axis * outward, centre, column_pitch * across, row_pitch * down], 1)
        return cls(vectors, detector_shape)

    @classmethod
    def parallel(
        cls,
        angles: ArrayLike,
        *,
        pixel: float | tuple[float, float],
        detector_shape: tuple[int, int],
        offset: tuple[float, float] = (0.0, 0.0),
    ) -> Self:
        """`circular` with a parallel beam, which runs along -x at angle 0. The detector stands at the axis."""
        if np.min(pixel) <= 0:
            raise InputError(f"A pixel must be above 0 mm, not {pixel}.")
        far = float(_FAR * np.linalg.norm(np.multiply(pixel, detector_shape)))
        sizes: dict[str, Any] = {"pixel": pixel, "detector_shape": detector_shape}
        centred = cls.circular(angles, source_to_axis=far, source_to_detector=far, **sizes)
        return centred.shifted(np.asarray(offset) @ centred.unit_steps)

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, views: Views) -> Self:
        return type(self)(self.vectors[views], self.detector_shape)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of its projections: views, rows, columns."""
        return (len(self), *self.detector_shape)

    @property
    def source(self) -> Floats:
        return self.vectors[:, 0]

    @property
    def centre(self) -> Floats:
        return self.vectors[:, 1]

    @property
    def column_step(self) -> Floats:
        return self.vectors[:, 2]

    @property
    def row_step(self) -> Floats:
        return self.vectors[:, 3]

    @property
    def pitch(self) -> Floats:
        """[views, 2]: the distance between rows and between columns."""
        return np.linalg.norm(self.vectors[:, [3, 2]], axis=2)

    @property
    def unit_steps(self) -> Floats:
        """[views, 2, 3]: the directions in which the row and the column number grow."""
        return self.vectors[:, [3, 2]] / self.pitch[..., None]

    @property
    def pixel_area(self) -> Floats:
        return np.linalg.norm(np.cross(self.column_step, self.row_step), axis=1)

    @property
    def detector_distance(self) -> Floats:
        """From each source to its detector's plane."""
        return np.abs(np.linalg.det(self._ray_basis)) / self.pixel_area

    @property
    def diagonal(self) -> float:
        """Of the largest panel."""
        return float(np.linalg.norm(self.pitch * self.detector_shape, axis=1).max())

    @property
    def beam(self) -> BeamShape:
        distances = np.linalg.norm(self.centre - self.source, axis=1)
        return "parallel" if distances.min() > _PARALLEL_BEYOND * self.diagonal else "cone"

    @property
    def direction(self) -> Floats:
        """The unit vector along each view's ray to the detector's centre."""
        rays = self.centre - self.source
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def stated(self) -> Floats:
        """[views, 12]: the vectors that make this geometry, with its `beam`."""
        first = self.direction if self.beam == "parallel" else self.source
        return np.concatenate([first, self.vectors[:, 1:].reshape(-1, 9)], 1)

    def outline(self) -> tuple[Floats, Floats]:
        """For drawings: where the rays to each panel's four corners start, and where they end. Each is [views, 4, 3].

        The first corner is that of pixel [0, 0]. A parallel beam is drawn for a diagonal to either side of its panel.
        """
        reach = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * self.detector_shape / 2
        corners = self.centre[:, None] + reach @ self.vectors[:, [3, 2]]
        if self.beam == "cone":
            return self.source[:, None].repeat(4, 1), corners
        along = self.diagonal * self.direction[:, None]
        return corners - along, corners + along

    def axis_about(self, centre: ArrayLike) -> int:
        """Which of x, y and z the rays to this point run least along; the last, if they tie."""
        return 2 - int(np.argmin(np.square(self.source - np.asarray(centre)).sum(0)[::-1]))

    def panels(self) -> NDArray[np.intp]:
        """For each view, the number of its panel's place, in the order of first use."""
        return self._numbered(self.vectors[:, 1:])

    def sources(self) -> NDArray[np.intp]:
        """Likewise for the sources."""
        return self._numbered(self.source)

    def has_fixed_panels(self) -> bool:
        """Whether some panel sees several sources."""
        return bool(self.panels().max() < self._numbered(self.vectors).max())

    def last_repeats_first(self) -> bool:
        """To within a fifth of the usual step from view to view."""
        if len(self) < 4:
            return False
        apart = np.linalg.norm((self.vectors - np.roll(self.vectors, 1, 0)).reshape(-1, 12), axis=1)
        return bool(apart[0] < 0.2 * np.median(apart[1:]))

    def rays(self, rows: ArrayLike, columns: ArrayLike) -> Floats:
        """[views, ..., 3]: from the source to the pixel positions, which broadcast together."""
        pixels = np.stack(np.broadcast_arrays(rows, columns, 1.0), -1)
        return np.moveaxis(np.tensordot(pixels, self._ray_basis, (-1, 1)), -2, 0)

    def locate(self, points: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """The row, column and depth (0 at the source, 1 at the detector) of [n, 3] points, each [views, n]."""
        inverse, points = np.linalg.inv(self._ray_basis), np.asarray(points)
        scaled = inverse.mT @ points.mT
        scaled -= inverse.mT @ self.source[..., None]
        rows, columns, depth = scaled.swapaxes(0, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return rows / depth, columns / depth, depth

    def on_detector(self, rows: Floats, columns: Floats) -> NDArray[np.bool_]:
        height, width = self.detector_shape
        return (np.abs(rows - (height - 1) / 2) < height / 2) & (np.abs(columns - (width - 1) / 2) < width / 2)

    def pitch_at(self, point: ArrayLike) -> Floats:
        """The median distance between rows and between columns, where the rays pass a point."""
        return np.median(self.pitch * np.abs(self.locate(np.reshape(point, (1, 3)))[2]), axis=0)

    def resampled(self, detector_shape: tuple[int, int]) -> Self:
        """The same panels, cut into other pixels."""
        rows, columns = np.divide(self.detector_shape, detector_shape)
        return type(self)(self.vectors * np.array([1, 1, columns, rows])[:, None], detector_shape)

    def binned(self, factors: tuple[int, int]) -> Self:
        """Blocks of (rows, columns) pixels as one. A remainder at the far edges is dropped."""
        (rows, columns), left_over = np.divmod(self.detector_shape, factors)
        vectors = self.vectors * np.array([1, 1, factors[1], factors[0]])[:, None]
        vectors[:, 1] -= (left_over[0] * self.row_step + left_over[1] * self.column_step) / 2
        return type(self)(vectors, (rows, columns))

    def with_rows(self, rows: range) -> Self:
        """Some of the rows, which may go on beyond the panels."""
        height, width = self.detector_shape
        moved = self.with_panels_moved((rows.start + rows.stop - height) / 2 * self.row_step)
        return type(self)(moved.vectors, (len(rows), width))

    def shifted(self, by: ArrayLike) -> Self:
        """Sources and panels moved by one vector, or by one for each view."""
        shifts = np.asarray(by)[..., None, :] * np.array([1, 1, 0, 0])[:, None]
        return type(self)(self.vectors + shifts, self.detector_shape)

    def with_sources_moved(self, by: Floats) -> Self:
        return type(self)(self.vectors + by[:, None] * np.array([1, 0, 0, 0])[:, None], self.detector_shape)

    def with_panels_moved(self, by: Floats) -> Self:
        return self.shifted(by).with_sources_moved(-by)

    def rolled(self, degrees: ArrayLike) -> Self:
        """Each panel turned about its middle, so that what it shows leans anticlockwise; alike, or each its own way."""
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        turns = np.moveaxis(np.array([[cos, -sin], [sin, cos]]), (0, 1), (-2, -1))
        vectors = self.vectors.copy()
        vectors[:, [3, 2]] = turns @ self.unit_steps * self.pitch[..., None]
        return type(self)(vectors, self.detector_shape)

    def transposed(self) -> Self:
        """The same pixels, with rows and columns exchanged."""
        return type(self)(self.vectors[:, [0, 1, 3, 2]], self.detector_shape[::-1])

    def _numbered(self, places: Floats) -> NDArray[np.intp]:
        numbers: dict[bytes, int] = {}
        rounded = np.round(places / (0.01 * self.pitch.min())) + 0.0  # without -0
        return np.array([numbers.setdefault(place.tobytes(), len(numbers)) for place in rounded])

    @cached_property
    def _ray_basis(self) -> Floats:
        """[views, 3, 3]: (row, column, 1) times this is the ray to that pixel."""
        rows, columns = (np.array(self.detector_shape) - 1) / 2
        first = self.centre - self.source - rows * self.row_step - columns * self.column_step
        return np.stack([self.row_step, self.column_step, first], 1)


@dataclass(frozen=True)
class Orbit:
    """The circle that the sources lie on. Angles are in radians, anticlockwise about the axis."""

    centre: Floats
    axis: Floats
    angles: Floats


def fit_orbit(geometry: Geometry) -> Orbit | None:
    """The sources' circle, whatever its tilt; None if they lie on none."""
    if geometry.beam == "parallel":
        return _parallel_orbit(geometry)
    middle = geometry.source.mean(0)
    spread, frame = np.linalg.svd(geometry.source - middle, full_matrices=False)[1:]
    if len(geometry) < 3 or spread[1] <= 1e-4 * spread[0]:
        return None
    local = (geometry.source - middle) @ frame.T
    plane, height = local[:, :2], local[:, 2]
    offset = np.linalg.lstsq(2 * plane, (plane**2).sum(1) - (plane**2).sum(1).mean())[0]
    distance = np.linalg.norm(plane - offset, axis=1)
    radius = float(distance.mean())
    if np.hypot(distance - radius, height).max() > _TOLERANCE * radius:
        return None
    angles = np.arctan2(*(plane - offset).T[::-1])
    return Orbit(middle + offset @ frame[:2], np.cross(frame[0], frame[1]), angles)


def _parallel_orbit(geometry: Geometry) -> Orbit | None:
    """The directions give the axis, and the panels its place: its shadow stays in one place on them."""
    directions = geometry.direction
    spread, frame = np.linalg.svd(directions, full_matrices=False)[1:]
    if len(geometry) < 3 or spread[1] <= 1e-4 * spread[0]:
        return None
    axis = np.cross(frame[0], frame[1])
    across, heights = np.cross(axis, directions), geometry.centre @ axis
    places, terms = (across * geometry.centre).sum(1), np.column_stack([across @ frame[:2].T, np.ones(len(across))])
    fitted = np.linalg.lstsq(terms, places)[0]
    astray = np.hypot(terms @ fitted - places, heights - heights.mean()).max()
    if np.abs(directions @ axis).max() > _TOLERANCE or astray > _MOST_RISE * geometry.diagonal:
        return None
    return Orbit(fitted[:2] @ frame[:2] + heights.mean() * axis, axis, np.arctan2(*(-directions @ frame[:2].T).T[::-1]))
