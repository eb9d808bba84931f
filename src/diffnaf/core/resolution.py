"""Fit a scan's images to the grid and to the methods that will use them."""

from dataclasses import replace
from typing import Any

import numpy as np
from skimage import transform

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan

_WIDEST_PIXEL_IN_VOXELS = 0.8
_FINEST_PIXEL_IN_VOXELS, _BEST_PIXEL_IN_VOXELS = 0.65, 0.7
_PROJECTOR_BLUR_IN_VOXELS = 0.4
_WIDTH_PER_DEVIATION = 2.355  # of a Gaussian, at half maximum
_FEW_ROWS, _SPARE_ROWS = 8, 3
_REPEATED_IN_VOXELS = 1.5
_REPEATED_WEIGHT = 0.25  # low enough for a guess, which tells nothing of the noise


def upright(scan: Scan) -> Scan:
    """The scan with its rows along the source's travel, which is the way that ramp filters run."""
    return scan.transposed() if lies_on_its_side(scan.geometry) else scan


def upright_geometry(geometry: Geometry) -> Geometry:
    return geometry.transposed() if lies_on_its_side(geometry) else geometry


def lies_on_its_side(geometry: Geometry) -> bool:
    travel = np.diff(geometry.source, axis=0, append=geometry.source[:1])
    across_rows, along_rows = (np.abs(geometry.unit_steps @ travel[..., None])).sum((0, 2))
    return across_rows > along_rows


def binning_for(geometry: Geometry, grid: Grid) -> tuple[int, int]:
    """How many rows and columns to merge, where pixels are much finer than the voxels."""
    factors = np.clip(_WIDEST_PIXEL_IN_VOXELS * pixels_per_voxel(geometry, grid), 1, geometry.detector_shape)
    rows, columns = (factors + 1e-6).astype(int).tolist()
    return rows, columns


def bin_to_grid(scan: Scan, grid: Grid) -> Scan:
    return scan.binned(binning_for(scan.geometry, grid))


def thickened(scan: Scan, grid: Grid) -> Scan:
    """A detector of a few rows, with rows no taller than the voxels, and the outer ones repeated beyond them.

    So few rows cannot share out what they show among the slices that they touch, or cover one that is thicker than
    they are. What they leave open, this takes to be the same along the axis. Other scans stay as they are.
    """
    rows, columns = scan.geometry.detector_shape
    if rows > _FEW_ROWS:
        return scan
    per_voxel = pixels_per_voxel(scan.geometry, grid)[0]
    parts = int(np.ceil(min(1 / per_voxel, max(grid.shape)) - 1e-6))
    more = int(np.ceil(_REPEATED_IN_VOXELS * per_voxel * parts))
    places = np.arange(-more, rows * parts + more)
    taken = (places // parts).clip(0, rows - 1)
    trust = np.where(taken == places // parts, 1, _REPEATED_WEIGHT)[:, None]
    geometry = Geometry(scan.geometry.resampled((rows * parts, columns)).vectors, (len(places), columns))
    return replace(
        scan, geometry=geometry, line_integrals=scan.line_integrals[:, taken], weights=scan.weights[:, taken] * trust
    )


def overhang(geometry: Geometry, grid: Grid) -> tuple[int, int]:
    """The rows and columns by which the grid's shadow passes the detector's edges, up to as many as it has."""
    shape = np.array(geometry.detector_shape)
    places = np.stack(geometry.locate(grid.corners())[:2], -1)
    reach = np.abs(places - (shape - 1) / 2).max((0, 1))
    rows, columns = np.clip(reach - shape / 2 + 1, 0, shape).astype(int).tolist()
    return rows, columns


def rows_that_see(geometry: Geometry, grid: Grid, beyond: int = 0) -> range:
    """Those that the grid's shadow falls on in any view, with a few to spare, up to so many `beyond` the panels."""
    rows, _, depths = geometry.locate(grid.corners())
    lowest, end = -beyond, geometry.detector_shape[0] + beyond
    if (depths <= 0).any():
        return range(lowest, end)
    first = int(np.clip(rows.min() - _SPARE_ROWS, lowest, end - 1))
    return range(first, int(np.clip(rows.max() + 1 + _SPARE_ROWS, first + 1, end)))


def match_to_grid(scan: Scan, grid: Grid, more: float = 0.0) -> Scan:
    """The views that a fit on this grid should meet: in pixels no finer than the projector's cells, and blurred.

    Finer pixels resolve the steps between the cells, which no object has, and a fit softens its edges to hide them.
    """
    scan = bin_to_grid(scan, grid)
    pixel, shape = 1 / pixels_per_voxel(scan.geometry, grid), np.array(scan.geometry.detector_shape)
    too_fine = (pixel < _FINEST_PIXEL_IN_VOXELS) & (shape > 1)
    if not too_fine.any():
        return blur_to_grid(scan, grid, more)
    rows, columns = np.where(too_fine, shape * pixel / _BEST_PIXEL_IN_VOXELS, shape).clip(min=1).astype(int).tolist()
    # Sharing a pixel out by area blurs by its width twice over.
    return blur_to_grid(_resampled(scan, (rows, columns)), grid, more - too_fine * pixel**2 / 6)


def blur_to_grid(scan: Scan, grid: Grid, more: float | Floats = 0.0) -> Scan:
    """Blur the views as much as projecting from this grid blurs an object, and `more` squared voxels.

    A fit to sharper views has to undo that blur, and amplifies noise and aliasing in the attempt. What a known
    focal spot has already done is left out.
    """
    variances = np.maximum(-excess_blur(scan, grid, more), 0)
    coverage = blurred_by(scan.weights, variances)
    blurred = blurred_by(scan.line_integrals * scan.weights, variances)
    blurred /= np.where(coverage > 0, coverage, 1)
    return replace(scan, line_integrals=blurred)


def excess_blur(scan: Scan, grid: Grid, more: float | Floats = 0.0) -> Floats:
    """In squared rows and columns: the variance of the focal spot's blur, less the projector's and `more`."""
    geometry = scan.geometry
    depth = float(np.median(geometry.locate([grid.centre])[2]))
    focal = (scan.known.focal_spot or 0) / _WIDTH_PER_DEVIATION * (1 - depth) / geometry.pitch_at(grid.centre)
    return focal**2 - (_PROJECTOR_BLUR_IN_VOXELS**2 + more) * pixels_per_voxel(geometry, grid) ** 2


def pixels_per_voxel(geometry: Geometry, grid: Grid) -> Floats:
    """The rows and the columns that a voxel at the grid's centre spans."""
    voxel = np.linalg.norm(geometry.unit_steps * grid.voxel, axis=2).min(0)
    return voxel / geometry.pitch_at(grid.centre)


def _resampled(scan: Scan, shape: tuple[int, int]) -> Scan:
    """The same panels in fewer pixels, each a weighted mean over its area."""
    vectors = scan.geometry.vectors.copy()
    vectors[:, 2:] *= np.divide(scan.geometry.detector_shape, shape)[::-1, None]
    geometry = Geometry(vectors, shape)
    return scan.averaged(
        geometry, lambda images: transform.resize_local_mean(images, geometry.shape, preserve_range=True)
    )


def blurred_by(images: Any, variances: Floats) -> Any:
    """An array or a tensor, along rows and columns. A negative variance sharpens. It is its own adjoint.

    A sampled Gaussian this narrow would fall well short.
    """
    images = 1 * images  # a copy of either
    for axis, variance in enumerate(np.minimum(variances, images.shape[1:]).tolist(), 1):
        passes, lines = int(3 * abs(variance)) + 1, images.swapaxes(axis, -1)
        for _ in range(passes):
            flow = (lines[..., 1:] - lines[..., :-1]) * (variance / passes / 2)
            lines[..., :-1] += flow
            lines[..., 1:] -= flow
    return images
