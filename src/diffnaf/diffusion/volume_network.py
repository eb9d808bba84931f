"""The volume network: from a state and clues about its error, the residual and how sure that is."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from diffnaf.diffusion.unet import UNet

_PATCH = 2
_RESIDUAL_SCALE = 0.03


@dataclass(frozen=True)
class VolumeArchitecture:
    """Of the `channels` that it reads, the first `gated` may pass into the residual. `conditions` are plain numbers."""

    widths: tuple[int, ...] = (48, 96, 96)
    channels: int = 6
    gated: int = 3
    conditions: int = 5


class VolumeNetwork(nn.Module):
    """The U-Net works on patches of 2³ voxels, which buys eight times the weights for the same work.

    What a patch's features cannot carry reaches the residual through gates on the inputs.
    """

    def __init__(self, architecture: VolumeArchitecture) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.widths[0]
        self.trunk = UNet(
            3, _PATCH**3 * architecture.channels + architecture.conditions, architecture.widths, entry=1, gated=True
        )
        self.hidden = nn.Linear(width, width)
        self.last = nn.Linear(2 * width, _PATCH**3 * (2 + architecture.gated))
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)  # an untrained network changes nothing

    def forward(self, channels: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """From [batch, channel, x, y, z] and [batch, condition], the residual and the log of its error's deviation."""
        shape, gated = channels.shape[2:], self.architecture.gated
        patches = _to_patches(channels)
        everywhere = conditions[:, None, None, None].expand(*patches.shape[:4], -1)
        # Compressed, so that metal or heavy noise stays within the range that was learned.
        squeezed = patches.flatten(-2) * (1 + patches.flatten(-2).abs() / 4).rsqrt()
        features = self.trunk(torch.cat([squeezed, everywhere], -1).movedim(-1, 1)).movedim(1, -1)
        outputs = self.last(torch.cat([features, silu(self.hidden(features))], -1)).unflatten(-1, (-1, _PATCH**3))
        free, spread, gates = outputs.split([1, 1, gated], -2)
        residual = free[..., 0, :] + (gates * patches[..., :gated, :]).sum(-2) / gated
        return _RESIDUAL_SCALE * _from_patches(residual, shape), _from_patches(spread[..., 0, :], shape) - 4


def _to_patches(channels: Tensor) -> Tensor:
    """[batch, x, y, z, channel, voxel of the patch]"""
    margins = [end for size in reversed(channels.shape[2:]) for end in (0, size % _PATCH)]
    even = pad(channels, margins, mode="replicate") if any(margins) else channels
    split = even.unflatten(4, (-1, _PATCH)).unflatten(3, (-1, _PATCH)).unflatten(2, (-1, _PATCH))
    return split.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(-3)


def _from_patches(patches: Tensor, shape: torch.Size) -> Tensor:
    split = patches.unflatten(-1, (_PATCH,) * 3).permute(0, 1, 4, 2, 5, 3, 6)
    return split.flatten(5).flatten(3, 4).flatten(1, 2)[(..., *map(slice, shape))]
