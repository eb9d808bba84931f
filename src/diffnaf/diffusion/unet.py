"""A plain residual U-Net for images or volumes. It has no normalisation, so any size or tile gives the same answer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, linear, pad, silu

from diffnaf.diffusion.winograd import Convolution

CONVOLUTIONS: dict[int, type[nn.Conv2d | nn.Conv3d]] = {2: nn.Conv2d, 3: nn.Conv3d}
_SLICES = 4


def _gate(features: Tensor) -> Tensor:
    """Products of features let a filter follow an edge's direction, which sums learn more slowly."""
    plain, gated = features.chunk(2, 1)
    if features.requires_grad:
        return torch.cat([silu(plain), plain.tanh() * gated], 1)
    for part, other in zip(plain.split(_SLICES, 2), gated.split(_SLICES, 2), strict=True):  # in place, to save memory
        other.mul_(part.tanh())
        silu(part, inplace=True)
    return features


def padded_to(images: Tensor, multiple: int) -> Tensor:
    """[batch, channel, ...] with its far edges repeated until its sizes are multiples of this."""
    margins = [end for size in reversed(images.shape[2:]) for end in (0, -size % multiple)]
    return pad(images, margins, mode="replicate") if any(margins) else images


def cropped(images: Tensor, sizes: Sequence[int]) -> Tensor:
    return images[tuple(slice(size) for size in (None, None, *sizes))]


class _Block(nn.Module):
    def __init__(self, dimensions: int, width: int, gated: bool) -> None:
        super().__init__()
        self._activation = _gate if gated else silu
        convolution = Convolution if dimensions == 3 else nn.Conv2d
        self.first, self.second = (convolution(width, width, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self._activation(self.first(features))).add_(features)


class UNet(nn.Module):
    """[batch, inputs, ...] to [batch, widths[0], ...], with a level of half the resolution for each further width."""

    def __init__(
        self, dimensions: int, inputs: int, widths: Sequence[int], entry: int = 3, gated: bool = False
    ) -> None:
        super().__init__()
        convolution = CONVOLUTIONS[dimensions]
        self.entry = convolution(inputs, widths[0], entry, padding=entry // 2)
        self.encoders = nn.ModuleList(_Block(dimensions, width, gated) for width in widths)
        self.downs = nn.ModuleList(convolution(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(convolution(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(_Block(dimensions, width, gated) for width in widths[:-1])

    def forward(self, images: Tensor) -> Tensor:
        return cropped(self.levels(self.entry(padded_to(images, self.stride))), images.shape[2:])

    @property
    def stride(self) -> int:
        return 2 ** len(self.downs)

    @property
    def reach(self) -> int:
        """How far `levels` looks beyond a block of `stride` pixels, rounded up to whole blocks."""
        return 6 * self.stride  # 2 at the lowest level, and less than 2 each on the way down and up

    def levels(self, features: Tensor, precision: torch.dtype | None = None) -> Tensor:
        """All but the entry, in a lower `precision` if one is given. Sizes must be multiples of `stride`."""
        with torch.autocast(features.device.type, precision, enabled=precision is not None):
            features, skips = self.encoders[0](features.to(precision)), []
            for level, down in enumerate(self.downs):
                skips.append(features)
                features = self.encoders[level + 1](down(features))
            for level in reversed(range(len(skips))):
                up: Any = self.ups[level]
                # Torch's own 1 x 1 x 1 convolution would put the channels first, and back again.
                narrowed = linear(features.movedim(1, -1), up.weight.flatten(1), up.bias).movedim(-1, 1)
                with torch.autocast(features.device.type, enabled=False):  # which would widen it
                    features = interpolate(narrowed, scale_factor=2).add_(skips.pop())
                features = self.decoders[level](features)
        return features
