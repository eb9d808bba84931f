"""Which rays of another frame show the same object as this one."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter
from torch import Tensor

from diffnaf.core.arrays import in_shadow
from diffnaf.core.evaluation import rms
from diffnaf.core.scan import Images
from diffnaf.inverse.data_term import DataTerm

_SMOOTHING, _REACH = 2.0, 5  # in pixels
_SURPRISING = 3.0  # times the usual error


def usual_error(withheld: DataTerm, volume: Tensor) -> float:
    """With which the volume predicts its own frame's withheld views."""
    shadow = in_shadow(withheld.measured.cpu().numpy())
    return rms(_local_errors(withheld, volume)[shadow]) if shadow.any() else 0.0


def trust_in(other: DataTerm, moved: Tensor, usual: float) -> Images:
    """About 1, and 0 about the rays that the moved volume fails to predict: there something came or went."""
    nearby = maximum_filter(np.abs(_local_errors(other, moved)), _REACH, axes=(1, 2))
    # Smooth, since a step in the weights would ring in the ramp filter.
    surprise = gaussian_filter(nearby, _SMOOTHING, axes=(1, 2)) / (_SURPRISING * usual + 1e-12)
    return 1 / (1 + surprise.clip(max=100) ** 6)


def trusted_share(other: DataTerm, trust: Images) -> float:
    """Of the object's shadow."""
    shadow = in_shadow(other.measured.cpu().numpy())
    return float(trust[shadow].mean()) if shadow.any() else 0.0


def _local_errors(data: DataTerm, volume: Tensor) -> Images:
    return gaussian_filter(data.residual(volume).cpu().numpy(), _SMOOTHING, axes=(1, 2))
