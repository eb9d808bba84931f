"""Fit a field to views.

The field is evaluated once a step, on the whole grid, and the projector takes the line integrals. That serves every
ray of every view with about a hundredth of the queries that sampling along rays needs.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from diffnaf.data_term import DataTerm
from diffnaf.fields.naf import Naf
from diffnaf.grid import Grid
from diffnaf.prepare import match_to_grid
from diffnaf.progress import steps
from diffnaf.scan import Scan
from diffnaf.seeding import seeded
from diffnaf.settings import Settings

DEFAULT_STEPS = 100
_COARSE_STEPS_PER_STEP = 2
_WARM_UP_STEPS = 10
_FEWEST_VIEWS_PER_STEP = 5
_MOST_STEPS_PER_PASS = 8


class FieldFit:
    """A field fitted to a scan, first at half the resolution, and ready to be fitted further."""

    def __init__(self, scan: Scan, grid: Grid, settings: Settings) -> None:
        self._grid, self._settings = grid, settings
        self._steps = settings.iterations or DEFAULT_STEPS
        with seeded(settings.seed):
            self._field = Naf(grid.shape).to(settings.device)
        self._optimiser = torch.optim.AdamW(self._field.parameter_groups(), betas=(0.9, 0.99), eps=1e-15, fused=True)
        self._rates = [group["lr"] for group in self._optimiser.param_groups]

        coarse_grid = grid.with_shape(np.ceil(np.divide(grid.shape, 2)))
        coarse = DataTerm(match_to_grid(scan, coarse_grid), coarse_grid, settings.device)
        self._unit = coarse.typical_attenuation()
        self._descend("Fitting the field coarsely", [(1.0, coarse)], _COARSE_STEPS_PER_STEP * self._steps)
        self._measured = DataTerm(match_to_grid(scan, grid), grid, settings.device)
        self.refit("Fitting the field")

    def refit(self, stage: str, extra: Sequence[tuple[float, DataTerm]] = ()) -> None:
        """Go on fitting to the measured views, and to weighted extra terms."""
        self._descend(stage, [(1.0, self._measured), *extra], self._steps)

    @torch.no_grad()
    def volume(self) -> Tensor:
        return self._field(self._grid.shape) * self._unit

    def _descend(self, stage: str, terms: Sequence[tuple[float, DataTerm]], count: int) -> None:
        if not self._unit:  # nothing attenuates
            return
        grid = terms[0][1].projector.grid
        for step in steps(self._settings.progress, stage, count):
            for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
                group["lr"] = rate * min(1, (step + 1) / _WARM_UP_STEPS, 2 * (1 - step / count))
            self._optimiser.zero_grad()
            values = self._field(grid.shape)
            volume = values.detach() * self._unit
            gradient = sum(weight * term.gradient(volume, _batch(len(term), step)) for weight, term in terms)
            values.backward(gradient / (self._unit * grid.count))
            self._optimiser.step()


def naf(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    """A neural attenuation field fitted to the measured views alone."""
    return FieldFit(scan, grid, settings).volume()


def _batch(views: int, step: int) -> slice:
    stride = min(max(views // _FEWEST_VIEWS_PER_STEP, 1), _MOST_STEPS_PER_PASS)
    return slice(step % stride, None, stride)
