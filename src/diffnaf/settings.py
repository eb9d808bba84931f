"""What a reconstruction method is given besides the scan and the grid."""

from dataclasses import dataclass
from pathlib import Path

import torch

from diffnaf.errors import InputError
from diffnaf.progress import Progress, silent

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Settings:
    """`None` leaves a choice to the method."""

    device: torch.device = CPU
    iterations: int | None = None
    rounds: int | None = None
    weights: Path | None = None
    seed: int = 0
    progress: Progress = silent

    def __post_init__(self) -> None:
        for name, least in ("iterations", 1), ("rounds", 0), ("seed", 0):
            if (value := getattr(self, name)) is not None and not least <= value < 2**63:
                raise InputError(f"--{name} must be a whole number of {least} or more, not {value}.")
