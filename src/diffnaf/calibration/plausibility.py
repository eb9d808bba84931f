"""Whether what calibration found could be true of a scanner. It can also take up the object's own motion."""

from collections.abc import Iterator

import numpy as np

from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Geometry

_FURTHEST_SOURCE = 0.01  # of its distance from the object
_FURTHEST_AXIS = 0.15  # of the detector's width
_MOST_WOBBLE = 0.008  # of the field of view
_MOST_ROLL_DEGREES = 4.0
_STEADY_SHARE = 0.6  # of the shifts' variance; from six sources up, chance rarely gives half


def doubts_on_the_axis(stated: Geometry, found: Geometry) -> Iterator[str]:
    cause = "A scanner is seldom so far off: unless it was set up so, the object moved or the description is wrong."
    shift = found.centre[0] - stated.centre[0]
    in_pixels = stated.unit_steps[0] @ shift / stated.pitch[0]
    if (share := np.abs(in_pixels / stated.detector_shape)[np.abs(in_pixels).argmax()]) > _FURTHEST_AXIS:
        yield f"Calibration moved the centre of rotation by {100 * share:.0f} % of the detector's width. {cause}"
    roll = np.degrees(np.arccos(min(stated.unit_steps[0, 0] @ found.unit_steps[0, 0], 1)))
    if roll > _MOST_ROLL_DEGREES:
        yield f"Calibration rolled the detector by {roll:.2g} degrees. {cause}"


def doubts_on_wobble(stated: Geometry, found: Geometry) -> Iterator[str]:
    field = field_of_view(stated)
    centre = np.array([field.centre])
    shifts = (_pixels(found, centre) - _pixels(stated, centre))[..., 0] * stated.pitch_at(field.centre)
    if (furthest := np.linalg.norm(shifts, axis=1).max()) > _MOST_WOBBLE * field.extent.max():
        yield f"Calibration shifted a view by {furthest:.2g} mm. A turntable seldom wobbles so far: the object moved."


def doubts_on_sources(stated: Geometry, found: Geometry) -> Iterator[str]:
    centre = np.array(field_of_view(stated).centre)
    moves = np.linalg.norm(found.source - stated.source, axis=1)
    if (share := moves / np.linalg.norm(stated.source - centre, axis=1)).max() > _FURTHEST_SOURCE:
        yield (
            f"Calibration moved a source by {moves[share.argmax()]:.2g} mm, {100 * share.max():.2g} % of its distance. "
            "Hardware is seldom so far off: the object may have moved, or the scanner's description is wrong."
        )
    # [view, row or column]: how far the object's shadow moved, and [..., 3] how it would for a step of the object.
    shifts = _pixels(found, centre[None])[..., 0] - _pixels(stated, centre[None])[..., 0]
    step = stated.pitch.min()
    slopes = (_pixels(stated, centre + step * np.eye(3)) - _pixels(stated, centre[None])) / step
    times = np.linspace(-0.5, 0.5, len(stated))[:, None, None]
    panels = stated.panels() * stated.has_fixed_panels()
    own = np.einsum("vp,ab->vapb", np.eye(panels.max() + 1)[panels], np.eye(2)).reshape(len(stated), 2, -1)

    def left(*terms: np.ndarray) -> tuple[float, np.ndarray]:
        design = np.concatenate(terms, 2).reshape(shifts.size, -1)
        amounts = np.linalg.lstsq(design, shifts.ravel())[0]
        return float(np.square(design @ amounts - shifts.ravel()).sum()), amounts

    after, path = left(slopes, times * slopes)
    # A few panels' own errors may line up by chance, so the motion has to show within each panel's views too.
    within = left(slopes, own, times * slopes)[0] < (1 - _STEADY_SHARE / 2) * left(slopes, own)[0]
    if within and after < (1 - _STEADY_SHARE) * left(slopes)[0]:
        yield (
            f"What calibration took for misplaced sources looks like an object that moved steadily, by about "
            f"{np.linalg.norm(path[3:]):.2g} mm from the first view to the last."
        )


def _pixels(geometry: Geometry, points: np.ndarray) -> np.ndarray:
    """[view, row or column, point]"""
    return np.stack(geometry.locate(points)[:2], 1)
