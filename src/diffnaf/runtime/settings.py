"""What a reconstruction method is given besides the scan and the grid."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from math import inf
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.grid import Grid
from diffnaf.runtime.devices import free_memory
from diffnaf.runtime.progress import Budget, Progress, silent
from diffnaf.runtime.ranks import local_rank_count

CPU = torch.device("cpu")

# Given a stage's name and a way to make its tensors, returns them: made now, or kept from an earlier run.
Keep = Callable[[str, Callable[[], Sequence[Tensor]]], Sequence[Tensor]]


def keep_nothing(stage: str, make: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
    return make()


@dataclass(frozen=True)
class Variant:
    """Parts of the Diff-NAF loop to change, for an ablation.

    With `labels` "none", each round only takes more steps. `pseudo_weight` is the paper's w2, and `smoothing` a factor
    on the total variation in `naf`'s loss.
    """

    new_views: Literal["apgps", "midpoints", "random"] = "apgps"
    labels: Literal["refined", "unrefined", "none"] = "refined"
    pseudo_weight: float = 1.0
    smoothing: float = 1.0

    def __post_init__(self) -> None:
        for part in fields(self):
            value, choices = getattr(self, part.name), get_args(part.type)
            if not (value in choices if choices else 0 <= value < inf):
                raise InputError(f"{part.name} must be {' or '.join(choices) or '0 or more'}, not {value}.")


@dataclass(frozen=True)
class Settings:
    """`None` leaves a choice to the method. `start` gives a first guess on any grid. `memory` is in GB."""

    device: torch.device = CPU
    iterations: int | None = None
    rounds: int | None = None
    weights: Path | None = None
    seed: int = 0
    fast: bool = False
    progress: Progress = silent
    keep: Keep = keep_nothing
    published: bool = False
    variant: Variant = field(default_factory=Variant)
    tv_weight: float | None = None
    start: Callable[[Grid], np.ndarray] | None = None
    memory: float | None = None
    budget: Budget = field(default_factory=Budget)

    def __post_init__(self) -> None:
        for name, least in ("iterations", 1), ("rounds", 0), ("seed", 0):
            if (value := getattr(self, name)) is not None and not least <= value < 2**63:
                raise InputError(f"`{name}` must be a whole number of {least} or more, not {value}.")
        if self.tv_weight is not None and not 0 < self.tv_weight < inf:
            raise InputError(f"`tv_weight` must be above 0, not {self.tv_weight}. It is usually 0.002 to 0.05.")
        if self.memory is not None and not self.memory > 0:
            raise InputError(f"`memory` must be above 0 GB, not {self.memory}.")

    def room(self) -> float:
        """The bytes that this process may take on its device."""
        sharers = local_rank_count() if self.device.type == "cpu" else 1
        return min(free_memory(self.device) / sharers, 1e9 * (self.memory or inf))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for a block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
