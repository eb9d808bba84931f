"""Residual diffusion on the volume, with data consistency between its steps.

Everything here is in units of the object's typical attenuation, so the scale of a scan's values makes no difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from diffnaf.data_term import DataTerm
from diffnaf.diffusion.process import Process
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.progress import steps as counted
from diffnaf.refine.clues import Clues
from diffnaf.refine.consistency import correction
from diffnaf.refine.prediction import predict
from diffnaf.refine.visibility import unseen_edges
from diffnaf.settings import Settings

SHIPPED_WEIGHTS = Path(__file__).with_name("volume.safetensors")
STEPS = 6
_USUAL_SPREAD = 0.03
_SPREAD_RANGE = (0.002, 0.12)
_CONSISTENCY_ITERATIONS = 3
_DAMPING = 5.0
_ALIASING = 0.002  # detail finer than a voxel disturbs the gradient as noise does


@dataclass(frozen=True)
class Problem:
    """`start` is the TV result at `weight`, and `noise` the deviation of the data term's gradient."""

    data: DataTerm
    start: Tensor
    noise: float
    weight: float


def refine(
    network: VolumeNetwork,
    problem: Problem,
    settings: Settings,
    steps: int = STEPS,
    stage: str = "Refining",
    *,
    looks: int = 2,
    noise_scale: float = 0.0,
    observe: Callable[[Clues, Tensor], None] | None = None,
) -> Tensor:
    """The mean of the sampler's later estimates, which scatter about a better one than any of them.

    Its noise, at first `noise_scale` times each voxel's expected error, falls by RDDM's schedule. `observe` is given
    what the network is shown at each step.
    """
    data, scale = problem.data.sharpened(), float(np.hypot(0.008, problem.noise))
    damping = _DAMPING * (problem.noise**2 + _ALIASING**2)
    axis = data.projector.geometry.axis_about(data.projector.grid.centre) - 3  # from the end; in training, the last
    unseen = unseen_edges(problem.start, data.projector.geometry, data.projector.grid)

    def advance(step: int, state: Tensor, spread: Tensor) -> Sequence[Tensor]:
        gradient = data.gradient(state)
        # Not the spread squared: a few unsure voxels would then take up all of the noise.
        change = correction(data, gradient, _USUAL_SPREAD * spread, damping, _CONSISTENCY_ITERATIONS)
        clues = Clues(state.add_(change), change, gradient, problem.start, spread, unseen, scale)
        conditions = _conditions(problem, step)
        if observe:
            observe(clues, conditions)
        residual, log_spread = predict(network, clues, conditions, axis, step, looks)
        return (clues.consistent - residual).clamp_(min=0), log_spread.exp().clamp_(*_SPREAD_RANGE)

    mean, estimate, spread = problem.start, problem.start.clone(), torch.full_like(problem.start, _USUAL_SPREAD)
    noises = Process(noise_scale**2).disturbances(problem.start, steps, torch.Generator().manual_seed(settings.seed))
    for step, noise in zip(counted(settings.progress, stage, steps), noises, strict=True):
        state = estimate.addcmul_(spread, noise)
        estimate, spread = settings.keep(f"{stage}, step {step + 1}", partial(advance, step, state, spread))
        mean = mean.lerp(estimate, 1 / max(step - steps // 3 + 1, 1))
    return mean


def _conditions(problem: Problem, step: int) -> Tensor:
    views_per_voxel = len(problem.data) / np.median(problem.start.shape)
    ratios = np.clip([views_per_voxel / 0.25, problem.noise / 0.006, problem.weight / 0.006], 0.15, 12)
    return problem.start.new_tensor([step == 0, 2 / (step + 1) - 1, *np.log(ratios)])
