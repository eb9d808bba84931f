"""How much of a change to a volume is borne out by views that had no part in it."""

import numpy as np
import torch
from scipy.optimize import lsq_linear
from torch import Tensor
from torch.nn.functional import pad

from diffnaf.core.resolution import pixels_per_voxel
from diffnaf.inverse.data_term import DataTerm

_BLUR_RANGE = (-0.08, 0.04)  # the variance of the views' blur less the projector's, in squared voxels
_LEFT_BY_ANY_FIT = 0.004  # what a fit leaves even of a flawless scan
_UNEXPLAINED, _TRUST = (1.0, 1.1), (1.0, 0.4)


def trust_in_views(data: DataTerm, fitted: Tensor, noise: float) -> float:
    """The largest share that these views can vouch for.

    Where a fit leaves more unexplained than noise would, the scan has other flaws, such as rings or a wrong geometry.
    Withheld views have them too, and on a measured scan they confirmed twice as much as was true.
    """
    # Random signs keep each view's residual from cancelling the others', which is what the fit has arranged.
    signs = fitted.new_tensor(np.random.default_rng(0).choice([-1, 1], (len(data), 1, 1)))
    left = float(data.model.adjoint(data.weigh(data.residual(fitted)).mul_(signs)).std())
    return float(np.interp(left / np.hypot(noise, _LEFT_BY_ANY_FIT), _UNEXPLAINED, _TRUST))


def best_multiple(withheld: DataTerm, volume: Tensor, change: Tensor) -> float:
    """The multiple of the change that brings the volume closest to the truth, as these views estimate it.

    No scanner is exactly as sharp as the projector. A little blur is fitted too, or any change that happened to
    mimic it would be rewarded.
    """
    judge = withheld.with_full_ramp()
    predicted = judge.model(volume)
    terms = [judge.model(change), _blurring(predicted, judge), judge.measured - predicted]
    products = np.array(
        [[float((term * weighed).sum(dtype=torch.float64)) for term in terms] for weighed in map(judge.weigh, terms)]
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
