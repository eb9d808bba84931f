"""Scanners made to measure, which see all of a grid."""

from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.layouts import source_arrays, source_ring

_MAGNIFICATION = 1.5
_DISTANCE = 4.0  # from the sources to the axis, in half diagonals of the grid
_STAGGER = 0.05  # of that distance


def layout_around(grid: Grid, layout: str, views: int, arc: float | None, panels: int) -> Geometry:
    if layout not in ("circle", "ring", "arrays"):
        raise InputError(f"Unknown layout '{layout}'. Use circle, ring or arrays.")
    arc = (180.0 if layout == "arrays" else 360.0) if arc is None else arc
    circle = orbit_around(grid, views, arc)
    if layout == "circle":
        return circle
    to_axis = float(np.linalg.norm(circle.source[0] - grid.centre))
    sizes: dict[str, Any] = {"source_to_axis": to_axis, "source_to_detector": _MAGNIFICATION * to_axis}
    sizes |= {"pixel": circle.pitch[0, 0], "detector_shape": (1, 1)}
    if layout == "ring":
        return _seeing(
            source_ring(arc * np.arange(views) / views, stagger=_STAGGER * to_axis, **sizes).shifted(grid.centre), grid
        )
    if panels < 1 or views % panels or arc / panels > 90:
        raise InputError(
            f"{panels} panels cannot share {views} views equally, with up to 90 degrees each. Change `panels`."
        )
    each = views // panels
    spacing = 2 * to_axis * np.tan(np.radians(arc / panels / 2)) / each
    arrays = source_arrays(arc * np.arange(panels) / panels, sources=(1, each), source_spacing=spacing, **sizes)
    return _seeing(arrays.shifted(grid.centre), grid)


def orbit_around(
    grid: Grid,
    views: int,
    arc: float = 360.0,
    *,
    start: float = 0.0,
    distance: float = _DISTANCE,
    pixel: float | None = None,
) -> Geometry:
    """A circle about the grid's z axis, with a detector that sees all of the grid.

    `arc` and `start` are in degrees, `distance` (source to axis) in half diagonals of the grid, and `pixel` in mm at
    the axis. It defaults to the smallest side of a voxel.
    """
    if views < 1 or not 0 < arc <= 360:
        raise InputError(f"A scan needs 1 view or more over an arc of up to 360 degrees, not {views} over {arc}.")
    radius, to_axis = np.hypot(*grid.extent[:2]) / 2, distance * np.linalg.norm(grid.extent) / 2
    pixel = pixel or min(grid.voxel)
    shadow = grid.extent[2] / (to_axis - radius), 2 * radius / np.sqrt(to_axis**2 - radius**2)
    rows, columns = (int(np.ceil(side * to_axis / pixel)) + 4 for side in shadow)
    circle = Geometry.circular(
        np.radians(start + arc * np.arange(views) / views),
        source_to_axis=float(to_axis),
        source_to_detector=float(_MAGNIFICATION * to_axis),
        pixel=_MAGNIFICATION * pixel,
        detector_shape=(rows, columns),
    )
    return circle.shifted(grid.centre)


def arrays_around(
    grid: Grid, views: int, panels: int, *, start: float = 0.0, distance: float = _DISTANCE, pixel: float | None = None
) -> Geometry:
    """A stationary scanner: over half a turn, `panels` staggered lines of sources, each with parallel detectors."""
    panel, place = np.divmod((np.arange(views) + 0.5) * panels / views, 1)
    facing = orbit_around(grid, panels, 180, start=start, distance=distance, pixel=pixel)[panel.astype(np.intp)]
    reach = np.linalg.norm(facing.source - grid.centre, axis=1, keepdims=True)
    sideways = np.tan((place[:, None] - 0.5) * 0.8 * np.pi / panels) * facing.column_step / facing.pitch[:, 1:]
    return with_sources_displaced(facing, grid, reach * (sideways + np.outer(np.arange(views) % 2 - 0.5, [0, 0, 0.2])))


def with_sources_displaced(geometry: Geometry, grid: Grid, shifts: Floats) -> Geometry:
    """Move the sources of `orbit_around` parallel to their detectors, which follow the grid's shadow and grow to it."""
    vectors = geometry.vectors.copy()
    vectors[:, 0] += shifts
    vectors[:, 1] -= (_MAGNIFICATION - 1) * shifts
    return _seeing(Geometry(vectors, (1, 1)), grid)


def _seeing(geometry: Geometry, grid: Grid) -> Geometry:
    """A geometry of single pixels, with its panels grown about them to hold the grid's shadow."""
    rows, columns, _ = geometry.locate(grid.corners())
    return Geometry(geometry.vectors, (int(2 * np.abs(rows).max()) + 4, int(2 * np.abs(columns).max()) + 4))
