"""The dual-branch network: one branch estimates the residual, the other the noise."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, avg_pool3d, pad

from diffnaf.diffusion.process import STEPS, Process
from diffnaf.diffusion.unet import CONVOLUTIONS, UNet

_DETAIL_RADII = (1, 3)


@dataclass(frozen=True)
class Architecture:
    """`residual_scale` is the size of a typical residual, on images in [-1, 1]. The last three are for ablations.

    Without `drat` it is given images as they are, and without `diffusion` it is a regressor of one step.
    """

    dimensions: int = 2
    widths: tuple[int, ...] = (24, 48, 64, 96)
    residual_scale: float = 0.02
    noise_variance: float = 0.01
    drat: bool = True
    noise_branch: bool = True
    diffusion: bool = True


class DualBranch(nn.Module):
    """A `process.Model`. The branches share a U-Net; every input and output is scaled to about 1."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, self.process = architecture, Process(architecture.noise_variance, architecture.diffusion)
        self.trunk = UNet(architecture.dimensions, 3 + len(_DETAIL_RADII), architecture.widths)
        self.residual_branch, self.noise_branch = self._branch(), self._branch() if architecture.noise_branch else None

    def forward(self, state: Tensor, degraded: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        scale, (a, b) = self.architecture.residual_scale, self.process.schedule(t)
        departure, share = state - degraded, (1 - a) * scale
        # Weighted by how much it says about the residual: nothing at the last step, where it is all noise.
        evidence = departure * share / (share**2 + b**2)
        details = [(degraded - _blur(degraded, radius)) / (radius * scale) for radius in _DETAIL_RADII]
        inputs = torch.cat([degraded, evidence, (t / STEPS).expand_as(degraded), *details], 1)
        layout = torch.channels_last if inputs.ndim == 4 else torch.channels_last_3d
        features = self.trunk(inputs.contiguous(memory_format=layout))
        # The noise is the departure less the residual's part in it, so only that part is left to learn.
        residual = self.residual_branch(features)
        its_part = residual if self.noise_branch is None else self.noise_branch(features)
        return scale * residual, (departure + share * its_part) / b

    def _branch(self) -> nn.Module:
        convolution, width = CONVOLUTIONS[self.architecture.dimensions], self.architecture.widths[0]
        last = convolution(width, 1, 1, bias=False)
        nn.init.zeros_(last.weight)  # an untrained network changes nothing
        return nn.Sequential(convolution(width, width, 1), nn.SiLU(), last)


def _blur(images: Tensor, radius: int) -> Tensor:
    pool = avg_pool2d if images.ndim == 4 else avg_pool3d
    return pool(pad(images, [radius] * 2 * (images.ndim - 2), mode="replicate"), 2 * radius + 1, stride=1)
