"""How the view refiner of diff-naf learns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from diffnaf.diffusion.network import Architecture, DualBranch
from diffnaf.methods.diff_naf.drpr import SHIPPED_WEIGHTS, refine_views
from diffnaf.runtime.progress import steps
from diffnaf.runtime.settings import Settings
from diffnaf.simulation.phantoms import solids
from diffnaf.training.learner import Learner
from diffnaf.training.measured import open_dense_scan
from diffnaf.training.pairs import make_pairs, measured_pairs
from diffnaf.training.samples import Samples
from diffnaf.training.subjects import Subject

_BATCH = 8
_CROP = (40, 80)
_PHANTOM_ONE_IN = 6
_VALIDATION_VIEWS = 8
_PEAK_RANGE = (0.5, 2.5)  # of the line integrals that a refiner without DRAT learns from


class ViewLearner(Learner[DualBranch]):
    sample_kind, shipped_weights = "pairs", SHIPPED_WEIGHTS
    default_steps, default_scans, smallest_size = 10000, 64, 16
    rates, weight_decay = (6e-3, 2e-3), 0.0

    @staticmethod
    def new_network() -> DualBranch:
        return DualBranch(Architecture())

    @staticmethod
    def cooling(share_done: float) -> float:
        return 1 - share_done

    @staticmethod
    def bytes_needed(scans: int, size: int, batch: int) -> float:
        return (40_000 * batch + 300 * scans) * size**2

    @staticmethod
    def make_sample(
        subjects: Sequence[Subject], size: int, index: int, random: np.random.Generator, settings: Settings
    ) -> dict[str, Tensor]:
        seed = int(random.integers(2**31))
        phantoms, turn = divmod(index, _PHANTOM_ONE_IN)
        subject, settings = subjects[(index - phantoms) % len(subjects)], replace(settings, seed=seed)
        if turn == _PHANTOM_ONE_IN - 1:
            return {"pairs": make_pairs(solids(2 * size, seed), size, random, settings)}
        if subject.measured:
            return {"pairs": measured_pairs(open_dense_scan(subject.path, size, settings.device), random, settings)}
        return {"pairs": make_pairs(subject.attenuation(), size, random, settings)}

    def loss(self, step: int, total: int, random: np.random.Generator) -> Tensor:
        device, shape = self.settings.device, np.minimum(_CROP, np.min([pairs.shape[2:] for pairs in self._pairs], 0))
        drawn = [self._pairs[index] for index in random.integers(len(self._pairs), size=_BATCH * self.batch)]
        rendered, true = torch.stack([_crop(pairs, shape, random) for pairs in drawn], 1)[:, :, None].to(device)
        if not self.network.architecture.drat:
            halves = rendered.new_tensor(random.uniform(*_PEAK_RANGE, (len(drawn), 1, 1, 1)) / 2)
            rendered, true = (rendered + 1) * halves, (true + 1) * halves
        # Each scan counts by its relative error, or the noisiest would be all that is learned.
        errors = torch.stack([(pairs[0, 0] - pairs[1, 0]).abs().mean() for pairs in drawn]).clamp(min=1e-3)
        generator = torch.Generator().manual_seed(int(random.integers(2**63)))
        return (self.network.process.loss(self.network, rendered, true, generator) / errors.to(device)).mean()

    def gains(self, samples: Samples) -> list[float]:
        generator, gains = torch.Generator().manual_seed(self.settings.seed), []
        for sample in samples:
            rendered, true = sample["pairs"][:, :_VALIDATION_VIEWS].to(self.settings.device)
            rendered, true = rendered + 1, true + 1  # air is 0, as in line integrals
            refined = refine_views(self.network, rendered, generator)
            gains.append(20 * float(((rendered - true).norm() / (refined - true).norm()).log10()))
        return gains

    @cached_property
    def _pairs(self) -> list[Tensor]:
        numbers = steps(self.settings.progress, "Simulating scans", len(self.samples))
        return [self.samples[number]["pairs"] for number in numbers]


def _crop(sample: Tensor, shape: np.ndarray, random: np.random.Generator) -> Tensor:
    """[rendered or true, row, column], mirrored at random."""
    top, left = random.integers(sample.shape[2:] - shape + 1)
    pair = sample[:, random.integers(sample.shape[1]), top : top + shape[0], left : left + shape[1]]
    return pair.flip([axis for axis in (1, 2) if random.integers(2)])
