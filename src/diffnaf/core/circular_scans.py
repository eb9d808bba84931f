"""Which scans filtered backprojection can take, and how their views share the lines that two of them measure."""

import logging

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry, Orbit, Views, fit_orbit

log = logging.getLogger(__name__)

_MOST_TILT_DEGREES = 5.0
_HALF_FAN, FURTHEST_AXIS_ON_AN_ARC, _FURTHEST_AXIS = 0.05, 0.1, 0.48  # the axis's offset, in detector widths
_WIDEST_GAP_OVER_NEXT = 2.0


class Arc:
    """The angle that each view stands for, and how views share the lines that two of them measure."""

    def __init__(self, angles: Floats, overlap: float) -> None:
        order = np.argsort(angles)
        gaps = np.diff(angles[order], append=angles[order[0]] + 2 * np.pi)
        widest = int(gaps.argmax())
        order, gaps = np.roll(order, -widest - 1), np.roll(gaps, -widest - 1)
        self.is_full = gaps[-1] < _WIDEST_GAP_OVER_NEXT * gaps[:-1].max() + 1e-3
        self.overlap = overlap if self.is_full else 0.0
        if not self.is_full:
            gaps[-1] = gaps[:-1].mean()
        self.length, self._step = gaps.sum(), gaps.mean()
        self.spans = ((gaps + np.roll(gaps, 1)) / 2)[order.argsort()]
        self._positions = (gaps.cumsum() - gaps + gaps[-1] / 2)[order.argsort()]
        if self.length < 0.95 * np.pi:
            log.info("The arc is only %.0f degrees, so FDK will miss part of the object.", np.degrees(self.length))

    def shares(self, views: Views, fan: Floats) -> Floats:
        """Smooth weights that sum to 1 over a ray and its reverse, for [view, column] fan angles."""
        if self.overlap:  # Wang, 2002
            return (1 + np.sin(np.pi / 2 * np.clip(fan / self.overlap, -1, 1))) / 2
        if self.is_full:
            return np.full_like(fan, 0.5)
        position = self._positions[views, None]
        own, reverse = self._taper(position), self._taper((position + np.pi + 2 * fan) % (2 * np.pi))
        return own / (own + reverse)

    def _taper(self, position: Floats) -> Floats:
        width = max(np.radians(20), 2 * self._step)
        return np.sin(np.pi / 2 * np.clip(np.minimum(position, self.length - position) / width, 0, 1)) ** 2


def _refusal(fault: str) -> InputError:
    return InputError(f"FDK needs a circular scan, but {fault}. Use `method` tv, or any other method.")


def require_circle(geometry: Geometry) -> Orbit:
    orbit = fit_orbit(geometry)
    if orbit is None:
        raise _refusal("the sources are fewer than 3, or not on one circle")
    if (
        np.abs(geometry.column_step @ orbit.axis) > np.sin(np.radians(_MOST_TILT_DEGREES)) * geometry.pitch[:, 1]
    ).any():
        raise _refusal(f"the detector's rows are more than {_MOST_TILT_DEGREES:g} degrees out of the circle's plane")
    rows, _, depth = geometry.locate([orbit.centre])
    height = geometry.detector_shape[0]
    if (depth <= 0).any() or (np.abs(rows - (height - 1) / 2) > 2 * height).any():
        raise _refusal("the detector looks far out of the circle's plane")
    require_centred(geometry, orbit, _FURTHEST_AXIS)
    return orbit


def require_centred(geometry: Geometry, orbit: Orbit, furthest: float) -> None:
    width = geometry.detector_shape[1]
    if (np.abs(geometry.locate([orbit.centre])[1] - (width - 1) / 2) > furthest * width).any():
        raise _refusal("the axis is too far from the detector's middle")


def half_fan_overlap(geometry: Geometry, orbit: Orbit) -> float:
    """For a half fan, the fan angle within which a ray's reverse is measured too, with the wide side's sign; else 0."""
    rows, columns = geometry.detector_shape
    edges, inward = geometry.rays(rows // 2, [0, columns - 1]), (orbit.centre - geometry.source)[:, None]
    fans = np.arctan2(np.cross(inward, edges) @ orbit.axis, (inward * edges).sum(-1))
    low, high = fans.min(1).max(), fans.max(1).min()
    return float(np.copysign(min(-low, high), low + high)) if abs(low + high) > 2 * _HALF_FAN * (high - low) else 0.0
