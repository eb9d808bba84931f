"""The network in training: one step, its score, and the state that a checkpoint keeps."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from diffnaf.diffusion.network import Architecture, DualBranch
from diffnaf.refine.drpr import refine_views
from diffnaf.seeding import seeded
from diffnaf.training.optimiser import Muon

_BATCH = 8
_CROP = (40, 80)
_RATES = (6e-3, 2e-3)  # Muon's, Adam's
_WARM_UP_STEPS = 50
_VALIDATION_VIEWS = 8


class Learner:
    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed, self._device = seed, device
        with seeded(seed):
            self.network = DualBranch(Architecture()).to(device)
        parameters = list(self.network.parameters())
        hidden = [p for p in parameters if p.ndim > 1 and len(p) > 1]
        others = [p for p in parameters if p.ndim == 1 or len(p) == 1]
        self._optimisers = [Muon(hidden, _RATES[0]), torch.optim.Adam(others, _RATES[1], betas=(0.9, 0.99))]

    def learn(self, lessons: Sequence[Tensor], step: int, total: int) -> None:
        """One step. Its randomness depends on the seed and the step alone, so a resumed run is the same run."""
        random = np.random.default_rng([self._seed, step])
        shape = np.minimum(_CROP, np.min([lesson.shape[2:] for lesson in lessons], axis=0))
        drawn = [lessons[index] for index in random.integers(len(lessons), size=_BATCH)]
        rendered, true = torch.stack([_crop(lesson, shape, random) for lesson in drawn], 1)[:, :, None].to(self._device)
        # Each scan counts by its relative error, or the noisiest would be all that is learned.
        errors = torch.stack([(lesson[0, 0] - lesson[1, 0]).abs().mean() for lesson in drawn]).clamp(min=1e-3)
        generator = torch.Generator().manual_seed(int(random.integers(2**63)))
        losses = self.network.process.loss(self.network, rendered, true, generator)
        self.network.zero_grad()
        (losses / errors.to(self._device)).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for optimiser, rate in zip(self._optimisers, _RATES, strict=True):
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / _WARM_UP_STEPS, 1 - step / total)
            optimiser.step()

    def gain(self, lessons: Sequence[Tensor]) -> float:
        """The mean dB by which refining brings the lessons' views closer to the truth."""
        generator, gains = torch.Generator().manual_seed(self._seed), []
        for lesson in lessons:
            rendered, true = lesson[:, :_VALIDATION_VIEWS].to(self._device)
            refined = refine_views(self.network, rendered, generator)
            gains.append(20 * float(((rendered - true).norm() / (refined - true).norm()).log10()))
        return float(np.mean(gains))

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


def _crop(lesson: Tensor, shape: np.ndarray, random: np.random.Generator) -> Tensor:
    """[rendered or true, row, column], mirrored at random."""
    top, left = random.integers(lesson.shape[2:] - shape + 1)
    pair = lesson[:, random.integers(lesson.shape[1]), top : top + shape[0], left : left + shape[1]]
    return pair.flip([axis for axis in (1, 2) if random.integers(2)])
