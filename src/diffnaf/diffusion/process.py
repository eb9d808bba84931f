"""The residual denoising diffusion process of Liu et al. (RDDM, CVPR 2024).

For a clean image x0, its degraded copy y and the residual r = y - x0, the state at step t is
x_t = x0 + A_t r + B_t e, with e standard normal.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

STEPS = 1000
MOST_SAMPLING_STEPS = 10

# From x_t, y and t, estimates of r and e. Images are [batch, 1, ...] and t is [batch, 1, ...] with all other sizes 1.
Model = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Process:
    """`variance` is the noise's at the last step. One that is not `stepwise` knows only that step."""

    variance: float = 0.01
    stepwise: bool = True

    def schedule(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """A_t and B_t."""
        total = STEPS * (STEPS + 1)
        return t * (2 * STEPS - t + 1) / total, (self.variance * t * (t + 1) / total).sqrt()

    def loss(self, model: Model, degraded: Tensor, clean: Tensor, generator: torch.Generator) -> Tensor:
        """For each image, the L1 errors of r and of B_t e, at a random step among those that a sampler visits."""
        shape = (len(clean),) + (1,) * (clean.ndim - 1)
        t = torch.randint(
            STEPS // MOST_SAMPLING_STEPS if self.stepwise else STEPS, STEPS + 1, shape, generator=generator
        ).to(clean)
        residual, noise = degraded - clean, _noise_like(clean, generator)
        a, b = self.schedule(t)
        residual_guess, noise_guess = model(clean + a * residual + b * noise, degraded, t)
        return ((residual_guess - residual).abs() + b * (noise_guess - noise).abs()).flatten(1).mean(1)

    def disturbances(self, like: Tensor, steps: int, generator: torch.Generator) -> Iterator[Tensor]:
        """B_t e at each of a sampler's steps, for one that starts every step afresh from its estimate of x0."""
        for t in torch.linspace(STEPS, 0, steps + 1)[:-1]:
            yield self.schedule(t)[1] * _noise_like(like, generator) if self.variance else like.new_zeros(())

    def sample(self, model: Model, degraded: Tensor, steps: int, generator: torch.Generator) -> Tensor:
        """An estimate of the clean images."""
        state = degraded + self.variance**0.5 * _noise_like(degraded, generator)
        times = torch.linspace(STEPS, 0, steps + 1 if self.stepwise else 2).to(degraded)
        for t, following in pairwise(times.view(-1, *(1,) * degraded.ndim)):
            (a, b), (next_a, next_b) = self.schedule(t), self.schedule(following)
            residual, noise = model(state, degraded, t)
            state = state - (a - next_a) * residual - (b - next_b) * noise
        return state


def _noise_like(images: Tensor, generator: torch.Generator) -> Tensor:
    # Drawn on the CPU, so that a seed means the same on every device.
    return torch.randn(images.shape, generator=generator).to(images)
