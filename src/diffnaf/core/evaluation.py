"""How close a volume is to a reference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from skimage.metrics import structural_similarity

from diffnaf.core.arrays import as_array
from diffnaf.core.errors import InputError
from diffnaf.core.volume import Volume

_WINDOW = 7


@dataclass(frozen=True)
class Scores:
    """`ssim` is None where a side is shorter than its window of 7 voxels."""

    psnr: float
    ssim: float | None
    rmse: float
    data_range: float


def evaluate(values: ArrayLike | Volume, reference: ArrayLike | Volume, data_range: float | None = None) -> Scores:
    """PSNR in dB, SSIM and RMS error. `data_range` defaults to the reference's largest value less its smallest."""
    if isinstance(values, Volume) and isinstance(reference, Volume) and not values.grid.may_be(reference.grid):
        grid = values.grid
        raise InputError(f"The volume has {grid} about {grid.centre}, unlike its reference. Give one grid.")
    values, reference = (as_array(v.values if isinstance(v, Volume) else v, np.float32) for v in (values, reference))
    if values.shape != reference.shape:
        raise InputError(f"The volume has shape {values.shape} and the reference {reference.shape}. Give one grid.")
    data_range = float(np.ptp(reference)) if data_range is None else data_range
    if not 0 < data_range < np.inf:
        raise InputError(f"The data range is {data_range}. Give one above 0.")
    similar = None
    if min(values.shape) >= _WINDOW:
        similar = float(structural_similarity(reference, values, win_size=_WINDOW, data_range=data_range))
    return Scores(psnr(values, reference, data_range), similar, rms(values - reference), data_range)


def psnr(values: np.ndarray, reference: np.ndarray, data_range: float) -> float:
    error = rms(values - reference)
    return float(20 * np.log10(data_range / error)) if error else np.inf


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values), dtype=float)))
