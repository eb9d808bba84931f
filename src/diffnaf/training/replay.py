"""The states that the volume refiner has lately been in, to learn from in crops."""

from collections import deque
from dataclasses import dataclass
from operator import ge

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d

from diffnaf.methods.plus.channels import InputChannels

_BLOCK = 8
_SMALLEST_ERROR = 0.004**2


@dataclass(frozen=True)
class _State:
    """`maps` holds the network's channels and then the true residual. Blocks are drawn by `cumulative_odds`."""

    maps: Tensor
    conditions: Tensor
    error: Tensor
    cumulative_odds: np.ndarray


class Replay:
    def __init__(self, capacity: int) -> None:
        self._states: deque[_State] = deque(maxlen=capacity)

    def __len__(self) -> int:
        return len(self._states)

    def add(self, truth: Tensor, inputs: InputChannels, conditions: Tensor) -> None:
        residual = (inputs.consistent - truth)[None]
        # Crops of air teach nothing, so blocks are drawn by their error.
        errors = avg_pool3d(residual**2, _BLOCK)[0] + 1e-12
        odds = errors.double().cpu().numpy() ** 0.7
        maps = torch.cat([inputs.stacked(), residual]).half()
        self._states.append(_State(maps, conditions, errors.mean(), (odds.cumsum() / odds.sum()).reshape(odds.shape)))

    def draw(self, count: int, shape: tuple[int, ...], random: np.random.Generator) -> tuple[Tensor, ...]:
        """Batches of channels, conditions, true residuals, and the squared errors to measure each crop against."""
        large = [state for state in self._states if all(map(ge, state.maps.shape[1:], shape))]
        if not large:
            return self.draw(count, self._states[0].maps.shape[1:], random)
        states = [large[index] for index in random.integers(len(large), size=count)]
        maps = torch.stack([_crop(state, shape, random) for state in states]).float()
        # Mostly the scan's error, so that a dB counts alike in every scan; partly the crop's, to tame outliers.
        errors = torch.stack([state.error for state in states]) + maps[:, -1].square().mean((1, 2, 3)) / 4
        return maps[:, :-1], torch.stack([state.conditions for state in states]), maps[:, -1], errors + _SMALLEST_ERROR


def _crop(state: _State, shape: tuple[int, ...], random: np.random.Generator) -> Tensor:
    """Mirrored, and with x and y exchanged, at random."""
    odds = state.cumulative_odds
    block = np.unravel_index(odds.ravel()[:-1].searchsorted(random.random()), odds.shape)
    first = np.multiply(block, _BLOCK) + random.integers(_BLOCK, size=3) - np.floor_divide(shape, 2)
    first = first.clip(0, np.subtract(state.maps.shape[1:], shape))
    x, y, z = map(slice, first, first + shape)
    crop = state.maps[:, x, y, z].flip([axis for axis in (1, 2, 3) if random.integers(2)])
    return crop.transpose(1, 2) if random.integers(2) else crop
