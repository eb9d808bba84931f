"""Beam hardening: a thick path stops less of the beam than its length would say."""

from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn.functional import max_pool3d

from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.core.errors import InputError
from diffnaf.core.scan import Scan
from diffnaf.inverse.problem import Problem

_SIZE, _ITERATIONS = 64, 30
_ROUNDS = 3
_THICK = 0.35


def with_hardening_corrected(problem: Problem, strength: float | str) -> Problem:
    """Each line integral p becomes p + strength p²."""
    strength = hardening_strength(problem, strength)
    note = f"Corrected beam hardening with a strength of {strength:.3g}."
    return problem.with_scan(_corrected(problem.scan, strength).noting(note))


def hardening_strength(problem: Problem, strength: float | str) -> float:
    """The stated one. "auto" finds it, for an object of one material."""
    if strength == "auto":
        strength = 0.0
        for _ in range(_ROUNDS):  # the object's outline is truer once it is evener
            strength = _straightening(problem, strength)
    elif isinstance(strength, str) or not 0 <= strength < np.inf:
        raise InputError(f"`beam_hardening` must be auto, or a number of 0 or more, not {strength}.")
    return strength


def occupancy(values: Tensor) -> Tensor:
    """From 0 to 1. A voxel is matter if it is over half as dense as the fullest one nearby, where there is any."""
    nearby = max_pool3d(values[None], 5, 1, 2)[0]
    return (2 * values / nearby.clamp(min=0.5) - 0.5).clamp(0, 1)


def _corrected(scan: Scan, strength: float) -> Scan:
    return replace(scan, line_integrals=scan.line_integrals + strength * scan.line_integrals.clip(min=0) ** 2)


def _straightening(problem: Problem, guess: float) -> float:
    """The strength that makes the line integrals proportional to the paths through the object."""
    fit = RoughFit(problem.with_scan(_corrected(problem.scan, guess)).coarse(_SIZE))
    values = fit.fit(problem.scan.geometry[problem.sampled], _ITERATIONS)
    paths = fit.data.model(occupancy(values)).cpu().numpy()
    seen = fit.data.measured.cpu().numpy().clip(min=0) * fit.level.unit
    thick = (fit.level.scan.weights > 0) & (seen > _THICK * seen.max())  # thin paths depend on the outline's blur
    measured = 2 * seen[thick] / (1 + np.sqrt(1 + 4 * guess * seen[thick]))
    linear, square = np.linalg.lstsq(np.stack([measured, measured**2], 1), paths[thick])[0]
    return max(float(square / linear), 0) if linear > 0 else guess
