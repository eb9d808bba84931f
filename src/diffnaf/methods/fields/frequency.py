"""Fields that are an MLP over sines of the position: IntraTomo's, and NeRF (Mildenhall et al., 2020)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from diffnaf.methods.fields.field import Field, attenuation
from diffnaf.methods.fields.rays import Rays, render

_LAYERS, _SKIP = 8, 4
_UNIFORM_SHARE = 0.2  # of the fine samples, so that no stretch goes without


class _SineMlp(nn.Module):
    """Its finest sine has a period of about four voxels."""

    frequencies: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.pi * 2.0 ** torch.arange(-1, max(round(np.log2(size / 4)), 0) + 1))
        inputs = 3 + 6 * len(self.frequencies)
        self.layers = nn.ModuleList(
            nn.Linear(width * (number > 0) + inputs * (number in (0, _SKIP)), width) for number in range(_LAYERS - 1)
        )
        self.output = nn.Linear(width, 1)
        for layer in self.layers:
            nn.init.kaiming_uniform_(layer.get_parameter("weight"))

    def forward(self, points: Tensor) -> Tensor:
        phases = (points[..., None] * self.frequencies).flatten(-2)
        features = encoding = torch.cat([points, phases.sin(), phases.cos()], -1)
        for number, layer in enumerate(self.layers):
            features = leaky_relu(layer(torch.cat([encoding, features], -1) if number == _SKIP else features))
        return attenuation(self.output(features)[..., 0])


class Intomo(Field):
    """One narrow network, sampled evenly."""

    def __init__(self, size: int, published: bool = False) -> None:
        super().__init__(size, published)
        self.network = _SineMlp(size, 32)
        self.rate = self.rate if published else 0.012
        self.steps = self.steps and 3 * self.steps

    def forward(self, points: Tensor) -> Tensor:
        return self.network(points)


class Nerf(Field):
    """Two wide networks. The fine one is also sampled where the coarse one changes along a ray."""

    def __init__(self, size: int, published: bool = False) -> None:
        super().__init__(size, published)
        self.coarse, self.fine = (_SineMlp(size, width) for width in ((256, 256) if published else (32, 64)))
        self.samples = 192 if published else max(size // 2, 4)
        self.rate = self.rate if published else 8e-3
        self.steps = self.steps and 2 * self.steps

    def forward(self, points: Tensor) -> Tensor:
        return self.fine(points)

    def errors(self, rays: Rays, measured: Tensor, random: np.random.Generator) -> Tensor:
        depths = rays.stratified(self.samples, random)
        rough, values = render(self.coarse, rays, depths)
        changes = values.detach().diff().abs()
        odds = (changes + _UNIFORM_SHARE * changes.mean(1, keepdim=True) + 1e-9).cumsum(1)
        drawn = rays.stratified(self.samples, random) * odds[:, -1:]
        gaps = torch.searchsorted(odds, drawn).clamp(max=self.samples - 2)
        more = depths.gather(1, gaps).lerp(depths.gather(1, gaps + 1), depths.new_tensor(random.random(gaps.shape)))
        exact, _ = render(self.fine, rays, torch.cat([depths, more], 1).sort().values, even=False)
        return (rough - measured).square() + (exact - measured).square()
