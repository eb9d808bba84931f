"""Beam hardening: a thick path stops less of the beam than its length would say."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import max_pool3d

from diffnaf.calibration.rough_fit import RoughFit, some_views
from diffnaf.core.errors import InputError
from diffnaf.core.scan import Scan

_SIZE, _ITERATIONS = 64, 30
_ROUNDS = 3
_THICK = 0.35


def with_hardening_corrected(scan: Scan, strength: float | str, device: torch.device) -> Scan:
    """Each line integral p becomes p + strength p². "auto" finds the strength, for an object of one material."""
    if strength == "auto":
        strength = 0.0
        for _ in range(_ROUNDS):  # the object's outline is truer once it is evener
            strength = _straightening(scan[some_views(len(scan))], strength, device)
    elif isinstance(strength, str) or not 0 <= strength < np.inf:
        raise InputError(f"`beam_hardening` must be auto, or a number of 0 or more, not {strength}.")
    return _corrected(scan, strength).noting(f"Corrected beam hardening with a strength of {strength:.3g}.")


def _corrected(scan: Scan, strength: float) -> Scan:
    return replace(scan, line_integrals=scan.line_integrals + strength * scan.line_integrals.clip(min=0) ** 2)


def _straightening(scan: Scan, guess: float, device: torch.device) -> float:
    """The strength that makes the line integrals proportional to the paths through the object."""
    fit = RoughFit(_corrected(scan, guess), _SIZE, device)
    values = fit.fit(scan.geometry, _ITERATIONS)
    # A voxel is matter if it is over half as dense as the fullest one nearby, where there is any.
    nearby = max_pool3d(values[None], 5, 1, 2)[0]
    paths = fit.data.projector((2 * values / nearby.clamp(min=0.5) - 0.5).clamp(0, 1)).cpu().numpy()
    seen = fit.data.measured.cpu().numpy().clip(min=0) * fit.unit
    thick = (fit.binned.weights > 0) & (seen > _THICK * seen.max())  # thin paths depend on the outline's blur
    measured = 2 * seen[thick] / (1 + np.sqrt(1 + 4 * guess * seen[thick]))
    linear, square = np.linalg.lstsq(np.stack([measured, measured**2], 1), paths[thick])[0]
    return max(float(square / linear), 0) if linear > 0 else guess
