"""Which of a scan's views to read."""

import numpy as np
from numpy.typing import NDArray

from diffnaf.errors import InputError


def evenly_spread(available: int, wanted: int | None) -> NDArray[np.intp]:
    """The indices of `wanted` views, starting with the first; all of them for None."""
    if wanted is None:
        return np.arange(available)
    if not 1 <= wanted <= available:
        raise InputError(f"Cannot take {wanted} views of the scan's {available}. Give --views from 1 to {available}.")
    return np.arange(wanted) * available // wanted
