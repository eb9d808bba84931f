"""A network in training: one step of descent, and the state that a checkpoint keeps."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from diffnaf.diffusion.network import DualBranch
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.runtime.ranks import average, rank
from diffnaf.runtime.settings import Settings
from diffnaf.training.optimiser import Muon
from diffnaf.training.samples import Samples
from diffnaf.training.subjects import Subject

_WARM_UP_STEPS = 50
_FINE_TUNING_PACE = 0.2


class Learner[Net: (DualBranch, VolumeNetwork)](ABC):
    """What differs between the refiners is their samples, their loss and their score."""

    sample_kind: ClassVar[str]
    shipped_weights: ClassVar[Path]
    default_steps: ClassVar[int]
    default_scans: ClassVar[int]
    smallest_size: ClassVar[int]
    rates: ClassVar[tuple[float, float]]  # Muon's, Adam's
    weight_decay: ClassVar[float]

    def __init__(self, network: Net, samples: Samples, settings: Settings, fine_tuning: bool, batch: int) -> None:
        """`batch` multiplies the crops in each step."""
        self.network: Net = network.to(settings.device)
        self.samples, self.settings, self.batch = samples, settings, batch
        self._pace = _FINE_TUNING_PACE if fine_tuning else 1
        parameters = list(self.network.parameters())
        hidden = [p for p in parameters if p.ndim > 2 and len(p) > 1]
        others = [p for p in parameters if p.ndim <= 2 or len(p) == 1]
        self._optimisers = [Muon(hidden, self.weight_decay), torch.optim.Adam(others, 0, betas=(0.9, 0.99))]

    @staticmethod
    @abstractmethod
    def new_network() -> Net: ...

    @staticmethod
    @abstractmethod
    def cooling(share_done: float) -> float:
        """The factor on the rates."""

    @staticmethod
    @abstractmethod
    def bytes_needed(scans: int, size: int, batch: int) -> float: ...

    @staticmethod
    @abstractmethod
    def make_sample(
        subjects: Sequence[Subject], size: int, index: int, random: np.random.Generator, settings: Settings
    ) -> dict[str, Tensor]:
        """What is kept of one simulated scan."""

    @abstractmethod
    def loss(self, step: int, total: int, random: np.random.Generator) -> Tensor: ...

    @abstractmethod
    def gains(self, samples: Samples) -> list[float]:
        """The dB by which refining brings each sample closer to the truth."""

    def learn(self, step: int, total: int) -> None:
        """One step, whose randomness depends on the seed, the step and the rank alone."""
        loss = self.loss(step, total, np.random.default_rng([self.settings.seed, step, rank()]))
        self.network.zero_grad()
        loss.backward()
        average([parameter.grad for parameter in self.network.parameters() if parameter.grad is not None])
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        pace = self._pace * min((step + 1) / _WARM_UP_STEPS, self.cooling(step / total))
        for optimiser, rate in zip(self._optimisers, self.rates, strict=True):
            optimiser.param_groups[0]["lr"] = rate * pace
            optimiser.step()

    def state(self) -> dict[str, Tensor]:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        for number, optimiser in enumerate(self._optimisers):
            for index, slots in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": tensor for name, tensor in slots.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.network.load_state_dict({name: tensors[f"network/{name}"] for name in self.network.state_dict()})
        for number, optimiser in enumerate(self._optimisers):
            slots: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key in (key for key in tensors if key.startswith(f"{number}/")):
                _, index, name = key.split("/")
                slots[int(index)][name] = tensors[key]
            optimiser.load_state_dict({**optimiser.state_dict(), "state": slots})
