"""Conversion, binning and robust statistics of arrays. The last two axes of images are rows and columns."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.ndimage import median_filter

_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6745
ATTENUATING = 0.1  # of the scan's large line integrals


def every_nth(count: int, most: int) -> slice:
    """Up to so many of `count`, in equal steps."""
    return slice(None, None, -(-count // most))


def block_means(images: np.ndarray, sides: tuple[int, int]) -> np.ndarray:
    """As float32. A remainder at the far edges is dropped."""
    rows, columns = (count // side for count, side in zip(images.shape[-2:], sides, strict=True))
    whole = images[..., : rows * sides[0], : columns * sides[1]]
    bands = whole.reshape(*images.shape[:-2], rows, sides[0], -1).sum(-2, dtype=np.float32)
    return reduce(np.add, (bands[..., start :: sides[1]] for start in range(sides[1]))) / (sides[0] * sides[1])


def volume_means(values: np.ndarray, sides: Sequence[int] | np.ndarray) -> np.ndarray:
    """The same for blocks of [x, y, z] voxels."""
    return block_means(block_means(values, (sides[1], sides[2])).T, (1, sides[0])).T


def roughness(images: np.ndarray) -> np.ndarray:
    """Second differences both ways, two pixels smaller. They keep white noise's deviation, and little of an object."""
    return np.diff(np.diff(images, 2, axis=-2), 2, axis=-1) / 6


def deviation(values: np.ndarray) -> float:
    """About 0, ignoring outliers and values that are not finite."""
    usable = values[np.isfinite(values)]
    return float(np.median(np.abs(usable))) / _MEDIAN_OF_ABSOLUTE_NORMAL if usable.size else 0.0


def without_specks(image: np.ndarray, widest: int = 2) -> np.ndarray:
    """One image without its points and lines of up to `widest` pixels' width. Edges stay."""
    for _ in range(2):  # SciPy's median is fast only on a flat array
        padded = np.pad(image, ((0, 0), (widest, widest)), "reflect")
        smooth = median_filter(padded.ravel(), 2 * widest + 1).reshape(padded.shape)
        image = smooth[:, widest:-widest].T
    return image


def in_shadow(line_integrals: np.ndarray, depth: float = ATTENUATING) -> np.ndarray:
    return line_integrals > depth * np.percentile(line_integrals, 99)


def as_array(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """A torch tensor may be on any device, and may require gradients, which are not kept."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values, dtype)
