"""Dynamic range adaptive transformation: bring each rendered view into the diffusion model's range, and back."""

import torch
from torch import Tensor

_FLOOR = 1e-3


class Drat:
    """The affine map of each rendered view [view, row, column] onto about [-1, 1].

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
