"""How noisy a scan is, told from its own images."""

from dataclasses import replace

import numpy as np

from diffnaf.core.arrays import deviation, in_shadow, roughness
from diffnaf.core.scan import Scan

_ENOUGH_PIXELS = 2**23
_TRUSTED = 0.3  # of the largest weight; rays below it may be guesses, which have no noise


def pixel_noise(scan: Scan) -> float:
    """The deviation of a line integral of weight 1 in the object's shadow."""
    scan = scan[:: scan.weights.size // _ENOUGH_PIXELS + 1]
    values = np.where(trusted(scan), scan.line_integrals, np.nan)
    weights, shadow = np.sqrt(scan.weights), in_shadow(scan.line_integrals)
    if values.shape[1] < 3:
        return deviation((np.diff(values, 4) / np.sqrt(70) * weights[..., 2:-2])[shadow[..., 2:-2]])
    return deviation((roughness(values) * weights[:, 1:-1, 1:-1])[shadow[:, 1:-1, 1:-1]])


def trusted(scan: Scan) -> np.ndarray:
    return scan.weights > _TRUSTED * scan.weights.max()


def noise_alone(scan: Scan, level: float | None = None) -> Scan:
    """The same rays with white noise and nothing else: as much as they have, or `level` at weight 1."""
    white = np.random.default_rng(0).standard_normal(scan.geometry.shape, np.float32)
    white *= (pixel_noise(scan) if level is None else level) / np.sqrt(np.where(scan.weights > 0, scan.weights, 1))
    return replace(scan, line_integrals=white)
