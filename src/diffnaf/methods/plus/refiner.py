"""Residual diffusion on the volume, with data consistency between its steps.

Everything here is in units of the object's typical attenuation, so the scale of a scan's values makes no difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.resolution import match_to_grid
from diffnaf.diffusion.process import Process
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.diffusion.weights import load_weights
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import Level
from diffnaf.methods.plus.channels import CHANNELS, InputChannels
from diffnaf.methods.plus.prediction import predict
from diffnaf.methods.plus.visibility import unseen_edges
from diffnaf.runtime.progress import steps as counted
from diffnaf.runtime.settings import Settings

SHIPPED_WEIGHTS = Path(__file__).with_name("volume.safetensors")
STEPS = 5
_EARLY = 0.55  # of the steps, whose estimates are left out of the mean
_USUAL_STD = 0.03
_STD_RANGE = (0.002, 0.12)
# In squared voxels. Training scans come from voxels, and are softer than a sharp scanner's view of a sharp object.
_SIMULATORS_BLUR = 0.05
_DAMPING = 5.0
_ALIASING = 0.002  # detail finer than a voxel disturbs the gradient as noise does


@dataclass(frozen=True)
class RefinerInput:
    """`start` is the TV result at `weight`, and `noise` the deviation of the data term's gradient.

    `unit` is the typical attenuation in 1/mm, for an observer.
    """

    data: DataTerm
    start: Tensor
    noise: float
    weight: float
    unit: float = 1.0
    consistency_iterations: int = 3


class Refined(NamedTuple):
    """`volume` is the mean of the sampler's later estimates, which scatter about a better one than any of them.

    The rest is where the sampler stands after so many `steps`.
    """

    volume: Tensor
    estimate: Tensor
    std: Tensor
    steps: int

    @classmethod
    def at(cls, volume: Tensor, steps: int = 0) -> Self:
        return cls(volume, volume, torch.full_like(volume, _USUAL_STD), steps)


def softened(level: Level) -> DataTerm:
    """The level's data term, with views as soft as those that the refiner learned from."""
    return level.data.measuring(match_to_grid(level.scan, level.grid, _SIMULATORS_BLUR).line_integrals / level.unit)


def load_refiner(path: Path | None, device: torch.device) -> VolumeNetwork:
    network, _ = load_weights(path or SHIPPED_WEIGHTS, VolumeNetwork)
    if network.architecture.channels != CHANNELS:
        raise InputError(f"{path} does not take {CHANNELS} input channels. Give weights made by diffnaf train.")
    return network.to(device)


def refine(
    network: VolumeNetwork,
    given: RefinerInput,
    settings: Settings,
    steps: int = STEPS,
    stage: str = "Refining",
    *,
    after: Refined | None = None,
    noise_scale: float = 0.0,
    observe: Callable[[InputChannels, Tensor], None] | None = None,
) -> Refined:
    """So many steps of the sampler, from the start or on from where it stood `after` others.

    Its noise, at first `noise_scale` times each voxel's expected error, falls by RDDM's schedule. `observe` is given
    what the network is shown at each step.
    """
    data, scale = given.data.sharpened(), float(np.hypot(0.008, given.noise))
    damping = _DAMPING * (given.noise**2 + _ALIASING**2)
    axis = data.model.geometry.axis_about(data.model.grid.centre) - 3  # from the end; in training, the last
    unseen = unseen_edges(given.start, data.model.geometry, data.model.grid)

    def advance(step: int, state: Tensor, std: Tensor) -> Sequence[Tensor]:
        gradient = data.gradient(state)
        # Not its square: a few unsure voxels would then take up all of the noise.
        change = correction(data, gradient, _USUAL_STD * std, damping, given.consistency_iterations)
        inputs = InputChannels(state + change, change, gradient, given.start, std, unseen, scale)
        conditions = _conditions(given, step)
        if observe:
            observe(inputs, conditions)
        residual, log_std = predict(network, inputs, conditions, axis, step)
        return (inputs.consistent - residual).clamp_(min=0), log_std.exp().clamp_(*_STD_RANGE)

    mean, estimate, std, done = after or Refined.at(given.start)
    noises = Process(noise_scale**2).disturbances(given.start, steps, torch.Generator().manual_seed(settings.seed))
    for step in counted(settings.progress, stage, steps):
        estimate = estimate.addcmul(std, next(noises)) if noise_scale else estimate
        estimate, std = settings.keep(f"{stage}, step {step + 1}", partial(advance, done + step, estimate, std))
        mean = mean.lerp(estimate, 1 / max(step - round(_EARLY * steps) + 1, 1))
        settings.budget.show_volume(f"{stage}, step {step + 1}", partial(mean.mul, given.unit), finished=True)
    return Refined(mean, estimate, std, done + steps)


def _conditions(given: RefinerInput, step: int) -> Tensor:
    views_per_voxel = len(given.data) / np.median(given.start.shape)
    ratios = np.clip([views_per_voxel / 0.25, given.noise / 0.006, given.weight / 0.006], 0.15, 12)
    return given.start.new_tensor([step == 0, 2 / (step + 1) - 1, *np.log(ratios)])


def correction(data: DataTerm, gradient: Tensor, variance: Tensor, damping: float, iterations: int) -> Tensor:
    """Data consistency: the change d that minimises the data term + damping * sum(d² / variance) / 2.

    It takes conjugate gradients, from the data term's `gradient` at the estimate. A plain projection would smear each
    missing detail along its rays, through air and even tissue; this one puts it where it may belong.
    """
    root = variance.sqrt()
    solution, residual = torch.zeros_like(gradient), -root * gradient
    direction, energy = residual.clone(), _dot(residual, residual)
    for _ in range(iterations):  # its numbers stay tensors, so that a GPU is never waited for
        image = data.model.adjoint(data.weigh(data.model(root * direction))).mul_(root)
        step = (energy / _dot(direction, image.add_(direction, alpha=damping))).nan_to_num(0, 0)
        solution.addcmul_(direction, step)
        residual.addcmul_(image, -step)
        energy, before = _dot(residual, residual), energy
        direction.mul_((energy / before).nan_to_num(0, 0)).add_(residual)
    return solution.mul_(root)


def _dot(one: Tensor, other: Tensor) -> Tensor:
    return (one * other).sum()
