"""Statistics of many small regions of an image at once."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, label

from diffnaf.preparation.thumbnails import Mask

type Numbers = NDArray[np.intp]
type Pixels = tuple[Numbers, ...]

_STEPS = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


class Regions:
    """The connected parts of a mask. `pixels` are the rows and columns of them all, and `numbers` their regions."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        rows = np.flatnonzero(binary_dilation(mask.any(1)))  # most rows of a large image have none
        some = mask[rows]
        places, columns = np.nonzero(some)
        self.pixels: Pixels = rows[places], columns
        self.numbers = label(some, np.ones((3, 3)))[0][places, columns] - 1
        self.sizes = np.bincount(self.numbers)

    def mean(self, values: np.ndarray, numbers: Numbers | None = None) -> np.ndarray:
        """In each region, of values for its `pixels`, or for these region numbers. It is 0 where there are none."""
        numbers, count = self.numbers if numbers is None else numbers, len(self.sizes)
        return np.bincount(numbers, values, count) / np.maximum(np.bincount(numbers, minlength=count), 1)

    def rim(self, usable: Mask) -> tuple[Numbers, Pixels, Pixels, Pixels]:
        """Each step across an outline to a usable pixel: the region, and the pixels inside, outside and next beyond."""
        places, last = np.stack(self.pixels, -1), np.array(usable.shape) - 1
        outer, beyond = ((places + length * _STEPS[:, None]).clip(0, last).T for length in (1, 2))
        crossing = ~self._mask[*outer] & usable[*outer]
        inner, beyond = np.nonzero(crossing)[0], np.where(usable[*beyond], beyond, outer)
        return self.numbers[inner], tuple(places[inner].T), tuple(outer[:, crossing]), tuple(beyond[:, crossing])
