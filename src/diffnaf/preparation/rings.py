"""The detector's uneven gain, told from the views themselves where there is no flat field."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from diffnaf.core.arrays import deviation, without_specks
from diffnaf.core.scan import Images, Scan

_FEWEST_VIEWS = 8
_FEWEST_AIR_PIXELS = 100
_MOSTLY = 0.9


def fixed_pattern(scan: Scan, air: NDArray[np.bool_] | None) -> Images | None:
    """What every view has added to it, if that stands out from the noise. `air` is [view, row, column].

    An object's own rings about the axis stay in place too. They are spared because the pattern is limited to the
    strength that it has in air.
    """
    if len(scan) < _FEWEST_VIEWS:
        return None
    even, odd = (_mean(scan[start::2]) for start in (0, 1))
    mean, usable = (even + odd) / 2, (scan.weights > 0).mean(0) > _MOSTLY
    open_air = usable & (air.mean(0) > _MOSTLY if air is not None else False)
    judged = open_air if open_air.sum() >= _FEWEST_AIR_PIXELS else usable
    total, noise = (deviation((image - without_specks(image))[judged]) for image in (mean, (even - odd) / 2))
    if not total > max(1.2 * noise, 1e-3):
        return None
    # The median keeps the object's edges, but on their slopes it keeps the pattern too.
    excess = (mean - without_specks(mean)).clip(-4 * total, 4 * total)
    smooth = mean - excess
    detail = smooth - gaussian_filter(smooth, 2)
    excess += detail * np.exp(-gaussian_filter(detail**2, 2) / total**2)
    return (excess * usable * (1 - (noise / total) ** 2)).astype(np.float32)


def _mean(scan: Scan) -> Images:
    total = scan.weights.sum(0)
    return np.einsum("vrc,vrc->rc", scan.line_integrals, scan.weights) / np.where(total > 0, total, np.float32(1))
