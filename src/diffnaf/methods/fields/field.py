"""What a field that is sampled along rays has to provide, and what it may."""

from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import softplus

from diffnaf.methods.fields.rays import Rays, render

_PUBLISHED_RAYS = 1024


class Field(nn.Module):
    """Attenuation over a box, in units of the object's typical attenuation. Only `forward` has to be written.

    `size` is the voxels along the box's longest side, and `published` asks for the authors' budget.
    """

    def __init__(self, size: int, published: bool = False) -> None:
        super().__init__()
        self.rays, self.samples, self.rate = (_PUBLISHED_RAYS, 320, 1e-3) if published else (128, max(size, 8), 5e-3)
        # None stands for the authors' 3,000 passes through the views.
        self.steps: int | None = None if published else 2 * size**2

    def forward(self, points: Tensor) -> Tensor:
        """[line, sample, 3], from -1 to 1, to [line, sample]. Samples follow one another along a line."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser."""
        return [{"params": self.parameters(), "lr": self.rate}]

    def choose_pixels(self, usable: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The numbers of one step's pixels, among a view's [row, column] usable ones."""
        return random.choice(np.flatnonzero(usable), self.rays)

    def errors(self, rays: Rays, measured: Tensor, random: np.random.Generator) -> Tensor:
        """Each ray's loss."""
        return (render(self, rays, rays.stratified(self.samples, random))[0] - measured).square()

    def penalty(self, random: np.random.Generator) -> Tensor | float:
        return 0.0

    def adapt(self, share: float) -> bool:
        """Called before each step of the first fit, with the share done. True if the parameters were rearranged."""
        return False


def attenuation(output: Tensor) -> Tensor:
    """A network's output made positive.

    Adam's steps are bounded, so without the square a metal bead could not reach its value in time.
    """
    positive = softplus(output - 1)
    return positive * (1 + positive)
