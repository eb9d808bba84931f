"""The simultaneous algebraic reconstruction technique (Andersen and Kak, 1984), one view at a time."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from diffnaf.inverse.problem import Problem
from diffnaf.methods.result import Result
from diffnaf.projector import Projector
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings

_DEFAULT_UPDATES = 400
_FEWEST_SWEEPS, _MOST_SWEEPS = 2, 20


def sart(problem: Problem, settings: Settings) -> Result:
    """`iterations` sweeps through the views in random order, keeping attenuation at 0 or more."""
    scan, grid = problem.fine.matched(), problem.fine.grid
    projector, volume = Projector(scan.geometry, grid), torch.zeros(grid.shape, device=settings.device)
    measured, weights = (torch.from_numpy(array).to(settings.device) for array in (scan.line_integrals, scan.weights))
    # A ray that only grazes the volume would turn its noise into huge values there.
    gains = weights / projector(torch.ones_like(volume)).clamp(min=grid.extent.min() / 4)

    sweeps = settings.iterations or int(np.clip(_DEFAULT_UPDATES // len(scan), _FEWEST_SWEEPS, _MOST_SWEEPS))

    def swept(sweep: int, order: np.ndarray) -> list[Tensor]:
        for update in steps(settings.progress, f"SART, sweep {sweep} of {sweeps}", len(order)):
            view = slice(order[update], order[update] + 1)
            single = projector[view]
            correction = single.adjoint(gains[view] * (measured[view] - single(volume)))
            coverage = single.adjoint(weights[view])
            volume.addcdiv_(correction, coverage.clamp_(min=1e-3 * float(coverage.max()) or 1.0)).clamp_(min=0)
        return [volume]

    random = np.random.default_rng(settings.seed)
    for sweep in range(1, sweeps + 1):
        (volume,) = settings.keep(f"SART, sweep {sweep}", partial(swept, sweep, random.permutation(len(scan))))
        settings.budget.show_volume(f"SART, sweep {sweep}", volume.clone, finished=True)
    return Result(volume, sweeps)
