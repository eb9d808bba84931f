"""Fit a scan's images to the grid and to the methods that will use them."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import convolve1d

from diffnaf.geometry import Floats, Geometry
from diffnaf.grid import Grid
from diffnaf.scan import Images, Scan

_WIDEST_PIXEL_IN_VOXELS = 0.8
_PROJECTOR_BLUR_IN_VOXELS = 0.4


def upright(scan: Scan) -> Scan:
    """The scan with its rows along the source's travel, which is the way that ramp filters run."""
    return scan.transposed() if lies_on_its_side(scan.geometry) else scan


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


def match_to_grid(scan: Scan, grid: Grid, more: float = 0.0) -> Scan:
    """Bin the views, and blur them as much as projecting from this grid blurs an object, and `more` squared voxels.

    A fit to sharper views has to undo that blur, and amplifies noise and aliasing in the attempt.
    """
    scan = bin_to_grid(scan, grid)
    variances = (_PROJECTOR_BLUR_IN_VOXELS**2 + more) * pixels_per_voxel(scan.geometry, grid) ** 2
    coverage = _blurred(scan.weights, variances)
    blurred = _blurred(scan.line_integrals * scan.weights, variances)
    blurred /= np.where(coverage > 0, coverage, 1)
    return replace(scan, line_integrals=blurred)


def pixels_per_voxel(geometry: Geometry, grid: Grid) -> Floats:
    """The rows and the columns that a voxel at the grid's centre spans."""
    voxel = np.linalg.norm(geometry.unit_steps * grid.voxel, axis=2).min(0)
    return voxel / geometry.pitch_at(grid.centre)


def _blurred(images: Images, variances: Floats) -> Images:
    """Along rows and columns. A sampled Gaussian this narrow would fall well short of its variance."""
    for axis, variance in enumerate(np.minimum(variances, images.shape[1:]), 1):
        passes = int(3 * variance) + 1
        for _ in range(passes):
            images = convolve1d(images, np.array([0.5, -1, 0.5]) * variance / passes + [0, 1, 0], axis)
    return images
