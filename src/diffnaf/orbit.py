"""Recognise a circular scan in a geometry's vectors."""

from dataclasses import dataclass

import numpy as np

from diffnaf.geometry import Floats, Geometry

_TOLERANCE = 0.01  # of the radius


@dataclass(frozen=True)
class Orbit:
    """The circle that the sources lie on. Angles are in radians, anticlockwise about the axis."""

    centre: Floats
    axis: Floats
    angles: Floats


def fit_orbit(geometry: Geometry) -> Orbit | None:
    """The sources' circle, whatever its tilt; None if they lie on none."""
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
