"""How noisy a scan is, told from its own images."""

import numpy as np
import torch

from diffnaf.core.arrays import deviation, in_shadow, roughness
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid
from diffnaf.core.scan import Images, Scan
from diffnaf.inverse.data_term import DataTerm

_ENOUGH_PIXELS = 2**23
_TRUSTED = 0.3  # of the largest weight; rays below it may be guesses, which have no noise


def pixel_noise(scan: Scan) -> float:
    """The deviation of a line integral of weight 1 in the object's shadow."""
    scan = scan[:: scan.weights.size // _ENOUGH_PIXELS + 1]
    rough = roughness(np.where(trusted(scan), scan.line_integrals, np.nan))
    return deviation((rough * np.sqrt(scan.weights[:, 1:-1, 1:-1]))[in_shadow(scan.line_integrals)[:, 1:-1, 1:-1]])


def trusted(scan: Scan) -> np.ndarray:
    return scan.weights > _TRUSTED * scan.weights.max()


def white_noise(scan: Scan) -> Scan:
    """The same rays with noise alone, of deviation 1 at weight 1."""
    white = np.random.default_rng(0).standard_normal(scan.geometry.shape, np.float32)
    white /= np.sqrt(np.where(scan.weights > 0, scan.weights, 1))
    return Scan(scan.geometry, white, scan.weights)


def matched_noise(scan: Scan, grid: Grid) -> Images:
    return match_to_grid(white_noise(scan), grid).line_integrals


def noise_in_gradient(scan: Scan, data: DataTerm) -> float:
    """The deviation, in 1/mm, that a scan's noise gives the gradient of the data term made from it."""
    matched = matched_noise(scan, data.model.grid)
    gradient = data.model.adjoint(data.weigh(torch.from_numpy(matched).to(data.measured.device)))
    return pixel_noise(scan) * float(gradient.std())
