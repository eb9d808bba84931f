"""Find the air in the images: what they hold, how bright air is, and how that differs from view to view."""

import numpy as np
from scipy.ndimage import minimum_filter

from diffnaf.core.arrays import block_means, deviation, roughness
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.scan import Images, Scan
from diffnaf.preparation.radiographs import Values

_BLOCKS_ACROSS = 48
_LEAST_AIR = 0.015  # of a view


def guess_values(images: np.ndarray) -> Values | None:
    """What the images hold, if that is plain: air, along an edge, is 0 in line integrals and brightest otherwise."""
    if images.dtype.kind in "ui":
        return "intensity"
    blocks = small_copy(images)
    if np.isnan(blocks).all():
        return None
    low, high = np.nanpercentile(blocks, [0.1, 99.9])
    if low == high:
        return "line-integral" if low == 0 else None
    level = (blocks - low) / (high - low)
    edges = level[:, 0], level[:, -1], level[:, :, 0], level[:, :, -1]
    dim = any((edge < 0.15).mean() > 0.5 for edge in edges)
    bright = any((edge > 0.75).mean() > 0.5 for edge in edges)
    if bright and not dim and low > -0.05 * high:
        return "intensity"
    # A broad plateau at the top could be air inside a collimator's shadow.
    if dim and not bright and -0.15 * high < low < 0.03 * high and (level > 0.95).mean() < 0.2:
        return "line-integral"
    return None


def air_level(intensities: Images) -> float:
    """The brightest common value."""
    blocks = small_copy(intensities)
    usable = blocks[blocks > 0]
    if not usable.size:
        raise InputError("No image has a value above the dark level. Check the images, and what `values` says of them.")
    return -_lowest_mode(-usable, 3 * deviation(roughness(blocks)) + 1e-3 * float(np.median(usable)))


def air_offsets(scan: Scan) -> tuple[Floats, np.ndarray] | None:
    """The line integral that air has in each view, and [view, row, column] where it lies; None if none is in sight.

    Air is a view's lowest values, where they form a level area. A view without any takes after its neighbours.
    """
    factors = _block_sides(scan.line_integrals)
    small = scan.binned(factors)
    blocks = np.where(small.weights > 0, small.line_integrals, np.nan)
    offsets, contrasts, air = np.zeros(len(scan)), np.zeros(len(scan)), np.zeros(blocks.shape, bool)
    for view, image in enumerate(blocks):
        if (usable := image[np.isfinite(image)]).size:
            contrasts[view] = np.ptp(np.percentile(usable, [0.5, 99.5]))
            width = 3 * deviation(roughness(image)) + 0.005 * contrasts[view] + 1e-4
            offsets[view] = _lowest_mode(usable, width)
            air[view] = minimum_filter(np.abs(image - offsets[view]) <= width, 2)
    # A plate that fills the view is level too, but leaves little contrast.
    seen = (air.mean((1, 2)) > _LEAST_AIR) & (contrasts > np.minimum(np.abs(offsets), contrasts.max() / 2))
    if seen.mean() < 0.5 or np.abs(offsets[seen]).min() > np.median(contrasts) / 2:
        return None
    pixels = (air & seen[:, None, None]).repeat(factors[0], 1).repeat(factors[1], 2)
    pixels = np.pad(pixels, [(0, full - part) for full, part in zip(scan.weights.shape, pixels.shape, strict=True)])
    return np.interp(np.arange(len(scan)), np.flatnonzero(seen), offsets[seen]), pixels


def small_copy(images: np.ndarray) -> np.ndarray:
    """With little noise. Blocks with a pixel that is not finite are NaN."""
    with np.errstate(invalid="ignore"):
        means = block_means(images, _block_sides(images))
    return np.where(np.isfinite(means), means, np.nan)


def _block_sides(images: np.ndarray) -> tuple[int, int]:
    return max(images.shape[1] // _BLOCKS_ACROSS, 1), max(images.shape[2] // _BLOCKS_ACROSS, 1)


def _lowest_mode(values: np.ndarray, width: float) -> float:
    """By mean shift, from just above the outliers."""
    level, before = float(np.percentile(values, 3, method="higher")), np.nan
    for _ in range(30):
        if level == before:
            break
        level, before = float(np.percentile(values[np.abs(values - level) <= width], 50, method="nearest")), level
    return level
