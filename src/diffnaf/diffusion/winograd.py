"""3 x 3 x 3 convolution on the CPU by Winograd's F(4, 3) (Lavin and Gray, 2016), which torch's CPU library lacks.

A tile of 6³ voxels, transformed along each axis, gives 4³ outputs from 216 products where the direct sum takes 1728.
The products mix the channels, so they are matrix products.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from diffnaf.runtime.simd import LANES, add_scaled, inlined, kernel, load, routine, store, zeros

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

    _kept: tuple[Tensor, Tensor] | None = None

    def forward(self, features: Tensor) -> Tensor:
        volumes, width = features.movedim(1, -1), self.in_channels
        plain = features.device.type != "cpu" or features.dtype != torch.float32 or width % LANES
        if plain or _tile_count(volumes) < _FEWEST_TILES:
            return super().forward(features)
        return _Convolve.apply(volumes.contiguous(), self._transformed(), self.bias).movedim(-1, 1)

    def _transformed(self) -> Tensor:
        """[216, input, output]. Outside training they are kept, since on a small volume they cost much of the sum."""
        if torch.is_grad_enabled() or self._kept is None or not torch.equal(self._kept[0], self.weight):
            weights = (_WEIGHT @ self.weight.permute(2, 3, 4, 1, 0).reshape(27, -1)).unflatten(
                1, (self.in_channels, -1)
            )
            self._kept = None if torch.is_grad_enabled() else (self.weight.clone(), weights)
            return weights
        return self._kept[1]


class _Convolve(torch.autograd.Function):
    """On [batch, x, y, z, channel], with transformed weights [216, input, output]."""

    @staticmethod
    def forward(ctx: Any, volumes: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        result = bias.repeat(volumes.shape[3], 1).expand_as(volumes).contiguous()
        for batch in _batches(volumes):
            _launch(result, _tiles(volumes, batch).bmm(weights), batch, add=True)
        ctx.save_for_backward(volumes, weights)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (volumes, weights), gradient = ctx.saved_tensors, gradients[0].contiguous()
        by_volumes, by_weights = torch.zeros_like(volumes), torch.zeros_like(weights)
        for batch in _batches(volumes):
            tiles = _tiles(gradient, batch, adjoint=True)
            by_weights.baddbmm_(_tiles(volumes, batch).mT, tiles)
            _launch(by_volumes, tiles.bmm(weights.mT), batch, add=True, adjoint=True)
        return by_volumes, by_weights, gradient.flatten(0, -2).sum(0)


def _tile_count(volumes: Tensor) -> int:
    return len(volumes) * int(np.prod([-(-size // _STEP) for size in volumes.shape[1:4]]))


def _batches(volumes: Tensor) -> list[range]:
    count = _tile_count(volumes)
    size = max(_FLOATS_PER_BATCH // (_SIDE**3 * volumes.shape[-1]), 2 * _FEWEST_TILES)
    size = -(-count // -(-count // size))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _tiles(volumes: Tensor, batch: range, adjoint: bool = False) -> Tensor:
    """[216, tile, channel], from the 6³ inputs of each tile, or for the adjoint, from its 4³ outputs."""
    tiles = volumes.new_empty(_SIDE**3, len(batch), volumes.shape[-1])
    _launch(volumes, tiles, batch, False, adjoint)
    return tiles


def _launch(volumes: Tensor, tiles: Tensor, batch: range, add: bool, adjoint: bool = False) -> None:
    flat, cells, jobs = volumes.detach().view(-1).numpy(), tiles.view(-1).numpy(), numba.get_num_threads()
    for turn in range(8) if add and adjoint else [-1]:  # input tiles overlap, so neighbours take turns
        # Branches on None are dropped before compiling, so only training waits for the adjoint's.
        _transform(flat, tuple(volumes.shape), cells, batch.start, len(batch), jobs, add, turn if adjoint else None)


def _mixer(matrix: Array) -> Any:
    """A routine that multiplies rows by a matrix. The matrix is a constant to the compiler, which drops its zeros."""
    outputs, inputs = matrix.shape
    matrix = np.ascontiguousarray(matrix)

    @inlined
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


@inlined
def _place(shape: tuple[int, ...], tile: int) -> tuple[int, int, int, int]:
    """A tile's volume in the batch, and its number along x, y and z."""
    rest, z = divmod(tile, -(-shape[3] // _STEP))
    rest, y = divmod(rest, -(-shape[2] // _STEP))
    volume, x = divmod(rest, -(-shape[1] // _STEP))
    return volume, x, y, z


@inlined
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


@inlined
def _cut_tile(mix: Any, side: int, block: Array, spare: Array, tiles: Array, at: int, stride: int, width: int) -> None:
    row, plane = side * width, side * side * width
    mix(block, 0, plane, spare, 0, plane, plane)
    for x in range(_SIDE):
        mix(spare, x * plane, row, block, 0, row, row)
        for y in range(_SIDE):
            mix(block, y * row, width, tiles, at + (x * _SIDE + y) * _SIDE * stride, stride, width)


@inlined
def _join_tile(mix: Any, side: int, block: Array, spare: Array, tiles: Array, at: int, stride: int, width: int) -> None:
    row, plane = side * width, side * side * width
    for x in range(_SIDE):
        for y in range(_SIDE):
            mix(tiles, at + (x * _SIDE + y) * _SIDE * stride, stride, block, y * row, width, width)
        mix(block, 0, row, spare, x * plane, row, row)
    mix(spare, 0, plane, block, 0, plane, plane)


@kernel
def _transform(
    volumes: Array, shape: tuple[int, ...], tiles: Array, first: int, count: int, jobs: int, add: bool, turn: int | None
) -> None:
    """Cut tiles from the volumes, or add them. The adjoint has a `turn`, which is -1 for all tiles."""
    for job in numba.prange(jobs):
        blocks = np.empty((2, _SIDE**3 * shape[4]), np.float32)
        for tile in range(np.int64(job) * count // jobs, (np.int64(job) + 1) * count // jobs):
            _transform_tile(volumes, shape, tiles, first + tile, tile * shape[4], count * shape[4], blocks, add, turn)


@routine
def _transform_tile(
    volumes: Array,
    shape: tuple[int, ...],
    tiles: Array,
    tile: int,
    at: int,
    stride: int,
    blocks: Array,
    add: bool,
    turn: int | None,
) -> None:
    block, spare, width = blocks[0], blocks[1], shape[4]
    if turn is None:
        if add:
            _join_tile(_unmix_output, _STEP, block, spare, tiles, at, stride, width)
            _exchange(volumes, shape, tile, _STEP, block, True)
        else:
            _exchange(volumes, shape, tile, _SIDE, block, False)
            _cut_tile(_mix_input, _SIDE, block, spare, tiles, at, stride, width)
    elif not add:
        _exchange(volumes, shape, tile, _STEP, block, False)
        _cut_tile(_mix_output, _STEP, block, spare, tiles, at, stride, width)
    else:
        _, x, y, z = _place(shape, tile)
        if x % 2 * 4 + y % 2 * 2 + z % 2 == turn:
            _join_tile(_unmix_input, _SIDE, block, spare, tiles, at, stride, width)
            _exchange(volumes, shape, tile, _SIDE, block, True)
