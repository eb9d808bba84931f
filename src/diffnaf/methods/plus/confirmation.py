"""How much of a change to a volume is borne out by views that had no part in it."""

import numpy as np
from scipy.optimize import lsq_linear
from torch import Tensor
from torch.nn.functional import pad

from diffnaf.core.field_of_view import worst_tilt
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import pixels_per_voxel
from diffnaf.inverse.data_term import DataTerm

_BLUR_RANGE = (-0.08, 0.04)  # the variance of the views' blur less the projector's, in squared voxels


def confirmed_share(withheld: DataTerm, volume: Tensor, change: Tensor, views: Geometry, whole: Grid) -> float:
    """From 0 to 1. What faces a gap in the arc of all the `views` is changed too, and no view can judge it."""
    judged = 1 - worst_tilt(views, whole) / 90
    return float(np.clip(judged * best_multiple(withheld, volume, change), 0, 1))


def best_multiple(withheld: DataTerm, volume: Tensor, change: Tensor) -> float:
    """The multiple of the change that brings the volume closest to the truth, as these views estimate it.

    No scanner is exactly as sharp as the projector. A little blur is fitted too, or any change that happened to
    mimic it would be rewarded.
    """
    predicted = withheld.model(volume)
    products = withheld.volume_products(
        [withheld.model(change), _blurring(predicted, withheld), withheld.measured - predicted]
    )
    if not (np.isfinite(products).all() and products[0, 0] > 0):
        return 0.0
    root = np.linalg.cholesky(products / products[0, 0] + 1e-6 * np.eye(3)).T
    return float(lsq_linear(root[:, :2], root[:, 2], tuple(zip((-np.inf, np.inf), _BLUR_RANGE, strict=True))).x[0])


def _blurring(views: Tensor, data: DataTerm) -> Tensor:
    """What a blur adds to the views, for each squared voxel of its variance."""
    rows, columns = (pixels_per_voxel(data.model.geometry, data.model.grid) ** 2 / 2).tolist()
    padded = pad(views, [1] * 4, mode="replicate")
    return rows * padded.diff(2, 1)[:, :, 1:-1] + columns * padded.diff(2, 2)[:, 1:-1]
