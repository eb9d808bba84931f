"""What a reconstruction method is given besides the scan and the grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from diffnaf.errors import InputError
from diffnaf.progress import Progress, silent

CPU = torch.device("cpu")

# Given a stage's name and a way to make its tensors, returns them: made now, or kept from an earlier run.
Keep = Callable[[str, Callable[[], Sequence[Tensor]]], Sequence[Tensor]]


def _keep_nothing(stage: str, make: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
    return make()


@dataclass(frozen=True)
class Settings:
    """`None` leaves a choice to the method."""

    device: torch.device = CPU
    iterations: int | None = None
    rounds: int | None = None
    weights: Path | None = None
    seed: int = 0
    fast: bool = False
    progress: Progress = silent
    keep: Keep = _keep_nothing

    def __post_init__(self) -> None:
        for name, least in ("iterations", 1), ("rounds", 0), ("seed", 0):
            if (value := getattr(self, name)) is not None and not least <= value < 2**63:
                raise InputError(f"--{name} must be a whole number of {least} or more, not {value}.")
