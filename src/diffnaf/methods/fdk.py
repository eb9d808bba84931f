"""Feldkamp, Davis and Kress's filtered backprojection, for circular scans."""

import logging

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry, Orbit, fit_orbit
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import overhang, upright
from diffnaf.core.scan import Images
from diffnaf.inverse.data_term import filter_rows, padded_length
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.truncation import extrapolated, filled, is_truncated
from diffnaf.methods.result import Result
from diffnaf.projector import Projector
from diffnaf.runtime.memory import require_memory
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

_MOST_TILT_DEGREES = 5.0
_HALF_FAN, _FURTHEST_AXIS_ON_AN_ARC, _FURTHEST_AXIS = 0.05, 0.1, 0.48  # the axis's offset, in detector widths
_WIDEST_GAP_OVER_NEXT = 2.0
_FAINTEST_EDGE = 0.02  # of the large line integrals; the ramp turns any step at the edge into a bright rim
_VIEWS_PER_BATCH = 16
_BYTES_PER_EXTRAPOLATED_PIXEL = 90


def fdk(problem: Problem, settings: Settings) -> Result:
    """Weigh, ramp-filter and backproject. Views may be unevenly spaced, in any order, on a full or a short arc."""
    scan, grid = problem.views, problem.wanted
    orbit = _require_circle(scan.geometry)
    arc = _Arc(orbit.angles, _overlap(scan.geometry, orbit))
    if not arc.is_full:
        _require_centred(scan.geometry, orbit, _FURTHEST_AXIS_ON_AN_ARC)
    if arc.overlap or is_truncated(scan, _FAINTEST_EDGE):  # a half fan needs the room too, for the filter's tails
        require_memory(_BYTES_PER_EXTRAPOLATED_PIXEL * scan.weights.size, "Widening the views", "Use fewer `views`.")
        scan = extrapolated(scan, _FAINTEST_EDGE)
    # A voxel that a view misses, in whole or in part, would lack that view's share: of the filter's tails too.
    more = overhang(scan.geometry, grid)
    rows, columns = np.add(scan.geometry.detector_shape, np.multiply(2, more)).tolist()
    geometry = Geometry(scan.geometry.vectors, (rows, columns))
    projector, volume = Projector(geometry, grid), torch.zeros(grid.shape, device=settings.device)
    ramp = _ramp(columns, settings.device)
    for batch in steps(settings.progress, "FDK", -(-len(scan) // _VIEWS_PER_BATCH)):
        views = slice(batch * _VIEWS_PER_BATCH, (batch + 1) * _VIEWS_PER_BATCH)
        before, after = _weights(geometry[views], orbit, arc, views, grid)
        weighed = torch.from_numpy(_padded(filled(scan[views]), *more) * before).to(settings.device)
        volume += projector[views].adjoint(filter_rows(weighed, ramp) * torch.from_numpy(after).to(settings.device))
    volume *= torch.from_numpy(_in_measured_slab(upright(problem.scan).geometry, orbit, grid)).to(settings.device)
    settings.budget.show_volume("FDK", volume.clone, finished=True)
    return Result(volume)


def _padded(images: Images, rows: int, columns: int) -> Images:
    """The outer rows go on along the axis, and air lies to the sides."""
    return np.pad(np.pad(images, ((0, 0), (rows, rows), (0, 0)), "edge"), ((0, 0), (0, 0), (columns, columns)))


def _in_measured_slab(geometry: Geometry, orbit: Orbit, grid: Grid) -> np.ndarray:
    """[x, y, z]: whether a voxel reaches between the heights at which the detector's edges pass the axis."""
    height, width = geometry.detector_shape
    depth = geometry.locate([orbit.centre])[2]
    edges = depth * (geometry.rays([-0.5, height - 0.5], (width - 1) / 2) @ orbit.axis)
    edges += ((geometry.source - orbit.centre) @ orbit.axis)[:, None]  # a parallel beam may be a little tilted
    x, y, z = np.ix_(*((orbit.axis[n] * (grid.axes()[n] - orbit.centre[n])).astype(np.float32) for n in range(3)))
    heights, half = x + y + z, np.abs(orbit.axis) @ grid.voxel / 2
    return (heights > edges.min() - half) & (heights < edges.max() + half)


class _Arc:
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

    def shares(self, views: slice, fan: Floats) -> Floats:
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


def _require_circle(geometry: Geometry) -> Orbit:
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
    _require_centred(geometry, orbit, _FURTHEST_AXIS)
    return orbit


def _require_centred(geometry: Geometry, orbit: Orbit, furthest: float) -> None:
    width = geometry.detector_shape[1]
    if (np.abs(geometry.locate([orbit.centre])[1] - (width - 1) / 2) > furthest * width).any():
        raise _refusal("the axis is too far from the detector's middle")


def _overlap(geometry: Geometry, orbit: Orbit) -> float:
    """For a half fan, the fan angle within which a ray's reverse is measured too, with the wide side's sign; else 0."""
    rows, columns = geometry.detector_shape
    edges, inward = geometry.rays(rows // 2, [0, columns - 1]), (orbit.centre - geometry.source)[:, None]
    fans = np.arctan2(np.cross(inward, edges) @ orbit.axis, (inward * edges).sum(-1))
    low, high = fans.min(1).max(), fans.max(1).min()
    return float(np.copysign(min(-low, high), low + high)) if abs(low + high) > 2 * _HALF_FAN * (high - low) else 0.0


def _weights(geometry: Geometry, orbit: Orbit, arc: _Arc, views: slice, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The factors on each pixel before and after the ramp filter."""
    rows, columns = geometry.detector_shape
    # A ray is that to the middle row, plus some row steps. Kept apart, they need no array of three numbers a pixel.
    middle, inward = geometry.rays(rows // 2, np.arange(columns)), orbit.centre - geometry.source
    down, step = (np.arange(rows, dtype=np.float32) - rows // 2)[:, None], geometry.row_step[:, None]

    def dot(one: Floats, other: Floats) -> Images:
        return (one * other).sum(-1)[:, None].astype(np.float32)

    lengths = np.sqrt(dot(middle, middle) + down * (2 * dot(middle, step) + down * dot(step, step)))
    forward, aside = (dot(middle, axis[:, None]) for axis in (inward, np.cross(orbit.axis, inward)))
    shares = arc.shares(views, np.arctan2(aside, forward, dtype=float)[:, 0])[:, None].astype(np.float32)
    before = (forward + down * dot(step, inward[:, None])) / lengths * shares
    # The adjoint gives a voxel its volume / (distance² * a pixel's solid angle), which holds FDK's 1 / depth².
    scale = arc.spans[views] * geometry.pixel_area / (geometry.pitch[:, 1] * np.prod(grid.voxel))
    return before, scale[:, None, None].astype(np.float32) / lengths


def _ramp(columns: int, device: torch.device) -> Tensor:
    """Ram-Lak's response for unit pixels, from its kernel: sampling |f| instead would shift the volume's mean."""
    length = padded_length(columns)
    lag = torch.fft.fftfreq(length, 1 / length, dtype=torch.float64).round()
    kernel = torch.where(lag % 2 == 1, -1 / (torch.pi * lag) ** 2, (lag == 0) / 4)
    return torch.fft.rfft(kernel).real.float().to(device)
