"""SAX-NeRF (Cai et al., CVPR 2024): attention within short segments of a ray, and rays drawn in tiles and singly."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from diffnaf.methods.fields.field import Field, attenuation
from diffnaf.methods.fields.hashing import FEATURES, HashLevel

_WIDTH, _HEADS, _SEGMENT = 32, 8, 2
_TILE = 4
_COARSEST, _LEVELS = 8, 6


class _SegmentTransformer(nn.Module):
    """On [segment, sample, feature]."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.norm, self.project = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH, bias=False)
        self.position, self.merge = nn.Parameter(torch.zeros(_SEGMENT, _SEGMENT, _HEADS)), nn.Linear(_WIDTH, _WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            *(nn.Linear(_WIDTH, hidden, bias=False), nn.GELU(), nn.Linear(hidden, hidden, bias=False), nn.GELU()),
            nn.Linear(hidden, _WIDTH, bias=False),
        )
        self.register_buffer("heads", torch.eye(_HEADS).repeat_interleave(_WIDTH // _HEADS, 0))

    def forward(self, features: Tensor) -> Tensor:
        # With two samples, a softmax is a sigmoid of one difference, and many times quicker.
        queries, keys, values = self.project(self.norm(features)).chunk(3, -1)
        heads = self.get_buffer("heads")
        lead = (queries * keys.diff(dim=1)) @ heads * (_WIDTH // _HEADS) ** -0.5 + self.position.diff(dim=1)[:, 0]
        features = features + self.merge(values[:, :1] + (lead.sigmoid() @ heads.T) * values.diff(dim=1))
        return features + self.feed(features)


class SaxNerf(Field):
    def __init__(self, size: int, published: bool = False) -> None:
        super().__init__(size, published)
        cells = 16 * 2 ** np.arange(16) if published else np.geomspace(min(_COARSEST, size), size, _LEVELS).round()
        self.levels = nn.ModuleList(HashLevel((int(count),) * 3, on_grid=False) for count in cells)
        inputs = FEATURES * len(cells)
        self.first, self.block = nn.Linear(inputs, _WIDTH), _SegmentTransformer(128 if published else _WIDTH)
        self.third, self.output = nn.Linear(inputs + _WIDTH, _WIDTH), nn.Linear(_WIDTH, 1)
        self._table_rate = self.rate if published else 0.02

    def forward(self, points: Tensor) -> Tensor:
        lines, samples = points.shape[:2]
        points = torch.cat([points, points[:, samples - samples % _SEGMENT :]], 1).view(-1, 3)
        encoding = torch.cat([level.at(points) for level in self.levels]).T  # type: ignore[operator]
        features = leaky_relu(self.block(leaky_relu(self.first(encoding)).view(-1, _SEGMENT, _WIDTH))).flatten(0, 1)
        features = leaky_relu(self.third(torch.cat([encoding, features], 1)))
        return attenuation(self.output(features)).view(lines, -1)[:, :samples]

    def parameter_groups(self) -> list[dict[str, Any]]:
        network = [parameter for name, parameter in self.named_parameters() if not name.startswith("levels")]
        return [{"params": self.levels.parameters(), "lr": self._table_rate}, {"params": network, "lr": self.rate}]

    def choose_pixels(self, usable: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Whole tiles within the mask, for half as many rays again, and single pixels outside those tiles."""
        rows, columns = (side // _TILE for side in usable.shape)
        numbers = np.arange(usable.size).reshape(usable.shape)[: rows * _TILE, : columns * _TILE]
        tiles = numbers.reshape(rows, _TILE, columns, _TILE).swapaxes(1, 2).reshape(-1, _TILE**2)
        tiles = tiles[usable.ravel()[tiles].all(1)]
        local = random.permutation(tiles)[: min(self.rays // 2 // _TILE**2, len(tiles) // 2)].ravel()
        others = usable.copy()
        others.flat[local] = False
        return np.concatenate([local, super().choose_pixels(others, random)])
