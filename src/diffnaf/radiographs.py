"""From what a detector records to line integrals."""

import logging
from typing import Literal

import numpy as np

from diffnaf.errors import InputError
from diffnaf.scan import Images

log = logging.getLogger(__name__)

Values = Literal["intensity", "transmission", "line-integral"]

_BLOCKS_ACROSS = 48
_MOST_VIEWS_SAMPLED = 64


def to_line_integrals(images: np.ndarray, values: Values, flat: Images | None, dark: Images | None) -> Images:
    """Pixels that cannot be used, such as those at or below the dark level, come out not finite."""
    if values == "line-integral":
        return images.astype(np.float32)
    floor = 0.0 if dark is None else dark
    signal = images.astype(np.float32) - floor
    if values == "transmission":
        air: Images | float = 1.0
    elif flat is None:
        air = air_level(signal)
        log.info("No flat field: air was estimated to read %.5g.", air)
    else:
        air = flat - floor
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(air / np.where(signal > 0, signal, np.nan), dtype=np.float32)


def guess_values(images: np.ndarray) -> Values | None:
    """What the images hold, if that is plain: air, along an edge, is 0 in line integrals and brightest otherwise."""
    if images.dtype.kind in "ui":
        return "intensity"
    blocks = _block_means(images)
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
    """The brightest common value: a mean shift down from the top of the histogram."""
    blocks = _block_means(intensities)
    usable = blocks[blocks > 0]
    if not usable.size:
        raise InputError("No image has a value above the dark level. Check the images, and what --values says of them.")
    level = float(np.percentile(usable, 99.5, method="lower"))
    brightest = blocks > 0.9 * level
    # Neighbouring views of air differ by noise and drift, which sets how wide a peak the air makes.
    changes = np.abs(np.diff(blocks, axis=0))[brightest[1:] & brightest[:-1]]
    width = max(3 * float(np.median(changes)) if changes.size else 0, 1e-3 * level)
    for _ in range(30):
        level = float(np.percentile(usable[np.abs(usable - level) <= width], 50, method="nearest"))
    return level


def _block_means(images: np.ndarray) -> np.ndarray:
    """A small copy with little noise. Blocks with a pixel that is not finite are NaN."""
    images = images[:: -(-len(images) // _MOST_VIEWS_SAMPLED)]
    height, width = (max(side // _BLOCKS_ACROSS, 1) for side in images.shape[1:])
    rows, columns = images.shape[1] // height, images.shape[2] // width
    blocks = images[:, : rows * height, : columns * width].reshape(-1, rows, height, columns, width)
    with np.errstate(invalid="ignore"):
        means = blocks.mean((2, 4), dtype=float)
    return np.where(np.isfinite(means), means, np.nan)
