"""Statistical weights: rays that few photons got through count for less."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter

from diffnaf.core.arrays import deviation, in_shadow, roughness
from diffnaf.core.scan import Images, Scan
from diffnaf.preparation.thumbnails import Mask

_MODEL_ERROR = 0.005  # of the large line integrals: what voxels get wrong even without noise
_FULLY_TRUSTED = 0.75  # of the rays in the object's shadow
_BOUND = 0.1
_ENOUGH_PIXELS = 2**21


def statistical_weights(scan: Scan, starved: Mask) -> Images:
    """The inverse of each ray's variance, up to 1. A starved ray is only a bound, which must not hold the fit down."""
    if not starved.any():
        return _inverse_variances(scan)
    measured = _inverse_variances(replace(scan, weights=scan.weights * ~starved))
    return np.where(starved & (scan.weights > 0), np.float32(_BOUND), measured)


def _inverse_variances(scan: Scan) -> Images:
    """The scan's own weights are each pixel's share of the full beam.

    Brighter rays gain no more, since the solvers converge best on even weights.
    """
    # Smoothed, or noise would choose its own weight.
    photons = scan.weights * np.exp(-uniform_filter(scan.line_integrals, (1, 3, 3)).clip(-1, 30))
    some = slice(None, None, photons.size // _ENOUGH_PIXELS + 1)
    values, shadow = scan.line_integrals[some], in_shadow(scan.line_integrals[some]) & (scan.weights[some] > 0)
    if not shadow.any():
        return (scan.weights > 0).astype(np.float32)
    rough = roughness(np.where(shadow, values, np.nan)) * np.sqrt(photons[some, 1:-1, 1:-1])
    per_photon, model = deviation(rough) ** 2, (_MODEL_ERROR * np.percentile(values, 99)) ** 2 + 1e-20
    usual = model + per_photon / np.quantile(photons[some][shadow], 1 - _FULLY_TRUSTED)
    return np.minimum(usual * photons / np.maximum(model * photons + per_photon, 1e-30), 1).astype(np.float32)
