"""How noisy a scan is, told from its own images."""

import numpy as np
import torch

from diffnaf.data_term import DataTerm
from diffnaf.field_of_view import in_shadow
from diffnaf.prepare import match_to_grid
from diffnaf.scan import Scan

_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6745
_ENOUGH_PIXELS = 2**23


def pixel_noise(scan: Scan) -> float:
    """The deviation of a line integral in the object's shadow.

    Second differences along both rows and columns leave little of the object, and their median ignores its edges.
    """
    scan = scan[:: scan.weights.size // _ENOUGH_PIXELS + 1]
    values = np.where(scan.weights > 0, scan.line_integrals, np.nan)
    rough = np.diff(np.diff(values, 2, axis=1), 2, axis=2) / 6
    shadow = in_shadow(scan.line_integrals)[:, 1:-1, 1:-1]
    usable = rough[shadow & np.isfinite(rough)]
    return float(np.median(np.abs(usable))) / _MEDIAN_OF_ABSOLUTE_NORMAL if len(usable) else 0.0


def noise_in_gradient(scan: Scan, data: DataTerm) -> float:
    """The deviation, in 1/mm, that a scan's noise gives the gradient of the data term made from it."""
    white = np.random.default_rng(0).standard_normal(scan.geometry.shape, np.float32)
    matched = match_to_grid(Scan(scan.geometry, white, scan.weights), data.projector.grid).line_integrals
    gradient = data.projector.adjoint(data.weigh(torch.from_numpy(matched).to(data.measured.device)))
    return pixel_noise(scan) * float(gradient.std())
