"""How the volume refiner of diff-naf-plus learns: from the states that its own sampler reaches."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
from torch import Tensor

from diffnaf.diffusion.volume_network import VolumeArchitecture, VolumeNetwork
from diffnaf.methods.plus.refiner import SHIPPED_WEIGHTS, refine
from diffnaf.runtime.progress import silent
from diffnaf.runtime.settings import Settings
from diffnaf.training.cases import SMALLEST_SIZE, make_case, open_case
from diffnaf.training.learner import Learner
from diffnaf.training.replay import Replay
from diffnaf.training.samples import Samples
from diffnaf.training.subjects import Subject

_SCANS_REMEMBERED = 80  # this grows with the root of the batch, and the steps for each scan fall with it
_SCANS_AT_THE_START = 24
_STEPS_PER_SCAN = 30
_LONGEST_ROLLOUT = 5
# Small crops learn fastest; large ones teach what lies far from a crop's edge.
_CROPS = ((32, 32, 32), (48, 48, 32), (64, 64, 40))
_FEWEST_CROPS = 5
_BATCH_RANGE = (5, 14)  # in small crops, from the first step to the last
_STD_WEIGHT = 0.03
_SMALLEST_STD = 0.002


class VolumeLearner(Learner[VolumeNetwork]):
    sample_kind, shipped_weights = "case", SHIPPED_WEIGHTS
    default_steps, default_scans, smallest_size = 18000, 540, SMALLEST_SIZE
    rates, weight_decay = (7e-3, 2e-3), 0.04

    def __init__(
        self, network: VolumeNetwork, samples: Samples, settings: Settings, fine_tuning: bool, batch: int
    ) -> None:
        super().__init__(network, samples, settings, fine_tuning, batch)
        self._replay = Replay(round(_SCANS_REMEMBERED * batch**0.5) * _LONGEST_ROLLOUT)

    @staticmethod
    def new_network() -> VolumeNetwork:
        return VolumeNetwork(VolumeArchitecture())

    @staticmethod
    def cooling(share_done: float) -> float:
        """Most of the error cannot be learned, so gradients are noisy and the rates have to fall early."""
        return 1 - (max(share_done - 0.2, 0) / 0.8) ** 0.5

    @staticmethod
    def bytes_needed(scans: int, size: int, batch: int) -> float:
        return 1e9 * batch + (80_000 + 750 * _LONGEST_ROLLOUT * _SCANS_REMEMBERED * batch**0.5) * size**2

    @staticmethod
    def make_sample(
        subjects: Sequence[Subject], size: int, index: int, random: np.random.Generator, settings: Settings
    ) -> dict[str, Tensor]:
        return make_case(subjects, size, random, settings)

    def loss(self, step: int, total: int, random: np.random.Generator) -> Tensor:
        """The squared error of the residual, and the Laplace likelihood of what is left under the predicted std."""
        self._refresh(step, total, random)
        voxels = self.batch * np.interp(step, (0, total), _BATCH_RANGE) * prod(_CROPS[0])
        shapes = [shape for shape in _CROPS if voxels >= _FEWEST_CROPS * prod(shape)]
        shape = shapes[random.integers(len(shapes))]
        count = round(voxels / prod(shape))
        channels, conditions, true, usual_errors = self._replay.draw(count, shape, random)
        residual, log_std = self.network(channels, conditions)
        squares = (residual - true).square()
        surprise = (squares.detach() + _SMALLEST_STD**2).sqrt() * (-log_std).exp() + log_std
        return (squares.mean((1, 2, 3)) / usual_errors).log1p().mean() + _STD_WEIGHT * surprise.mean()

    def gains(self, samples: Samples) -> list[float]:
        gains = []
        for sample in samples:
            given, truth = open_case(sample, self.settings.device)
            refined = refine(self.network, given, replace(self.settings, progress=silent)).volume
            gains.append(20 * float(((given.start - truth).norm() / (refined - truth).norm()).log10()))
        return gains

    def _refresh(self, step: int, total: int, random: np.random.Generator) -> None:
        """New scans come in evenly over the run, so that they can be made meanwhile. Earlier ones fill the gaps."""
        first, steps = min(_SCANS_AT_THE_START, len(self.samples)), _rollout_steps(step / total)
        every = max(round(_STEPS_PER_SCAN / self.batch**0.5), 1)

        def newest(at: int) -> int:
            return first - 1 + min(at * (len(self.samples) - first) // total, at // every)

        if not self._replay:  # at the start, or on resuming
            for number in range(newest(step) + 1 - first, newest(step) + 1):
                self._roll_out(number, steps, random)
        elif step % every == 0:
            is_new = newest(step) > newest(step - every)
            self._roll_out(newest(step) if is_new else int(random.integers(newest(step) + 1)), steps, random)

    def _roll_out(self, number: int, steps: int, random: np.random.Generator) -> None:
        given, truth = open_case(self.samples[number], self.settings.device)
        settings = replace(self.settings, seed=int(random.integers(2**63)), progress=silent)
        noise_scale, remember = (
            random.uniform(0, 1) if random.random() < 0.1 else 0.0,
            partial(self._replay.add, truth),
        )
        refine(self.network, given, settings, steps, noise_scale=noise_scale, observe=remember)


def _rollout_steps(share_done: float) -> int:
    """Later steps have little to teach until the earlier ones work."""
    return min(1 + int(np.ceil(8 * share_done)), _LONGEST_ROLLOUT)
