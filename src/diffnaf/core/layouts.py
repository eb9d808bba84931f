"""The geometry of common scanners, from the few numbers that describe them.

They share one frame. At angle 0 the source is on -y and looks along +y, and z is up the axis.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry, fit_orbit

PARALLEL = np.inf  # both distances of a turntable in a parallel beam


class TurntableGeometry(Geometry):
    """One that was stated by angles in this frame, so that its axis and its angle 0 are known."""


@dataclass(frozen=True)
class Turntable:
    """One source and one panel, with the object turned by `degrees`, anticlockwise as seen from +z.

    The centre of rotation is at `axis_column` in the middle of the image, and the axis leans anticlockwise by `roll`
    degrees. The central plane lands on `central_row`. Both default to the middle. The source climbs the axis by `rise`
    mm in each turn. With a `horizontal` axis, z grows with the column number, and rows and columns exchange roles.
    With `axis_shift`, the axis itself stands that many mm to the right of the ray to `axis_column`.
    """

    source_to_axis: float
    source_to_detector: float
    pixel: tuple[float, float]
    degrees: np.ndarray
    axis_column: float | None = None
    central_row: float | None = None
    roll: float = 0.0
    horizontal: bool = False
    rise: float = 0.0
    axis_shift: float = 0.0

    def __post_init__(self) -> None:
        check_distances(self.source_to_axis, self.source_to_detector, self.pixel)

    @property
    def is_parallel(self) -> bool:
        return self.source_to_axis == PARALLEL

    def geometry(self, detector_shape: tuple[int, int]) -> Geometry:
        along, across = detector_shape[::-1] if self.horizontal else detector_shape
        along_pitch, across_pitch = self.pixel[::-1] if self.horizontal else self.pixel
        down = 0 if self.central_row is None else ((along - 1) / 2 - self.central_row) * along_pitch
        aside = 0 if self.axis_column is None else ((across - 1) / 2 - self.axis_column) * across_pitch
        panel: dict[str, Any] = {
            "angles": np.radians(-90 - self.degrees),
            "pixel": (along_pitch, across_pitch),
            "detector_shape": (along, across),
            "offset": (-down if self.horizontal else down, aside),
        }
        if self.is_parallel:
            circle = TurntableGeometry.parallel(**panel)
        else:
            panel |= {"source_to_axis": self.source_to_axis, "source_to_detector": self.source_to_detector}
            circle = TurntableGeometry.circular(**panel)
        if self.horizontal:
            circle = TurntableGeometry(circle.vectors * np.array([1, 1, 1, -1])[:, None], (along, across)).transposed()
        turned = np.abs(self.degrees - self.degrees[0]) / 360
        circle = circle.rolled(self.roll)
        climb = np.outer(self.rise * (turned - turned.max() / 2), [0, 0, 1])
        return circle.shifted(climb - self.axis_shift * circle.unit_steps[:, int(not self.horizontal)])

    def facts(self, detector_shape: tuple[int, int] | None) -> dict[str, Any]:
        offset = None
        if detector_shape is not None and self.axis_column is not None:
            offset = self.axis_column - (detector_shape[not self.horizontal] - 1) / 2
            magnification = 1 if self.is_parallel else self.source_to_detector / self.source_to_axis
            offset += self.axis_shift * magnification / self.pixel[not self.horizontal]
        backward = bool(self.degrees[-1] < self.degrees[0])
        return angle_facts(0.0 - self.degrees if backward else self.degrees) | {
            "angle_step_deg": np.abs(np.diff(self.degrees).mean()) if len(self.degrees) > 1 else None,
            "rotation": "clockwise" if backward else "anticlockwise",
            "rotation_of": "the object",
            **beam_facts(self.source_to_axis, self.source_to_detector),
            "pixel_mm": self.pixel,
            "detector_shape": detector_shape,
            "axis_offset_pixels": offset,
            "level_row": self.central_row,
            "roll_deg": self.roll,
        }


def check_distances(to_axis: float, to_detector: float, pixel: tuple[float, float]) -> None:
    if to_axis == PARALLEL and min(pixel) <= 0:
        raise InputError(f"A pixel must be above 0 mm wide, not {min(pixel):g}.")
    if not (0 < to_axis <= to_detector and min(pixel) > 0):
        raise InputError(
            f"The axis is {to_axis:g} mm from the source, the detector {to_detector:g} mm and a pixel {min(pixel):g} "
            "mm wide. Each must be above 0, and the detector beyond the axis."
        )


def beam_facts(to_axis: float | None, to_detector: float) -> dict[str, Any]:
    if to_detector == PARALLEL:
        return {"beam": "parallel", "source_to_axis_mm": None, "source_to_detector_mm": None}
    return {"beam": "cone", "source_to_axis_mm": to_axis, "source_to_detector_mm": to_detector}


def angle_facts(degrees: Floats) -> dict[str, Any]:
    step = float(np.median(np.diff(degrees))) if len(degrees) > 1 else None
    return {"views": len(degrees), "first_angle_deg": degrees[0], "last_angle_deg": degrees[-1], "angle_step_deg": step}


def geometry_facts(geometry: Geometry) -> dict[str, Any]:
    """Medians over the views. Sources that lie on no circle have no axis."""
    orbit = fit_orbit(geometry)
    to_axis = None if orbit is None else float(np.median(np.linalg.norm(geometry.source - orbit.centre, axis=1)))
    return {
        "views": len(geometry),
        **beam_facts(to_axis, PARALLEL if geometry.beam == "parallel" else np.median(geometry.detector_distance)),
        "pixel_mm": np.median(geometry.pitch, axis=0),
        "detector_shape": geometry.detector_shape,
    }


def source_ring(
    degrees: ArrayLike,
    *,
    source_to_axis: float,
    source_to_detector: float,
    pixel: float | tuple[float, float],
    detector_shape: tuple[int, int],
    stagger: float = 0.0,
) -> Geometry:
    """A ring of fixed source-panel pairs, at `degrees` anticlockwise as seen from +z.

    With `stagger`, the sources stand by turns that many mm above and below the middle plane, and each panel as far to
    the other side as keeps it on the line through the centre.
    """
    ring = Geometry.circular(
        np.radians(np.atleast_1d(degrees) - 90),
        source_to_axis=source_to_axis,
        source_to_detector=source_to_detector,
        pixel=pixel,
        detector_shape=detector_shape,
    )
    vectors, heights = ring.vectors.copy(), stagger * (-1.0) ** np.arange(len(ring))
    vectors[:, :2, 2] += np.outer(heights, [1, 1 - source_to_detector / source_to_axis])
    return Geometry(vectors, detector_shape)


def source_arrays(
    degrees: ArrayLike,
    *,
    sources: tuple[int, int],
    source_spacing: float | tuple[float, float],
    source_to_axis: float,
    source_to_detector: float,
    pixel: float | tuple[float, float],
    detector_shape: tuple[int, int],
) -> Geometry:
    """Fixed panels placed as in `source_ring`, each facing a flat array of (rows, columns) sources.

    The views run panel by panel, and within an array as an image's pixels do: row by row, from the top left.
    """
    panels = source_ring(
        degrees,
        source_to_axis=source_to_axis,
        source_to_detector=source_to_detector,
        pixel=pixel,
        detector_shape=detector_shape,
    )
    places = (np.indices(sources).reshape(2, -1).T - (np.array(sources) - 1) / 2) * source_spacing
    vectors = panels.vectors.repeat(len(places), 0)
    vectors[:, 0] += (places @ panels.unit_steps).reshape(-1, 3)
    return Geometry(vectors, detector_shape)
