"""How far the object turned between two views, as the images themselves tell it."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from diffnaf.core.arrays import block_means
from diffnaf.preparation.radiographs import Stack

_BLOCKS_ACROSS = 24
_BLOCKS_IN_A_BLUR = 12  # how many of the smoothed blocks share their noise
_STANDARD_ERRORS = 5
_AT_REST = 0.15  # of the squared change in a usual step
_STEPS_AT_REST = 240  # in a turn, if each were as small as the play of a turntable


def steps_between(images: Stack, four: Sequence[int]) -> int | None:
    """From the second of four images to the third, if each lies one step from its other neighbour.

    It is 0 if they show the same, 1 if they are one more such step apart, 2 if clearly more, and None if unclear.
    """
    if images.shape[2] < 2:
        return None
    before, change, after = np.diff([_outline(image) for image in images[np.array(four)]], axis=0)
    usual, least = (before + after) / 2, min(_product(before, before), _product(after, after))
    noise = np.mean(np.square(np.diff([before, after], axis=1))) / 2
    error = noise / np.sqrt(max(before[0].size / _BLOCKS_IN_A_BLUR, 1))
    if not least > max(_STANDARD_ERRORS * error, 1e-10):
        return None  # as for a body of revolution, whose angles hardly matter
    size, off_course = _product(change, change), _product(change - usual, change - usual)
    # Views on either side of an object's mirror plane look alike too. Where steps are small, the change is then the
    # usual one. Where they are large, it is still more than a turntable's play.
    play = min(_AT_REST * least, (len(images) / _STEPS_AT_REST) ** 2 * least + 3 * error)
    if size < play and size < off_course + _AT_REST**2 * least:
        return 0
    typical = np.mean([np.sqrt(_product(each, each)) for each in (before, after)])
    along = _product(change, usual) / max(_product(usual, usual), 1e-20)
    if 0.6 < along < 1.6 and 0.5 < size / typical**2 < 1.8:
        return 1
    # An object that drifts also changes much, but not in the way that turning changes it.
    is_turning = along > 1.6 and along * _product(change, usual) > 0.7 * size
    return 2 if is_turning and size > 2.8 * max(_product(before, before), _product(after, after)) else None


def _outline(image: np.ndarray) -> np.ndarray:
    """[2, row, column]: of the even and the odd columns, so smooth that it changes evenly, and at one brightness."""
    values = np.nan_to_num(image[:, : image.shape[1] // 2 * 2].astype(np.float32), posinf=0, neginf=0)
    halves = np.stack([values[:, ::2], values[:, 1::2]])
    rows, columns = (max(side // _BLOCKS_ACROSS, 1) for side in halves.shape[1:])
    smooth = gaussian_filter(block_means(halves, (rows, columns)).astype(float), (0, 1, 1))
    return (smooth - smooth.mean()) / (smooth.std() or 1)


def _product(one: np.ndarray, other: np.ndarray) -> float:
    """The mean product. Taken between the two halves, it is free of their noise."""
    return float(np.mean(one * other[::-1]))
