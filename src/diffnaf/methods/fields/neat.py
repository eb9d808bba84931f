"""NeAT (Rückert et al., 2022): an octree whose leaves are grids of features, with one small decoder."""

from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from diffnaf.methods.fields.field import Field, attenuation
from diffnaf.methods.fields.rays import Rays, render

_FEATURES = 4
_SMOOTHNESS, _CONTINUITY = 1e-4, 1e-3
_FACE_POINTS = 256
_EMPTY = 0.1  # of the typical attenuation
_RESTRUCTURINGS = (0.15, 0.3, 0.45)  # shares of the fit


class Neat(Field):
    """Leaves live in fixed slots. Places and sides count in the smallest leaves; a free slot's side is 0."""

    corners: Tensor
    sides: Tensor
    slot_at: Tensor
    blame: Tensor
    restructured: Tensor

    def __init__(self, size: int, published: bool = False) -> None:
        super().__init__(size, published)
        self._across, slots, width = (16, 512, 64) if published else (8, 384, 32)
        nodes = 17 if published else -(-size // self._across) + 1
        self._rates = (0.04, 5e-5) if published else (0.04, 2e-3)
        self.features = nn.Parameter(torch.empty(_FEATURES, slots, nodes, nodes, nodes).uniform_(-1, 1))
        self._due = 0
        if not published:
            self.features.data *= 0.01  # noise that few views never average out
        self.decoder = nn.Sequential(
            nn.Linear(_FEATURES, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1)
        )
        buffers = {"corners": (slots, 3), "sides": (slots,), "slot_at": (self._across,) * 3, "restructured": ()}
        for name, shape in buffers.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.long))
        self.register_buffer("blame", torch.zeros(slots))
        for slot, corner in enumerate(product(range(0, self._across, 2), repeat=3)):
            self._occupy(slot, corner, 2)

    def forward(self, points: Tensor) -> Tensor:
        places, slots = self._locate(points)
        # Culled leaves are weighed by 0, since a GPU would have to be waited for to count the rest.
        features = self._features_at(places.flatten(0, -2), slots.flatten().clamp(min=0))
        return attenuation(self.decoder(features)).view_as(slots) * (slots >= 0)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [self.features], "lr": self._rates[0]},
            {"params": self.decoder.parameters(), "lr": self._rates[1]},
        ]

    def errors(self, rays: Rays, measured: Tensor, random: np.random.Generator) -> Tensor:
        depths = rays.stratified(self.samples, random)
        residual = render(self, rays, depths)[0] - measured
        slots = self._locate(rays.at(depths))[1]
        blame = residual.detach().abs()[:, None] * (slots >= 0)
        self.blame.index_add_(0, slots.flatten().clamp(min=0), blame.flatten())
        return residual.square()

    def penalty(self, random: np.random.Generator) -> Tensor:
        """Total variation within the leaves, and jumps between them at random points of their faces."""
        variation = sum(self.features.diff(dim=axis).abs().mean() for axis in (2, 3, 4))
        points = random.uniform(-1, 1, (_FACE_POINTS, 3))
        normals = np.eye(3)[random.integers(3, size=_FACE_POINTS)]
        points += normals * (np.round(points * self._across / 2) * 2 / self._across - points)
        (places, one), (_, other) = (
            self._locate(self.blame.new_tensor(points + side * normals)) for side in (-1e-4, 1e-4)
        )
        sides = self._features_at(places.repeat(2, 1), torch.cat([one, other]).clamp(min=0)).unflatten(0, (2, -1))
        jumps = sides.diff(dim=0) * ((one >= 0) & (other >= 0))[:, None]
        return _SMOOTHNESS * variation + _CONTINUITY * jumps.abs().sum() / (_FACE_POINTS * _FEATURES)

    @torch.no_grad()
    def adapt(self, share: float) -> bool:
        """Cull the empty leaves, and split those with the most error times density, while slots last."""
        due, before = int(np.searchsorted(_RESTRUCTURINGS, share)), self._due
        self._due = due
        if due == before or int(self.restructured) >= due:  # the buffer is read seldom, since that waits for a GPU
            return False
        self.restructured += 1
        self._due = 0  # a short fit may owe another
        peaks = torch.stack([attenuation(self.decoder(leaf.flatten(1).T)).max() for leaf in self.features.unbind(1)])
        for slot in ((self.sides > 0) & (peaks < _EMPTY * min(float(peaks[self.sides > 0].max()), 1))).nonzero()[:, 0]:
            self.slot_at[self.slot_at == slot], self.sides[slot] = -1, 0
        for slot in (self.blame * peaks).argsort(descending=True).tolist() if self.blame.any() else []:
            free = (self.sides == 0).nonzero()[:, 0].tolist()
            if self.sides[slot] > 1 and len(free) >= 7:
                self._split(slot, [slot, *free[:7]])
        self.blame.zero_()
        return True

    def _split(self, parent: int, slots: list[int]) -> None:
        nodes, corner, side = self.features.shape[-1], self.corners[parent].clone(), int(self.sides[parent]) // 2
        finer = nn.functional.interpolate(
            self.features[None, :, parent], 2 * nodes - 1, mode="trilinear", align_corners=True
        )[0]
        for slot, octant in zip(slots, product((0, 1), repeat=3), strict=True):
            x, y, z = (slice(half * (nodes - 1), half * (nodes - 1) + nodes) for half in octant)
            self.features[:, slot] = finer[:, x, y, z]
            self._occupy(slot, (corner + side * corner.new_tensor(octant)).tolist(), side)

    def _occupy(self, slot: int, corner: Any, side: int) -> None:
        self.corners[slot], self.sides[slot] = self.corners.new_tensor(corner), side
        self.slot_at[tuple(slice(start, start + side) for start in corner)] = slot

    def _locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's place, and its leaf's slot, or -1 where that was culled."""
        places = (points + 1) * (self._across / 2)
        return places, self.slot_at[places.long().clamp(0, self._across - 1).unbind(-1)]

    def _features_at(self, places: Tensor, slots: Tensor) -> Tensor:
        """[point, feature]. The leaves are stacked along x, so that one interpolation serves them all."""
        count, nodes = self.features.shape[1:3]
        x, y, z = ((places - self.corners[slots]) / self.sides[slots, None].clamp(min=1)).clamp(0, 1).unbind(1)
        stacked = torch.stack([z, y, (slots * nodes + x * (nodes - 1)) / (count * nodes - 1)], 1) * 2 - 1
        return grid_sample(self.features.flatten(1, 2)[None], stacked[None, None, None], align_corners=True)[
            0, :, 0, 0
        ].T
