"""Feldkamp, Davis and Kress's filtered backprojection, for circular scans."""

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.circular_scans import FURTHEST_AXIS_ON_AN_ARC, Arc, half_fan_overlap, require_centred, require_circle
from diffnaf.core.geometry import Floats, Geometry, Orbit, Views, fit_orbit
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import overhang, rows_that_see, upright_geometry
from diffnaf.core.scan import Images
from diffnaf.inverse.data_term import filter_rows, padded_length
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.truncation import extrapolated, filled, is_truncated
from diffnaf.methods.result import Result
from diffnaf.projector import Projector
from diffnaf.runtime.memory import require_memory
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

_FAINTEST_EDGE = 0.02  # of the large line integrals; the ramp turns any step at the edge into a bright rim
_VIEWS_PER_BATCH = 16
_BYTES_PER_EXTRAPOLATED_PIXEL = 90


def fdk(problem: Problem, settings: Settings) -> Result:
    """Weigh, ramp-filter and backproject. Views may be unevenly spaced, in any order, on a full or a short arc."""
    scan, grid = problem.views, problem.wanted
    orbit, numbers = require_circle(scan.geometry), np.arange(len(scan))
    if problem.turn:
        orbit, numbers = fit_orbit(problem.turn.all_views) or orbit, problem.turn.numbers
    arc = Arc(orbit.angles, half_fan_overlap(scan.geometry, orbit))
    if not arc.is_full:
        require_centred(scan.geometry, orbit, FURTHEST_AXIS_ON_AN_ARC)
    if arc.overlap or is_truncated(scan, _FAINTEST_EDGE):  # a half fan needs the room too, for the filter's tails
        require_memory(_BYTES_PER_EXTRAPOLATED_PIXEL * scan.weights.size, "Widening the views", "Use fewer `views`.")
        scan = extrapolated(scan, _FAINTEST_EDGE)
    # A voxel that a view misses, in whole or in part, would lack that view's share: of the filter's tails too.
    more = overhang(scan.geometry, grid)
    rows, columns = rows_that_see(scan.geometry, grid, more[0]), scan.geometry.detector_shape[1] + 2 * more[1]
    geometry = Geometry(scan.geometry.with_rows(rows).vectors, (len(rows), columns))
    projector, volume = Projector(geometry, grid), torch.zeros(grid.shape, device=settings.device)
    ramp = _ramp(columns, settings.device)
    for batch in steps(settings.progress, "FDK", -(-len(scan) // _VIEWS_PER_BATCH)):
        views = slice(batch * _VIEWS_PER_BATCH, (batch + 1) * _VIEWS_PER_BATCH)
        before, after = _weights(geometry[views], orbit, arc, numbers[views], grid)
        images = np.pad(filled(scan[views].with_rows(rows)), ((0, 0), (0, 0), (more[1], more[1])))  # with air
        weighed = torch.from_numpy(images * before).to(settings.device)
        volume += projector[views].adjoint(filter_rows(weighed, ramp) * torch.from_numpy(after).to(settings.device))
    volume *= torch.from_numpy(_in_measured_slab(problem.scan.geometry, orbit, grid)).to(settings.device)
    settings.budget.show_volume("FDK", volume.clone, finished=True)
    return Result(volume)


def _in_measured_slab(geometry: Geometry, orbit: Orbit, grid: Grid) -> np.ndarray:
    """[x, y, z]: whether a voxel reaches between the heights at which the detector's edges pass the axis."""
    geometry = upright_geometry(geometry)
    height, width = geometry.detector_shape
    depth = geometry.locate([orbit.centre])[2]
    edges = depth * (geometry.rays([-0.5, height - 0.5], (width - 1) / 2) @ orbit.axis)
    edges += ((geometry.source - orbit.centre) @ orbit.axis)[:, None]  # a parallel beam may be a little tilted
    x, y, z = np.ix_(*((orbit.axis[n] * (grid.axes()[n] - orbit.centre[n])).astype(np.float32) for n in range(3)))
    heights, half = x + y + z, np.abs(orbit.axis) @ grid.voxel / 2
    return (heights > edges.min() - half) & (heights < edges.max() + half)


def _weights(geometry: Geometry, orbit: Orbit, arc: Arc, views: Views, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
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
