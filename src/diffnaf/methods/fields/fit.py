"""The one loop that fits every field to views."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from diffnaf.core.scan import Scan
from diffnaf.inverse.level import Level
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.methods.result import Result
from diffnaf.runtime.settings import Settings

FIRST_FIT = "Fitting the field"
_WARM_UP_STEPS = 10
_STEPS_PER_CHECKPOINT = 1000


class FieldFit(ABC):
    """A field, and all that it takes to fit it further. Kinds differ in how they take the loss's gradient.

    The field's values are in `unit`s, the object's typical attenuation, which is 0 for an empty scan.
    """

    steps: int
    tv: TvFit | None = None

    def __init__(self, field: Any, unit: float, betas: tuple[float, float], settings: Settings) -> None:
        self._field, self._unit, self._settings = field.to(settings.device), unit, settings
        self._optimiser = torch.optim.Adam(field.parameter_groups(), betas=betas, eps=1e-15, fused=True)
        self._rates = [group["lr"] for group in self._optimiser.param_groups]
        for parameter in field.parameters():  # as Adam would later, so that there is a state to resume into
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self._optimiser.state[parameter] = {"step": parameter.new_zeros(()), **moments}

    @abstractmethod
    def begin(self, portion: float = 1.0) -> None:
        """The first fit to the measured views. Under a budget of seconds, it takes this portion of what is left."""

    @abstractmethod
    def refit(self, stage: str, pseudo: Scan | None, portion: float) -> None:
        """Go on fitting to the measured views, and to pseudo-labels."""

    @abstractmethod
    def volume(self) -> Tensor:
        """In 1/mm."""

    @abstractmethod
    def _backward(self, terms: Any, stage: str, step: int, share: float) -> None:
        """Leave the loss's gradient in the field's parameters."""

    def result(self, rounds: int | None = None) -> Result:
        return Result(self.volume(), None if self._settings.budget.seconds else self.steps, rounds, self.tv)

    def _pace(self, step: int, share: float) -> float:
        return min(1, (step + 1) / _WARM_UP_STEPS, 2 * (1 - share))

    def _descend(self, stage: str, terms: Any, count: int, portion: float | None) -> None:
        """For `count` steps, unless the budget has seconds and the stage a portion of them."""
        if not self._unit:
            return
        budget, progress = self._settings.budget, self._settings.progress
        state = [*self._field.state_dict().values(), *self._moments()]

        def take(steps: Iterable[tuple[int, float]]) -> list[Tensor]:
            for step, share in steps:
                for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
                    group["lr"] = rate * self._pace(step, share)
                self._optimiser.zero_grad()
                self._backward(terms, stage, step, share)
                self._optimiser.step()
                if portion:
                    budget.show_volume(stage, self.volume)
            return state

        if budget.seconds and portion:
            take(budget.timed_steps(progress, stage, portion))
        else:
            for first in range(0, count, _STEPS_PER_CHECKPOINT):
                part = budget.counted_steps(progress, stage, count, range(first, first + _STEPS_PER_CHECKPOINT))
                kept = self._settings.keep(f"{stage}, from step {first}", partial(take, part))
                for tensor, stored in zip(state, kept, strict=True):
                    tensor.copy_(stored)
        budget.show_volume(stage, self.volume, finished=True)

    def _moments(self) -> list[Tensor]:
        return [tensor for slots in self._optimiser.state.values() for tensor in slots.values()]


MakeFit = Callable[[Level, Settings], FieldFit]


def fitted(make_fit: MakeFit, problem: Problem, settings: Settings) -> Result:
    """A field fitted to the measured views alone."""
    fit = make_fit(problem.fine, settings)
    fit.begin()
    return fit.result()
