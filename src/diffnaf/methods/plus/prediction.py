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
def predict(network: VolumeNetwork, inputs: InputChannels, conditions: Tensor, axis: int, step: int) -> Tensor:
    """The residual and its log std. `axis`, counted from the end, is put last.

    Each step sees the volume mirrored another way, so that the network's own quirks do not add up.
    """
    outputs, mirrors = inputs.start.new_empty(2, *inputs.start.shape), _MIRRORS[step % len(_MIRRORS)]
    for box, inner in _tiles(inputs.start.shape, network.stride, network.reach):
        channels = inputs.stacked(box, lambda volume: volume.movedim(axis, -1).flip(mirrors))
        for whole, tile in zip(outputs, network(channels[None], conditions[None]), strict=True):
            whole[box][inner] = tile[0].flip(mirrors).movedim(-1, axis)[inner]
    return outputs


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
        # A mirrored tile counts its strides from the far end, so that has to be in step with the volume's too.
        low, high = max(first - margin, 0), min(end + margin + size % stride, size)
        yield slice(low, high), slice(first - low, end - low)
