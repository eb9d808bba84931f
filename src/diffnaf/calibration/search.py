"""Fit a geometry's free parameters together with the volume."""

from collections.abc import Iterable

import numpy as np
import torch

from diffnaf.calibration.moves import Move
from diffnaf.calibration.observability import shown_part
from diffnaf.calibration.rough_fit import RoughFit
from diffnaf.core.geometry import Floats, Geometry

_FIRST_ITERATIONS, _ITERATIONS = 10, 3
_PROBE_IN_VOXELS = 0.25
_LONGEST_STEP_IN_VOXELS = 1.0
_SETTLED_IN_VOXELS = 0.004
# The volume absorbs much of any error, so a plain Gauss-Newton step falls short.
_STRETCH, _MOMENTUM = 1.2, 0.8
_DAMPING = 0.02


def search(fit: RoughFit, nominal: Geometry, move: Move, amounts: Floats, rounds: Iterable[int]) -> Floats:
    """Better [group, parameter] amounts, from these. What the views cannot show stays as it is."""
    shown = shown_part(fit.level, nominal, move) if move.shifts_shadows else np.eye(move.parameters)
    voxel, velocity = fit.level.grid.voxel[0], np.zeros_like(amounts)
    for number in rounds:
        volume = fit.fit(move.apply(nominal, amounts[move.groups]), _ITERATIONS if number else _FIRST_ITERATIONS)

        def seen(change: Floats, at: Floats = amounts, volume: torch.Tensor = volume) -> torch.Tensor:
            return fit.level.projector(move.apply(nominal, (at + change)[move.groups]))(volume)

        probe = _PROBE_IN_VOXELS * voxel
        slopes = torch.stack([(seen(way) - seen(-way)) / (2 * probe) for way in probe * np.eye(move.parameters)])
        weighed = torch.stack([fit.data.weigh(slope) for slope in slopes])
        terms = torch.cat([slopes, fit.data.residual(volume)[None]])
        products = np.zeros((len(amounts), move.parameters, move.parameters + 1))
        np.add.at(products, move.groups, torch.einsum("pvrc,qvrc->vpq", weighed, terms).cpu().numpy())
        curvature, gradient = shown @ products[..., :-1] @ shown, shown @ products[..., -1:]
        # It holds back what the views hardly show, such as a source's distance.
        damping = _DAMPING * np.trace(curvature.mean(0)) / move.parameters + 1e-30
        step = -np.linalg.solve(curvature + damping * np.eye(move.parameters), gradient)[..., 0]
        velocity = _STRETCH * step + _MOMENTUM * velocity * (velocity * step > 0)
        longest = _LONGEST_STEP_IN_VOXELS * voxel
        velocity = move.restrain(amounts + velocity.clip(-longest, longest)) - amounts
        amounts = amounts + velocity
        if np.abs(velocity).max() < _SETTLED_IN_VOXELS * voxel:
            break
    return amounts
