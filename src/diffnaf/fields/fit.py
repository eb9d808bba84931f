"""Fit a field to views.

The field is evaluated once a step, on the whole grid, and the projector takes the line integrals. That serves every
ray of every view with about a hundredth of the queries that sampling along rays needs. The loss is the data term plus
total variation, at the weight that `tv` would choose: a fit this quick has no other defence against streaks and noise.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from diffnaf.classical.tv import TvFit
from diffnaf.data_term import DataTerm
from diffnaf.fields.naf import Naf
from diffnaf.grid import Grid
from diffnaf.progress import steps
from diffnaf.resolution import match_to_grid
from diffnaf.scan import Scan
from diffnaf.seeding import seeded
from diffnaf.settings import Settings
from diffnaf.variation import smooth_gradient

DEFAULT_STEPS = 100
_WARM_UP_STEPS = 10
_ADAM_BETAS = (0.8, 0.9)  # with a longer memory, the first steps' large gradients stall the rest
_HUBER_KNEE = 0.01  # of the typical attenuation
_FEWEST_VIEWS_PER_STEP = 16
_MOST_STEPS_PER_PASS = 8


class FieldFit:
    """A field fitted to a scan, first at half the resolution, and ready to be fitted further."""

    def __init__(self, scan: Scan, grid: Grid, settings: Settings) -> None:
        self._grid, self._settings = grid, settings
        with seeded(settings.seed):
            self._field = Naf(grid.shape).to(settings.device)
        self._optimiser = torch.optim.Adam(self._field.parameter_groups(), betas=_ADAM_BETAS, eps=1e-15, fused=True)
        self._rates = [group["lr"] for group in self._optimiser.param_groups]
        for parameter in self._field.parameters():  # as Adam would later, so that there is a state to resume into
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self._optimiser.state[parameter] = {"step": parameter.new_zeros(()), **moments}

        fit = TvFit(scan, grid, settings)
        self._measured, self._unit, self._smoothing = fit.data.in_units_of(1 / (fit.unit or 1)), fit.unit, fit.weight

        coarse_grid = grid.with_shape(np.ceil(np.divide(grid.shape, 2)))
        coarse = DataTerm(match_to_grid(scan, coarse_grid), coarse_grid, settings.device)
        self._descend("Fitting the field coarsely", [(1.0, coarse)])
        self.refit("Fitting the field")

    def refit(self, stage: str, extra: Sequence[tuple[float, DataTerm]] = ()) -> None:
        """Go on fitting to the measured views, and to weighted extra terms."""
        self._descend(stage, [(1.0, self._measured), *extra])

    @torch.no_grad()
    def volume(self) -> Tensor:
        return self._field(self._grid.shape) * self._unit

    def _descend(self, stage: str, terms: Sequence[tuple[float, DataTerm]]) -> None:
        if not self._unit:  # nothing attenuates
            return
        state = [
            tensor for parameter, slots in self._optimiser.state.items() for tensor in (parameter, *slots.values())
        ]

        def descended() -> list[Tensor]:
            self._take_steps(stage, terms)
            return state

        for tensor, kept in zip(state, self._settings.keep(stage, descended), strict=True):
            tensor.detach().copy_(kept.detach())

    def _take_steps(self, stage: str, terms: Sequence[tuple[float, DataTerm]]) -> None:
        grid, count = terms[0][1].projector.grid, self._settings.iterations or DEFAULT_STEPS
        for step in steps(self._settings.progress, stage, count):
            for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
                group["lr"] = rate * min(1, (step + 1) / _WARM_UP_STEPS, 2 * (1 - step / count))
            self._optimiser.zero_grad()
            values = self._field(grid.shape)
            gradient = smooth_gradient(values.detach(), grid, _HUBER_KNEE).mul_(self._smoothing)
            volume = values.detach() * self._unit
            for weight, term in terms:
                gradient.add_(term.gradient(volume, _batch(len(term), step)), alpha=weight / self._unit)
            values.backward(gradient.div_(grid.count))
            self._optimiser.step()


def naf(scan: Scan, grid: Grid, settings: Settings) -> Tensor:
    """A neural attenuation field fitted to the measured views alone."""
    return FieldFit(scan, grid, settings).volume()


def _batch(views: int, step: int) -> slice:
    stride = min(max(views // _FEWEST_VIEWS_PER_STEP, 1), _MOST_STEPS_PER_PASS)
    return slice(step % stride, None, stride)
