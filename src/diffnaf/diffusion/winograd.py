"""3 x 3 x 3 convolution on the CPU by Winograd's F(4, 3) (Lavin and Gray, 2016), which torch's CPU library lacks.

A tile of 6³ voxels, transformed along each axis, gives 4³ outputs from 216 products where the direct sum takes 1728.
The products mix the channels, so they are matrix products.
"""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor, nn

from diffnaf.runtime.simd import LANES, add_scaled, kernel, load, store, zeros

Array = Any

_STEP, _SIDE = 4, 6
_POINTS = np.array([0, 1, -1, 2, -2.0])  # and infinity
_FEWEST_TILES = 24  # below this, transforming the weights costs more than it saves
_FLOATS_PER_BATCH = 2**19  # of transformed tiles, to stay in the cache


def _powers(count: int) -> Array:
    """[point, power]: the values of a polynomial at the points, from its coefficients."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_INPUT = np.linalg.inv(_powers(_SIDE)).T.round(12).astype(np.float32, order="C")
_OUTPUT = _powers(_STEP).astype(np.float32)
_WEIGHT = torch.from_numpy(np.kron(_powers(3), np.kron(_powers(3), _powers(3)))).float()


class Convolution(nn.Conv3d):
    """For `Conv3d(width, width, 3, padding=1)` alone, with the same weights and answer."""

    def forward(self, features: Tensor) -> Tensor:
        volumes, width = features.movedim(1, -1), self.in_channels
        plain = features.device.type != "cpu" or features.dtype != torch.float32 or width % LANES
        if plain or _tile_count(volumes) < _FEWEST_TILES:
            return super().forward(features)
        weights = (_WEIGHT @ self.weight.permute(2, 3, 4, 1, 0).reshape(27, -1)).view(-1, width, width)
        return _Convolve.apply(volumes.contiguous(), weights, self.bias).movedim(-1, 1)


class _Convolve(torch.autograd.Function):
    """On [batch, x, y, z, channel], with transformed weights [216, input, output]."""

    @staticmethod
    def forward(ctx: Any, volumes: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        result = bias.repeat(volumes.shape[3], 1).expand_as(volumes).contiguous()
        for batch in _batches(volumes):
            _launch(_add, result, _STEP, _tiles(volumes, _SIDE, batch).bmm(weights), batch)
        ctx.save_for_backward(volumes, weights)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (volumes, weights), gradient = ctx.saved_tensors, gradients[0].contiguous()
        by_volumes, by_weights = torch.zeros_like(volumes), torch.zeros_like(weights)
        for batch in _batches(volumes):
            tiles = _tiles(gradient, _STEP, batch)
            by_weights.baddbmm_(_tiles(volumes, _SIDE, batch).mT, tiles)
            _launch(_add, by_volumes, _SIDE, tiles.bmm(weights.mT), batch)
        return by_volumes, by_weights, gradient.flatten(0, -2).sum(0)


def _tile_count(volumes: Tensor) -> int:
    return len(volumes) * int(np.prod([-(-size // _STEP) for size in volumes.shape[1:4]]))


def _batches(volumes: Tensor) -> list[range]:
    count = _tile_count(volumes)
    size = max(_FLOATS_PER_BATCH // (_SIDE**3 * volumes.shape[-1]), 2 * _FEWEST_TILES)
    size = -(-count // -(-count // size))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _tiles(volumes: Tensor, side: int, batch: range) -> Tensor:
    """[216, tile, channel], from the 6³ inputs or the 4³ outputs of each tile."""
    tiles = volumes.new_empty(_SIDE**3, len(batch), volumes.shape[-1])
    _launch(_cut, volumes, side, tiles, batch)
    return tiles


def _launch(transform: Any, volumes: Tensor, side: int, tiles: Tensor, batch: range) -> None:
    flat, cells = volumes.detach().view(-1).numpy(), tiles.view(-1).numpy()
    transform(flat, tuple(volumes.shape), side, cells, batch.start, len(batch), numba.get_num_threads())


def _mixer(matrix: Array) -> Any:
    """A routine that multiplies rows by a matrix. The matrix is a constant to the compiler, which drops its zeros."""
    outputs, inputs = matrix.shape
    matrix = np.ascontiguousarray(matrix)

    @register_jitable(forceinline=True)
    def mix(source: Array, start: int, stride: int, target: Array, to: int, target_stride: int, length: int) -> None:
        for lane in range(0, length, LANES):
            for row in range(outputs):
                total = zeros()
                for column in range(inputs):
                    if matrix[row, column]:
                        total = add_scaled(total, matrix[row, column], load(source, start + column * stride + lane))
                store(target, to + row * target_stride + lane, total)

    return mix


_mix_input, _unmix_input, _mix_output, _unmix_output = map(_mixer, (_INPUT, _INPUT.T, _OUTPUT, _OUTPUT.T))


@register_jitable(forceinline=True)
def _place(shape: tuple[int, ...], tile: int) -> tuple[int, int, int, int]:
    """A tile's volume in the batch, and its number along x, y and z."""
    rest, z = divmod(tile, -(-shape[3] // _STEP))
    rest, y = divmod(rest, -(-shape[2] // _STEP))
    volume, x = divmod(rest, -(-shape[1] // _STEP))
    return volume, x, y, z


@register_jitable(forceinline=True)
def _exchange(volumes: Array, shape: tuple[int, ...], tile: int, side: int, block: Array, add: bool) -> None:
    """Copy the side³ voxels about a tile to a block, with zeros outside the volume, or add the block to them."""
    volume, x, y, z = _place(shape, tile)
    margin, width = (side - _STEP) // 2, shape[4]
    x, y, z = x * _STEP - margin, y * _STEP - margin, z * _STEP - margin
    for i in range(side):
        for j in range(side):
            inside = 0 <= x + i < shape[1] and 0 <= y + j < shape[2]
            low, high = (max(-z, 0) * width, min(shape[3] - z, side) * width) if inside else (0, 0)
            there = (((volume * shape[1] + x + i) * shape[2] + y + j) * shape[3] + z) * width
            here = (i * side + j) * side * width
            if add:
                for lane in range(low, high, LANES):
                    total = add_scaled(load(volumes, there + lane), np.float32(1), load(block, here + lane))
                    store(volumes, there + lane, total)
            else:
                for lane in range(0, side * width, LANES):
                    store(block, here + lane, load(volumes, there + lane) if low <= lane < high else zeros())


@register_jitable(forceinline=True)
def _cut_tile(mix: Any, side: int, block: Array, spare: Array, tiles: Array, at: int, stride: int, width: int) -> None:
    row, plane = side * width, side * side * width
    mix(block, 0, plane, spare, 0, plane, plane)
    for x in range(_SIDE):
        mix(spare, x * plane, row, block, 0, row, row)
        for y in range(_SIDE):
            mix(block, y * row, width, tiles, at + (x * _SIDE + y) * _SIDE * stride, stride, width)


@register_jitable(forceinline=True)
def _join_tile(mix: Any, side: int, block: Array, spare: Array, tiles: Array, at: int, stride: int, width: int) -> None:
    row, plane = side * width, side * side * width
    for x in range(_SIDE):
        for y in range(_SIDE):
            mix(tiles, at + (x * _SIDE + y) * _SIDE * stride, stride, block, y * row, width, width)
        mix(block, 0, row, spare, x * plane, row, row)
    mix(spare, 0, plane, block, 0, plane, plane)


@kernel
def _cut(volumes: Array, shape: tuple[int, ...], side: int, tiles: Array, first: int, count: int, jobs: int) -> None:
    width = shape[4]
    for job in numba.prange(jobs):
        block, spare = np.empty(_SIDE**3 * width, np.float32), np.empty(_SIDE**3 * width, np.float32)
        for tile in range(np.int64(job) * count // jobs, (np.int64(job) + 1) * count // jobs):
            _exchange(volumes, shape, first + tile, side, block, False)
            if side == _SIDE:
                _cut_tile(_mix_input, _SIDE, block, spare, tiles, tile * width, count * width, width)
            else:
                _cut_tile(_mix_output, _STEP, block, spare, tiles, tile * width, count * width, width)


@kernel
def _add(volumes: Array, shape: tuple[int, ...], side: int, tiles: Array, first: int, count: int, jobs: int) -> None:
    width, turns = shape[4], 8 if side == _SIDE else 1  # input tiles overlap, so neighbours take turns
    for turn in range(turns):
        for job in numba.prange(jobs):
            block, spare = np.empty(_SIDE**3 * width, np.float32), np.empty(_SIDE**3 * width, np.float32)
            for tile in range(np.int64(job) * count // jobs, (np.int64(job) + 1) * count // jobs):
                _, x, y, z = _place(shape, first + tile)
                if (x % 2 * 4 + y % 2 * 2 + z % 2) % turns != turn:
                    continue
                if side == _SIDE:
                    _join_tile(_unmix_input, _SIDE, block, spare, tiles, tile * width, count * width, width)
                else:
                    _join_tile(_unmix_output, _STEP, block, spare, tiles, tile * width, count * width, width)
                _exchange(volumes, shape, first + tile, side, block, True)
