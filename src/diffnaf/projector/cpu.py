"""CPU kernels: whole rows at a time, in vector registers.

Rows of volumes and faces are multiples of `LANES` long; `Projector` pads a volume whose rows are not.
"""

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from diffnaf.projector import arithmetic as at
from diffnaf.projector.arithmetic import (
    Array,
    Cuts,
    Image,
    Real,
    cells_in_slice,
    face_image,
    overlap,
    slice_image,
    touched,
    voxels_in_face,
)
from diffnaf.projector.cpu_pixels import exchange_pixels
from diffnaf.projector.faces import Plan
from diffnaf.runtime.simd import LANES, add_scaled, kernel, load, padded, store, transpose_block, zeros

_TAPS = 3


class CpuKernels:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def project_slices(self, volume: Tensor, shape: tuple[int, ...], axes: tuple[int, ...], cells: Tensor) -> None:
        (counts, measures), cells = self._faces_across(axes), cells.view(-1)
        # With fewer faces than threads, as in SART, the threads share out each face's slices.
        parts = -(-numba.get_num_threads() // len(counts))
        partial = cells[None] if parts == 1 else torch.zeros(parts, len(cells))
        _project_slices(volume.numpy(), shape, counts, measures, partial.numpy(), _longest_row(shape, counts))
        if parts > 1:
            cells += partial.sum(0)

    def backproject_slices(self, cells: Tensor, shape: tuple[int, ...], axis: int, volume: Tensor) -> None:
        (counts, measures), cells = self._faces_across((axis,)), cells.view(-1)
        _backproject_slices(cells.numpy(), shape, axis, counts, measures, volume.numpy(), _longest_row(shape, counts))

    def exchange_pixels(self, cells: Tensor, views: Tensor, spread: bool) -> None:
        exchange_pixels(cells.numpy(), *self._plan.tables, views.numpy(), spread)

    def _faces_across(self, axes: tuple[int, ...]) -> tuple[Array, Array]:
        """The counts and measures of those in use, with offsets into all views' cells."""
        _, counts, measures = self._plan.tables
        view, side = ((counts[..., at.CELLS_A] > 0) & (counts[..., at.AXIS, None] == axes).any(-1)).nonzero()
        counts = counts[view, side]
        counts[:, at.OFFSET] += view * self._plan.cells_per_view
        return counts, measures[view, side]


def _longest_row(shape: tuple[int, ...], counts: Array) -> int:
    """The longest row that `_add_image` can meet."""
    return int(max(*shape, counts[:, at.CELLS_A].max(), counts[:, at.CELLS_B].max())) + LANES


@register_jitable(forceinline=True)
def _add_rows(
    source: Array, rows: tuple[int, int, int], low: Real, width: Real, gain: Real, target: Array, to: int, length: int
) -> None:
    """Add gain times the integral over [low, low + width] of the rows (offset, stride, count) to target[to:]."""
    offset, stride, count = rows
    first, end = touched(low, low + width, count)
    high = min(low + width, np.float32(count))
    for row in range(first, end, _TAPS):
        # Taps past the last row weigh nothing, and read that row again.
        one, two, three = overlap(low, high, row), overlap(low, high, row + 1), overlap(low, high, row + 2)
        at_one = offset + row * stride
        at_two, at_three = offset + min(row + 1, end - 1) * stride, offset + min(row + 2, end - 1) * stride
        for lane in range(0, length, LANES):
            total = add_scaled(load(target, to + lane), gain * one, load(source, at_one + lane))
            total = add_scaled(total, gain * two, load(source, at_two + lane))
            store(target, to + lane, add_scaled(total, gain * three, load(source, at_three + lane)))


@register_jitable(forceinline=True)
def _whole_vectors(first: int, end: int) -> tuple[int, int]:
    start = first // LANES * LANES
    return start, padded(end - start)


@register_jitable(forceinline=True)
def _add_image(source: Array, image: Image, cuts: Cuts, gain: Real, target: Array, into: Image, scratch: Array) -> None:
    """target[n, m] += gain times the source's integral over `element_box(cuts, m, n)`."""
    offset, stride, rows, columns = image
    target_offset, target_stride, target_rows, target_columns = into
    top, left, width = cuts
    first_m, end_m = touched(-top / width, (np.float32(rows) - top) / width, target_columns)
    first_n, end_n = touched(-left / width, (np.float32(columns) - left) / width, target_rows)
    first_column, end_column = touched(left + np.float32(first_n) * width, left + np.float32(end_n) * width, columns)
    first_m, m_count = _whole_vectors(first_m, end_m)
    first_column, column_count = _whole_vectors(first_column, end_column)

    # The scratch holds a band of averaged rows, then all such bands transposed.
    turned = LANES * column_count
    for band in range(0, m_count, LANES):
        for lane in range(0, turned, LANES):
            store(scratch, lane, zeros())
        for m in range(LANES):
            low = top + np.float32(first_m + band + m) * width
            _add_rows(
                source, (offset + first_column, stride, rows), low, width, gain, scratch, m * column_count, column_count
            )
        for column in range(0, column_count, LANES):
            transpose_block(scratch, column, column_count, scratch, turned + column * m_count + band, m_count)
    for n in range(first_n, end_n):
        low = left + np.float32(n) * width - np.float32(first_column)
        to = target_offset + n * target_stride + first_m
        _add_rows(scratch, (turned, m_count, column_count), low, width, np.float32(1), target, to, m_count)


@kernel
def _project_slices(
    volume: Array, shape: tuple[int, ...], counts: Array, measures: Array, cells: Array, side: int
) -> None:
    parts = len(cells)
    for job in numba.prange(len(counts) * parts):
        face, part = np.int64(job) // parts, np.int64(job) % parts
        scratch, target = np.empty(side * (side + LANES), np.float32), cells[part]
        axis, image, own_measures = counts[face, at.AXIS], face_image(counts[face]), measures[face]
        for index in range(counts[face, at.FIRST_SLICE] + part, counts[face, at.END_SLICE], parts):
            cuts = cells_in_slice(own_measures, index)
            mean = np.float32(1) / (cuts[2] * cuts[2])
            _add_image(volume, slice_image(shape, axis, index), cuts, mean, target, image, scratch)


@kernel
def _backproject_slices(
    cells: Array, shape: tuple[int, ...], axis: int, counts: Array, measures: Array, volume: Array, side: int
) -> None:
    for job in numba.prange(shape[axis]):
        index, scratch = np.int64(job), np.empty(side * (side + LANES), np.float32)
        image = slice_image(shape, axis, index)
        for face in range(len(counts)):
            if counts[face, at.FIRST_SLICE] <= index < counts[face, at.END_SLICE]:
                cuts = voxels_in_face(measures[face], index)
                _add_image(cells, face_image(counts[face]), cuts, np.float32(1), volume, image, scratch)
