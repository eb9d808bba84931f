"""Small copies of the views, with little noise, on which air, the beam and the object are told apart.

They are [view, row, column], and NaN where nothing was measured.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter, uniform_filter

from diffnaf.core.arrays import block_means, deviation, every_nth

type Mask = NDArray[np.bool_]

_BLOCKS_ACROSS = 48
_ENOUGH_ROWS = 128
_BESIDE = 0.1  # of the width


def block_sides(images: np.ndarray, counts: tuple[int, int] = (_BLOCKS_ACROSS, _BLOCKS_ACROSS)) -> tuple[int, int]:
    return max(images.shape[-2] // counts[0], 1), max(images.shape[-1] // counts[1], 1)


def small_copy(images: np.ndarray) -> np.ndarray:
    """Blocks with a pixel that is not finite are NaN."""
    with np.errstate(invalid="ignore"):
        means = block_means(images, block_sides(images))
    return np.where(np.isfinite(means), means, np.nan)


def some_rows(images: np.ndarray) -> np.ndarray:
    """Enough of them for statistics of single pixels, as float32."""
    return images[:, every_nth(images.shape[1], _ENOUGH_ROWS)].astype(np.float32)


def in_pixels(blocks: Mask, sides: tuple[int, int], shape: tuple[int, ...]) -> Mask:
    """The pixels of these blocks. A remainder at the far edges takes after the last block."""
    rows, columns = (np.minimum(np.arange(shape[k]) // sides[k], blocks.shape[k] - 1) for k in (-2, -1))
    return blocks[..., rows, :][..., columns]


def extremes(values: np.ndarray, outliers: float = 0.5) -> tuple[float, float]:
    """Without that percentage at each end; 0 if no value is finite."""
    usable = np.sort(values[np.isfinite(values)])  # for small arrays, much faster than percentiles
    skipped = int(outliers / 100 * len(usable))
    return (float(usable[skipped]), float(usable[-1 - skipped])) if len(usable) else (0.0, 0.0)


def contrast(values: np.ndarray) -> float:
    low, high = extremes(values)
    return high - low


def grain(images: np.ndarray, where: Mask) -> float:
    """The deviation of noise and uneven gain in some blocks. Two steps apart, blur no longer hides it."""
    along = [
        deviation((2 * image[..., 2:-2] - image[..., :-4] - image[..., 4:])[chosen[..., 2:-2]])
        for image, chosen in ((images, where), (images.mT, where.mT))
    ]
    return max(along) / 6**0.5


def grain_of_air(image: np.ndarray) -> float:
    """That of the lowest fifth of one image of line integrals."""
    finite = np.isfinite(image)
    smooth = uniform_filter(np.where(finite, image, np.max(image, where=finite, initial=0)), 5)
    return grain(image, smooth <= extremes(smooth[finite], 20)[0])


def widened(mask: Mask, rows: int = 1, columns: int = 1) -> Mask:
    return maximum_filter(mask, (2 * rows + 1, 2 * columns + 1), axes=(-2, -1))


def areas(mask: Mask) -> Mask:
    """Without points and lines: what remains lies in squares of two by two, or in pairs if there is one row."""
    step, (rows, columns) = int(mask.shape[-2] > 1), mask.shape[-2:]
    corners = [np.s_[..., r : rows - step + r, c : columns - 1 + c] for r in {0, step} for c in (0, 1)]
    whole, kept = np.logical_and.reduce([mask[corner] for corner in corners]), np.zeros_like(mask)
    for corner in corners:
        kept[corner] |= whole
    return kept


def beside(lit: Mask) -> Mask:
    """The blocks near either end of each row. Whatever covers both ends covers the middle too, as it turns."""
    before = lit.cumsum(-1, np.int16)
    return lit & (np.minimum(before - 1, before[..., -1:] - before) <= _BESIDE * lit.shape[-1])
