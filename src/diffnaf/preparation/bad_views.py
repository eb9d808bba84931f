"""Frames that do not show the object as it stood for their view."""

import numpy as np

from diffnaf.core.arrays import block_means
from diffnaf.preparation.thumbnails import Mask, block_sides, extremes, grain

_FEWEST_VIEWS = 5
_MOST_SPOILED = 0.25  # more than this is how the scan is, such as a small object that leaves the detector
_MISFIRED = 2.3  # a tenth of the usual brightness
_EMPTY = 0.15  # of the usual view's structure


def spoiled_views(blocks: np.ndarray, shaded: np.ndarray) -> Mask:
    """Blank, dim and repeated frames, from thumbnails with the beam's shading removed and with it left in.

    A frame may be blank because the source was off, it flashed, or the object was out. A view that is merely empty,
    as at the end of a helix, or that a plate fills, is much like the nearest view with something in it.
    """
    if len(blocks) < _FEWEST_VIEWS:
        return np.zeros(len(blocks), bool)
    lit = np.isfinite(blocks)
    counts = lit.sum((1, 2))
    structure = np.minimum(_structure(blocks), _structure(shaded))
    means = np.sum(blocks, (1, 2), where=lit) / np.maximum(counts, 1)
    empty, usual = structure < _EMPTY * np.median(structure), np.median(structure)
    shown = np.flatnonzero(~empty)
    nearest = shown[np.abs(np.arange(len(blocks))[:, None] - shown).argmin(1)]
    abrupt = (structure[nearest] > usual / 2) | (means > means[nearest] + usual)
    plate = (means < means[nearest]) & (means > np.percentile(means[shown], 10) - usual / 4)
    spoiled = (empty & abrupt & ~plate) | (counts < 0.1 * np.median(counts)) | _repeats(blocks)
    lows = np.array([extremes(image, 3)[0] for image in blocks])
    spoiled |= lows > np.percentile(lows, 75) + _MISFIRED
    return spoiled & (spoiled.mean() <= _MOST_SPOILED)


def _structure(blocks: np.ndarray) -> np.ndarray:
    """Each view's deviation over large blocks, beyond what its noise would give them."""
    lit, sides = np.isfinite(blocks), block_sides(blocks, (12, 12))
    values, shares = np.where(lit, blocks, 0), block_means(lit, sides)
    means = block_means(values, sides) / np.maximum(shares, 1e-9)
    total = np.maximum(shares.sum((1, 2)), 1e-9)
    middle = (means * shares).sum((1, 2)) / total
    between = (shares * (means - middle[:, None, None]) ** 2).sum((1, 2)) / total
    steps = np.nan_to_num(np.diff(blocks, 2)) ** 2
    return np.sqrt((between - 2 * steps.mean((1, 2)) / 6 / np.prod(sides)).clip(min=0))


def _repeats(blocks: np.ndarray) -> Mask:
    """Noise never comes out the same twice. A camera that loses a frame may send the last one again."""
    repeats = np.zeros(len(blocks), bool)
    for view in range(1, len(blocks)):
        if np.array_equal(blocks[view], blocks[view - 1], equal_nan=True):
            image = blocks[view]
            repeats[view] = grain(image, image <= np.nanpercentile(image, 20)) > 0 if np.isfinite(image).any() else 0
    return repeats
