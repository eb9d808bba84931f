"""Fit NAF on the grid.

The field is evaluated once a step, on the whole grid, and the projector takes the line integrals. That serves every
ray of every view with about a hundredth of the queries that sampling along rays needs. The loss is the data term plus
total variation, at the weight that `tv` would choose: a fit this quick has no other defence against streaks and noise.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from diffnaf.core.grid import Grid
from diffnaf.core.resolution import match_to_grid
from diffnaf.core.scan import Scan
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import Level
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.inverse.variation import smooth_gradient
from diffnaf.methods.fields.fit import FIRST_FIT, FieldFit
from diffnaf.methods.fields.naf import Naf
from diffnaf.projector import Projector
from diffnaf.runtime.settings import Settings, seeded

_DEFAULT_STEPS, _PUBLISHED_STEPS = 100, 1500
_ADAM_BETAS = (0.8, 0.9)  # with a longer memory, the first steps' large gradients stall the rest
_HUBER_KNEE = 0.01  # of the typical attenuation
_FEWEST_VIEWS_PER_STEP = 16
_MOST_STEPS_PER_PASS = 8


class GridFit(FieldFit):
    def __init__(self, level: Level, settings: Settings) -> None:
        self.tv = TvFit(level, replace(settings, iterations=None))
        with seeded(settings.seed):
            super().__init__(Naf(level.grid.shape), level.unit, _ADAM_BETAS, settings)
        self._level, self._grid, self._measured = level, level.grid, level.data.in_units_of(1 / (level.unit or 1))
        self._smoothing = self.tv.weight * settings.variant.smoothing
        self.steps = settings.iterations or (_PUBLISHED_STEPS if settings.published else _DEFAULT_STEPS)

    def begin(self, portion: float = 1.0) -> None:
        grid = self._level.halved().grid
        coarse = self._term(match_to_grid(self._level.scan, grid), grid)
        self._descend(f"{FIRST_FIT} coarsely", [(1.0, coarse)], self.steps, None)
        self.refit(FIRST_FIT, None, portion)

    def refit(self, stage: str, pseudo: Scan | None, portion: float) -> None:
        terms = [(1.0, self._measured)]
        if pseudo is not None:
            terms.append((self._settings.variant.pseudo_weight, self._term(pseudo, self._grid)))
        self._descend(stage, terms, self.steps, portion)

    def _term(self, views: Scan, grid: Grid) -> DataTerm:
        return DataTerm(Projector(views.geometry, grid), views, self._settings.device)

    @torch.no_grad()
    def volume(self) -> Tensor:
        return self._field(self._grid.shape) * self._unit

    def _backward(self, terms: Sequence[tuple[float, DataTerm]], stage: str, step: int, share: float) -> None:
        grid = terms[0][1].model.grid
        values = self._field(grid.shape)
        gradient = smooth_gradient(values.detach(), grid, _HUBER_KNEE).mul_(self._smoothing)
        volume = values.detach() * self._unit
        for weight, term in terms:
            gradient.add_(term.gradient(volume, _batch(len(term), step)), alpha=weight / self._unit)
        values.backward(gradient.div_(grid.count))


def _batch(views: int, step: int) -> slice:
    stride = min(max(views // _FEWEST_VIEWS_PER_STEP, 1), _MOST_STEPS_PER_PASS)
    return slice(step % stride, None, stride)
