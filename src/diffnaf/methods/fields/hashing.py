"""One level of a multiresolution hash encoding (Müller et al., 2022)."""

from itertools import product
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

FEATURES = 2
_TABLE_SIZE = 2**19
_MULTIPLIERS = (1, 19349663, 83492791)


class HashLevel(nn.Module):
    """Features at the centres of a lattice's cells, looked up by a hash where the lattice outgrows the table."""

    slots: Tensor | None

    def __init__(self, lattice: tuple[int, ...], on_grid: bool = True) -> None:
        """A level that is evaluated `on_grid` keeps every cell's hash."""
        super().__init__()
        self.lattice, self._hashed = lattice, prod(lattice) > _TABLE_SIZE
        self.table = nn.Parameter(torch.empty(FEATURES, min(prod(lattice), _TABLE_SIZE)).uniform_(-1e-4, 1e-4))
        x, y, z = map(torch.arange, lattice)
        slots = _hash(x[:, None, None], y[:, None], z).flatten() if self._hashed and on_grid else None
        self.register_buffer("slots", slots, persistent=False)

    def forward(self, shape: tuple[int, ...]) -> Tensor:
        """[features, voxels]. On a regular grid, trilinear interpolation is three small matrix products."""
        nodes = self.table if self.slots is None else self.table.gather(1, self.slots.expand(FEATURES, -1))
        if shape == self.lattice:
            return nodes
        x, y, z = (_interpolation(n, m, nodes.device) for n, m in zip(self.lattice, shape, strict=True))
        planes = (x @ nodes.view(FEATURES, self.lattice[0], -1)).unflatten(2, self.lattice[1:])
        return (y @ planes @ z.T).flatten(1)

    def at(self, points: Tensor) -> Tensor:
        """[features, point], for [point, 3] from -1 to 1."""
        if not self._hashed:
            nodes, where = self.table.view(1, FEATURES, *self.lattice), points.flip(1)[None, None, None]
            return grid_sample(nodes, where, padding_mode="border", align_corners=False)[0, :, 0, 0]
        cells = points.new_tensor(self.lattice)
        places = ((points + 1) * cells / 2 - 0.5).clamp(0 * cells, cells - 1)
        corners = places.long() + points.new_tensor(list(product((0, 1), repeat=3))).long()[:, None]
        weights = (1 - (corners - places).abs()).prod(2)
        return (self.table[:, _hash(*corners.unbind(2))] * weights).sum(1)


def _hash(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return (x * _MULTIPLIERS[0] ^ y * _MULTIPLIERS[1] ^ z * _MULTIPLIERS[2]) % _TABLE_SIZE


def _interpolation(nodes: int, samples: int, device: torch.device) -> Tensor:
    """[samples, nodes]: linear interpolation between two evenly spaced sets of cell centres."""
    position = ((torch.arange(samples, device=device) + 0.5) * (nodes / samples) - 0.5).clamp(0, nodes - 1)
    return (1 - (position[:, None] - torch.arange(nodes, device=device)).abs()).clamp(min=0)
