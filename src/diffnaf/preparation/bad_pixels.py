"""Pixels that do not measure the object."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import label

from diffnaf.core.arrays import block_means, deviation, without_specks
from diffnaf.core.scan import Images
from diffnaf.preparation.air import small_copy

_FEWEST_VIEWS = 5
_LARGEST_CLUSTER = 9
_WHOLE_LINE = 0.8
_UNLIT = 0.08  # of a flat's bright part
_CLIPPED_AIR = 0.05  # of all pixels


def saturation_level(images: np.ndarray, declared: float | None) -> float:
    """The reading from which pixels are masked. Air that was clipped as a whole still shows where the object is not."""
    top = images.max()
    full = images.dtype.kind in "ui" and top >= 255 and (int(top) + 1).bit_count() == 1
    level = declared or (float(top) if full else np.inf)
    sides = min(images.shape[1], 3), min(images.shape[2], 3)  # lines do not fill a block
    return np.inf if (block_means(images >= level, sides) == 1).mean() > _CLIPPED_AIR else level


def lit_pixels(flat: Images) -> NDArray[np.bool_]:
    """Those that a flat, less its dark, shows to be working and clear of gaps and collimators."""
    flat = np.nan_to_num(flat, posinf=0, neginf=0)
    usual = without_specks(flat)
    return (flat > _UNLIT * np.percentile(usual, 95)) & (np.abs(flat - usual) < usual / 2)


def faulty_pixels(readings: np.ndarray, line_integrals: Images) -> NDArray[np.bool_]:
    """Those that stand out in most of a few views from all round the scan.

    So does a thin sheet in the sources' plane, but it is neither a speck, nor a whole line, nor of one reading.
    """
    blocks = small_copy(line_integrals)
    if len(readings) < _FEWEST_VIEWS or np.isnan(blocks).all():
        return np.zeros(readings.shape[1:], bool)
    usual = np.sort(np.nan_to_num(line_integrals, posinf=0, neginf=0), axis=0)[len(readings) // 2]
    excess, peak = np.abs(usual - without_specks(usual)), np.nanpercentile(blocks, 99)
    threshold = max(0.2 * peak, 8 * deviation(excess))
    odd = excess > threshold
    lines = (odd.mean(0) > _WHOLE_LINE) | (odd.mean(1) > _WHOLE_LINE)[:, None]
    # At a lower threshold, so that a thin wall's outline does not fall apart into specks.
    clusters = label((excess > threshold / 3) & ~lines, np.ones((3, 3)))[0]
    specks = odd & (clusters > 0) & (np.bincount(clusters.ravel()) <= _LARGEST_CLUSTER)[clusters]
    varying = (readings != readings[0]).any(0)
    stuck = ~varying & (without_specks(varying.view(np.uint8)) > 0) & (excess > 0.05 * peak)
    return lines | specks | stuck
