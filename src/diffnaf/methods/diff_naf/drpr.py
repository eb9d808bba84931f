"""Diffusion-driven reuse projection refinement: rendered views in, pseudo-labels out."""

from pathlib import Path

import torch
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.diffusion.network import DualBranch
from diffnaf.diffusion.weights import load_weights
from diffnaf.runtime.progress import Progress, silent, steps

SHIPPED_WEIGHTS = Path(__file__).with_name("drpr.safetensors")
SAMPLING_STEPS = 2
_FLOOR = 1e-3


def load_refiner(path: Path | None, device: torch.device) -> DualBranch:
    network, _ = load_weights(path or SHIPPED_WEIGHTS, DualBranch)
    if network.architecture.dimensions != 2:
        raise InputError(f"{path} does not refine views. Give weights made by diffnaf train.")
    return network.to(device)


@torch.no_grad()
def refine_views(
    network: DualBranch, rendered: Tensor, generator: torch.Generator, progress: Progress = silent, stage: str = ""
) -> Tensor:
    """[view, row, column] line integrals, as the network expects the true ones to be."""
    drat = Drat(rendered if network.architecture.drat else rendered.new_tensor([[[-1, 1]]]))  # which changes nothing
    images = drat.apply(rendered)[:, None, None]
    refined = [
        network.process.sample(network, images[view], SAMPLING_STEPS, generator)[0, 0]
        for view in steps(progress, stage, len(images))
    ]
    return drat.invert(torch.stack(refined))


class Drat:
    """Dynamic range adaptive transformation: the affine map of each view [view, row, column] onto about [-1, 1].

    The term that keeps it invertible is a share of the view's own peak, so the unit of attenuation cancels.
    """

    def __init__(self, rendered: Tensor) -> None:
        low, high = rendered.amin((1, 2), keepdim=True), rendered.amax((1, 2), keepdim=True)
        self._shift = (high + low) / 2
        self._scale = (high - low) / 2 + _FLOOR * high.abs() + torch.finfo(rendered.dtype).tiny

    def apply(self, views: Tensor) -> Tensor:
        return (views - self._shift) / self._scale

    def invert(self, views: Tensor) -> Tensor:
        return views * self._scale + self._shift
