"""The volume network: from a state and input channels about its error, the residual and how sure that is."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from diffnaf.diffusion.unet import UNet, cropped, padded_to

_PATCH = 2
_RESIDUAL_SCALE = 0.03
_VOXELS_PER_SLAB = 2**17  # to stay in the cache


@dataclass(frozen=True)
class VolumeArchitecture:
    """The first `gated` of the `channels` may pass into the residual. `conditions` are plain numbers."""

    widths: tuple[int, ...] = (48, 96, 96)
    channels: int = 7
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
        shape, channels = channels.shape[2:], padded_to(channels, self.stride)
        batch, _, x, y, z = channels.shape
        whole = torch.is_grad_enabled() or channels.device.type != "cpu"
        thickness = x if whole else max(_VOXELS_PER_SLAB // (_PATCH * batch * y * z), 1)
        slabs = [slice(first, first + thickness) for first in range(0, x // _PATCH, thickness)]

        precision = torch.bfloat16 if _is_on_a_recent_gpu(channels) else None
        features = self.trunk.levels(self._entered(_patches(channels), conditions, slabs), precision)
        features = features.movedim(1, -1).to(channels.dtype)
        outputs = channels.new_empty(batch, 2, x, y, z)
        for slab in slabs:
            gated = _patches(channels[:, : self.architecture.gated])[..., slab, :, :]
            _patches(outputs)[..., slab, :, :] = self._leave(features[:, slab], gated)
        residual, log_std = cropped(outputs, shape).unbind(1)
        return residual, log_std

    @property
    def stride(self) -> int:
        """Parts of a volume give the whole's answer only if they start at multiples of this."""
        return _PATCH * self.trunk.stride

    @property
    def reach(self) -> int:
        """No voxel further than this from a block of `stride` voxels bears on the block's answer."""
        return _PATCH * self.trunk.reach

    def _entered(self, patches: Tensor, conditions: Tensor, slabs: list[slice]) -> Tensor:
        """The trunk's entry, as a matrix product that leaves the features last in memory."""
        entry, batch, count = self.trunk.entry, len(patches), self.architecture.conditions
        weights, by_condition = entry.weight.flatten(1).split([entry.in_channels - count, count], 1)
        bias = linear(conditions, by_condition, entry.bias)[:, None]
        features = patches.new_empty(batch, *patches.shape[5:], entry.out_channels)
        for slab in slabs:
            flat = patches[..., slab, :, :].flatten(5).flatten(1, 4)
            # Compressed, so that metal or heavy noise stays within the range that was learned.
            squeezed = flat.abs().div_(4).add_(1).rsqrt_().mul_(flat)
            features[:, slab] = bias.baddbmm(squeezed.mT, weights.T.expand(batch, -1, -1)).view_as(features[:, slab])
        return features.movedim(-1, 1)

    def _leave(self, features: Tensor, gated: Tensor) -> Tensor:
        """The patches of the residual and of the log std."""
        flat = features.flatten(1, 3)
        plain, bent = self.last.weight.expand(len(flat), -1, -1).chunk(2, -1)
        outputs = self.last.bias[:, None].baddbmm(plain, flat.mT).baddbmm_(bent, silu(self.hidden(flat)).mT)
        free, std, gates = outputs.view(len(flat), -1, *gated.shape[2:]).split([1, 1, gated.shape[1]], 1)
        return torch.cat([_RESIDUAL_SCALE * (free + (gates * gated).mean(1, keepdim=True)), std - 4], 1)


def _is_on_a_recent_gpu(channels: Tensor) -> bool:
    return channels.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)


def _patches(volumes: Tensor) -> Tensor:
    """A view of [batch, channel, x, y, z], as [batch, channel, 2, 2, 2, x / 2, y / 2, z / 2]."""
    split = volumes.unflatten(4, (-1, _PATCH)).unflatten(3, (-1, _PATCH)).unflatten(2, (-1, _PATCH))
    return split.permute(0, 1, 3, 5, 7, 2, 4, 6)
