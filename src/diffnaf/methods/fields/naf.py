"""The neural attenuation field of Zha et al. (MICCAI 2022): a multiresolution hash encoding and a small MLP."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from diffnaf.methods.fields.field import attenuation
from diffnaf.methods.fields.hashing import FEATURES, HashLevel

_LEVELS = 8
_COARSEST_CELLS = 8
_HIDDEN_WIDTHS = (16, 16)
_POINTS_PER_CPU_BATCH = 32768  # keeps the activations in cache


class Naf(nn.Module):
    """Attenuation over the box of a grid of this shape, in units of the object's typical attenuation."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.cells_per_voxel = np.geomspace(min(_COARSEST_CELLS / max(shape), 1), 1, _LEVELS).tolist()
        self.levels = nn.ModuleList(
            HashLevel(tuple(max(round(n * density), 1) for n in shape)) for density in self.cells_per_voxel
        )
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise((_LEVELS * FEATURES, *_HIDDEN_WIDTHS, 1)))
        self.shape = shape

    def forward(self, shape: tuple[int, ...]) -> Tensor:
        """The field at the voxel centres of its box cut into `shape`. Levels too fine for that are left out."""
        limit = max(max(shape) / max(self.shape), self.cells_per_voxel[0])
        encodings = [level(shape) for level, d in zip(self.levels, self.cells_per_voxel, strict=True) if d <= limit]
        batch = _POINTS_PER_CPU_BATCH if encodings[0].is_cpu else prod(shape)
        batches = zip(*(encoding.split(batch, 1) for encoding in encodings), strict=True)
        return torch.cat([self._decode(torch.cat(features)) for features in batches]).view(shape)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser."""
        return [{"params": self.levels.parameters(), "lr": 0.05}, {"params": self.layers.parameters(), "lr": 0.005}]

    def _decode(self, features: Tensor) -> Tensor:
        layer: Any
        for layer in self.layers:
            features = torch.addmm(layer.bias[:, None], layer.weight[:, : len(features)], features)
            if layer is not self.layers[-1]:
                leaky_relu_(features)
        return attenuation(features[0])
