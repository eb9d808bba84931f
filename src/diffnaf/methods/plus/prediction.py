"""The volume network's answer for a volume of any size, in tiles that leave no seams."""

from collections.abc import Iterator
from itertools import pairwise, product

import torch
from torch import Tensor

from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.methods.plus.channels import Box, InputChannels

LARGEST_TILE = 312**3
_MIRRORS = ((), (-3, -2), (-2, -1), (-3,), (-1,), (-3, -2, -1), (-2,), (-3, -1))


@torch.no_grad()
def predict(
    network: VolumeNetwork, inputs: InputChannels, conditions: Tensor, axis: int, step: int, augmentations: int
) -> Tensor:
    """The residual and its log std, averaged over 1 or 2 augmentations. `axis`, counted from the end, is put last.

    Each step sees the volume mirrored another way, so that the network's own quirks do not add up.
    """
    total = inputs.start.new_zeros(2, *inputs.start.shape)
    for (box, inner), augmentation in product(
        _tiles(inputs.start.shape, network.stride, network.reach), range(augmentations)
    ):
        mirrors, across = _MIRRORS[(step + 5 * augmentation) % len(_MIRRORS)], (-3, -3 + augmentation)

        def turn(volume: Tensor, mirrors: tuple[int, ...] = mirrors, across: tuple[int, int] = across) -> Tensor:
            return volume.movedim(axis, -1).transpose(*across).flip(mirrors)

        for part, output in zip(total, network(inputs.stacked(box, turn)[None], conditions[None]), strict=True):
            part[box][inner].add_(
                output[0].flip(mirrors).transpose(*across).movedim(-1, axis)[inner], alpha=1 / augmentations
            )
    return total


def _tiles(shape: torch.Size, stride: int, reach: int) -> Iterator[tuple[Box, Box]]:
    """Each tile with its margins, and the part of it that counts."""
    counts, margin = [1, 1, 1], reach + stride  # the input channels look one voxel further

    def side(axis: int) -> float:
        return shape[axis] / counts[axis] + margin * min(counts[axis] - 1, 2)

    while side(0) * side(1) * side(2) > LARGEST_TILE:
        counts[max(range(3), key=lambda axis: shape[axis] / counts[axis])] += 1
    spans = [list(_spans(size, count, stride, margin)) for size, count in zip(shape, counts, strict=True)]
    for x, y, z in product(*spans):
        yield (x[0], y[0], z[0]), (x[1], y[1], z[1])


def _spans(size: int, count: int, stride: int, margin: int) -> Iterator[tuple[slice, slice]]:
    for first, end in pairwise([*(size * number // count // stride * stride for number in range(count)), size]):
        # A mirrored augmentation counts its strides from the far end, so that has to be in step with the volume's too.
        low, high = max(first - margin, 0), min(end + margin + size % stride, size)
        yield slice(low, high), slice(first - low, end - low)
