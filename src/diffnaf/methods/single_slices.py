"""Filtered backprojection onto a few slices, for previews. Loading torch and the projector would take longer."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from diffnaf.core.circular_scans import Arc, half_fan_overlap
from diffnaf.core.geometry import Floats, Geometry, Orbit
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import blur_to_grid
from diffnaf.core.scan import Images, Scan
from diffnaf.inverse.truncation import filled

_UPSAMPLING = 4  # of the filtered rows, whose nearest sample is then taken


def backprojected(scan: Scan, orbit: Orbit, slices: Sequence[Grid], shifts: Sequence[float] = (0.0,)) -> list[Images]:
    """For each slice, attenuation [shift, x, y, z] with the centre of rotation moved along the rows by so many mm.

    The scan's rows run along the source's travel.
    """
    geometry, points = scan.geometry, np.concatenate([grid.points() for grid in slices])
    height, width = geometry.detector_shape
    # A truncated shadow fades out over this margin, since the ramp would turn a step into a bright rim.
    margin = width // 2
    columns = np.arange(-margin, width + margin)
    length = 2 * fft.next_fast_len(len(columns) * 3 // 4, real=True)
    weights = _weights(geometry, orbit, columns, shifts)
    delays = np.outer(fft.rfftfreq(length), shifts) / np.median(geometry.pitch[:, 1])
    response = (_ramp(length)[:, None] * np.exp(2j * np.pi * delays)).astype(np.complex64)

    total = np.zeros((len(points), len(shifts)), np.float32)
    for view, image in enumerate(filled(blur_to_grid(scan, slices[0]))):
        row, column, depth = (each[0].astype(np.float32) for each in geometry[view : view + 1].locate(points))
        row = np.nan_to_num(row).clip(0, height - 1)
        upper = row.astype(np.intp)
        band = image[np.arange(upper.min(), upper.max() + 2).clip(max=height - 1)]
        band = np.pad(band, ((0, 0), (margin, margin)), "linear_ramp")[..., None] * weights[view]
        filtered = fft.irfft(fft.rfft(band, length, 1) * response, _UPSAMPLING * length, 1).reshape(-1, len(shifts))
        sample = ((np.nan_to_num(column) + margin).clip(0, len(columns) - 1) * _UPSAMPLING + 0.5).astype(np.intp)
        sample += (upper - upper.min()) * _UPSAMPLING * length
        nearness, below = _UPSAMPLING / np.where(depth > 0, depth, np.inf) ** 2, row % 1
        total += filtered.take(sample, 0) * (nearness * (1 - below))[:, None]
        total += filtered.take(sample + _UPSAMPLING * length, 0) * (nearness * below)[:, None]
    parts = np.split(total.T, np.cumsum([grid.count for grid in slices[:-1]], dtype=int), 1)
    return [part.reshape(-1, *grid.shape) for part, grid in zip(parts, slices, strict=True)]


def _weights(geometry: Geometry, orbit: Orbit, columns: np.ndarray, shifts: Sequence[float]) -> Images:
    """[view, column, shift]. The slant of rays out of the circle's plane is ignored."""
    moved = [geometry.with_panels_moved(-shift * geometry.unit_steps[:, 1]) for shift in shifts]
    # A half fan's weights hide doubled edges. All get them or none, or else a wrong centre could look the sharpest.
    usual = half_fan_overlap(moved[len(moved) // 2], orbit)
    inward, weights = (orbit.centre - geometry.source)[:, None], []
    for each in moved:
        arc = Arc(orbit.angles, usual and (half_fan_overlap(each, orbit) or usual))
        rays = each.rays(geometry.detector_shape[0] // 2, columns)
        fan = np.arctan2(np.cross(inward, rays) @ orbit.axis, (inward * rays).sum(-1))
        weights.append(arc.spans[:, None] * np.cos(fan) * arc.shares(slice(None), fan))
    scale = geometry.locate([orbit.centre])[2] / geometry.pitch[:, 1:]
    return (np.stack(weights, -1) * scale[..., None]).astype(np.float32)


def _ramp(length: int) -> Floats:
    """Shepp and Logan's, from its kernel for unit pixels."""
    return fft.rfft(2 / (np.pi**2 * (1 - 4 * fft.fftfreq(length, 1 / length) ** 2))).real
