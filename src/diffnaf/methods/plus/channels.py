"""What the volume network is shown of a state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import pad

Box = tuple[slice, ...]
EVERYWHERE: Box = (slice(0, None),) * 3
CHANNELS = 7


@dataclass(frozen=True)
class InputChannels:
    """`consistent` is the state plus `change`, and `scale` the usual size of that. `unseen` is in blocks of 2³."""

    consistent: Tensor
    change: Tensor
    gradient: Tensor
    start: Tensor
    std: Tensor
    unseen: Tensor
    scale: float

    def stacked(self, box: Box = EVERYWHERE, turn: Callable[[Tensor], Tensor] = lambda volume: volume) -> Tensor:
        """[channel, ...] within a box that starts on even voxels, each about 1 in size."""
        channels = self.start.new_empty(CHANNELS, *turn(self.start[box]).shape)
        for target, channel in zip(channels, self._each(box), strict=True):  # one at a time, to save memory
            target.copy_(turn(channel))
        return channels

    def _each(self, box: Box) -> Iterator[Tensor]:
        consistent = self.consistent[box]
        yield self.change[box] / self.scale
        yield self.gradient[box] / (0.6 * self.scale)
        yield _detail(consistent).div_(0.06)
        yield (consistent - self.change[box]).sub_(self.start[box]).div_(0.04)
        yield (2 * consistent).sub_(1)
        yield self.std[box].log().add_(4)
        blocks = self.unseen[tuple(slice(side.start // 2, side.stop and -(-side.stop // 2)) for side in box)] / 0.015
        x, y, z = blocks.shape
        voxels = blocks[:, None, :, None, :, None].expand(x, 2, y, 2, z, 2).reshape(2 * x, 2 * y, 2 * z)
        yield voxels[tuple(map(slice, consistent.shape))]


def _detail(volume: Tensor) -> Tensor:
    """The volume less its blur by [1, 2, 1] / 4 along each axis."""
    blurred = pad(volume[None], [1] * 6, mode="replicate")[0]
    for axis, size in enumerate(volume.shape):
        blurred = (blurred.narrow(axis, 0, size) + blurred.narrow(axis, 2, size)).add_(
            blurred.narrow(axis, 1, size), alpha=2
        )
    return blurred.div_(-64).add_(volume)
