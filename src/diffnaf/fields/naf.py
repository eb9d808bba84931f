"""The neural attenuation field of Zha et al. (MICCAI 2022): a multiresolution hash encoding and a small MLP."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, softplus

_LEVELS = 8
_FEATURES = 2
_TABLE_SIZE = 2**19
_HASH_MULTIPLIERS = (1, 19349663, 83492791)
_COARSEST_CELLS = 8
_HIDDEN_WIDTHS = (16, 16)
_POINTS_PER_CPU_BATCH = 32768  # keeps the activations in cache


class HashLevel(nn.Module):
    """Features on a lattice, looked up by a hash of the position where the lattice outgrows the table."""

    slots: Tensor | None

    def __init__(self, lattice: tuple[int, ...]) -> None:
        super().__init__()
        self.lattice = lattice
        self.table = nn.Parameter(torch.empty(_FEATURES, min(prod(lattice), _TABLE_SIZE)).uniform_(-1e-4, 1e-4))
        x, y, z = (torch.arange(n) * multiplier for n, multiplier in zip(lattice, _HASH_MULTIPLIERS, strict=True))
        hashed = prod(lattice) > _TABLE_SIZE
        self.register_buffer("slots", ((x[:, None, None] ^ y[:, None] ^ z) % _TABLE_SIZE).flatten() if hashed else None)

    def forward(self, shape: tuple[int, ...]) -> Tensor:
        """[features, voxels]. On a regular grid, trilinear interpolation is three small matrix products."""
        nodes = self.table if self.slots is None else self.table.gather(1, self.slots.expand(_FEATURES, -1))
        if shape == self.lattice:
            return nodes
        x, y, z = (_interpolation(n, m, nodes.device) for n, m in zip(self.lattice, shape, strict=True))
        planes = (x @ nodes.view(_FEATURES, self.lattice[0], -1)).unflatten(2, self.lattice[1:])
        return (y @ planes @ z.T).flatten(1)


class Naf(nn.Module):
    """Attenuation over the box of a grid of this shape, in units of the object's typical attenuation."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.cells_per_voxel = np.geomspace(min(_COARSEST_CELLS / max(shape), 1), 1, _LEVELS).tolist()
        self.levels = nn.ModuleList(
            HashLevel(tuple(max(round(n * density), 1) for n in shape)) for density in self.cells_per_voxel
        )
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise((_LEVELS * _FEATURES, *_HIDDEN_WIDTHS, 1)))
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
        # Adam's steps are bounded, so without the square a metal bead could not reach its value in time.
        positive = softplus(features[0] - 1)
        return positive * (1 + positive)


def _interpolation(nodes: int, samples: int, device: torch.device) -> Tensor:
    """[samples, nodes]: linear interpolation between two evenly spaced sets of cell centres."""
    position = ((torch.arange(samples, device=device) + 0.5) * (nodes / samples) - 0.5).clamp(0, nodes - 1)
    return (1 - (position[:, None] - torch.arange(nodes, device=device)).abs()).clamp(min=0)
