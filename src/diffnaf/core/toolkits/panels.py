"""What toolkits need of a detector that they describe by one pixel size and a rotation."""

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry

_TOLERANCE = 1e-5


def common_pitch(geometry: Geometry, toolkit: str) -> Floats:
    """Between rows and between columns."""
    pitch, skew = geometry.pitch.mean(0), geometry.unit_steps.prod(1).sum(1)
    if max(np.abs(geometry.pitch / pitch - 1).max(), np.abs(skew).max()) > _TOLERANCE:
        raise InputError(f"{toolkit} needs rectangular pixels of one size in all views. Use ASTRA's vectors instead.")
    return pitch
