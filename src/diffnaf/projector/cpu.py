"""CPU kernels: whole rows at a time, in vector registers.

Rows of volumes and faces are multiples of `LANES` long; `Projector` pads a volume whose rows are not.
"""

import numba
import numpy as np
import torch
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
    real,
    slice_image,
    touched,
    voxels_in_face,
)
from diffnaf.projector.cpu_pixels import exchange_pixels
from diffnaf.projector.faces import Plan
from diffnaf.runtime.simd import (
    LANES,
    add_scaled,
    inlined,
    kernel,
    load,
    padded,
    routine,
    store,
    transpose_block,
    zeros,
)


class CpuKernels:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def project_slices(self, volume: Tensor, shape: tuple[int, ...], axes: tuple[int, ...], cells: Tensor) -> None:
        (counts, measures), cells = self._faces_across(axes), cells.view(-1)
        # With fewer faces than threads, as in SART, the threads share out each face's slices.
        parts = -(-numba.get_num_threads() // len(counts))
        partial = cells[None] if parts == 1 else torch.zeros(parts, len(cells))
        jobs, side = len(counts) * parts, _longest_row(shape, counts)
        _exchange_slices(volume.numpy(), shape, counts, measures, partial.numpy(), jobs, side, False)
        if parts > 1:
            cells += partial.sum(0)

    def backproject_slices(self, cells: Tensor, shape: tuple[int, ...], axis: int, volume: Tensor) -> None:
        (counts, measures), cells = self._faces_across((axis,)), cells.view(1, -1)
        side = _longest_row(shape, counts)
        _exchange_slices(volume.numpy(), shape, counts, measures, cells.numpy(), shape[axis], side, True)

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


@routine
def _tabulate_taps(start: Real, width: Real, first: int, count: int, rows: int, gain: Real, taps: Array) -> None:
    """For `count` spans of this width: the first of the rows that each meets, and the weights of three from there."""
    for n in range(padded(count)):
        low = start + real(first + n) * width
        row, high = np.floor(min(max(low, np.float32(0)), real(rows - 1))), min(low + width, real(rows))
        low, high = low - row, high - row
        taps[0, n], taps[1, n] = row, high
        taps[2, n] = gain * overlap(low, high, 0)
        taps[3, n] = gain * overlap(low, high, 1)
        taps[4, n] = gain * overlap(low, high, 2)


@inlined
def _add_rows(
    source: Array, rows: Image, taps: Array, n: int, gain: Real, target: Array, to: int, length: int, fresh: bool
) -> None:
    """Add span n of the rows (offset, stride, count, stride of vectors) to target[to:], or put it there if `fresh`."""
    offset, stride, count, apart = rows
    first, high, one, two, three = int(np.int32(taps[0, n])), taps[1, n], taps[2, n], taps[3, n], taps[4, n]
    # Taps past the last row weigh nothing, and read that row again.
    at_one, at_two = offset + first * stride, offset + min(first + 1, count - 1) * stride
    at_three, step = offset + min(first + 2, count - 1) * stride, 0
    for lane in range(to, to + length, LANES):
        total = add_scaled(zeros() if fresh else load(target, lane), one, load(source, at_one + step))
        total = add_scaled(total, two, load(source, at_two + step))
        store(target, lane, add_scaled(total, three, load(source, at_three + step)) if three else total)
        step += apart
    further = 3
    while real(further) < high:
        weight, step = gain * overlap(np.float32(0), high, further), offset + (first + further) * stride
        for lane in range(to, to + length, LANES):
            store(target, lane, add_scaled(load(target, lane), weight, load(source, step)))
            step += apart
        further += 1


@inlined
def _whole_vectors(first: int, end: int) -> tuple[int, int]:
    start = first // LANES * LANES
    return start, padded(end - start)


@routine
def _add_image(
    source: Array, image: Image, cuts: Cuts, gain: Real, target: Array, into: Image, scratch: Array, taps: Array
) -> None:
    """target[n, m] += gain times the source's integral over `element_box(cuts, m, n)`."""
    offset, stride, rows, columns = image
    target_offset, target_stride, target_rows, target_columns = into
    top, left, width = cuts
    first_m, end_m = touched(-top / width, (real(rows) - top) / width, target_columns)
    first_n, end_n = touched(-left / width, (real(columns) - left) / width, target_rows)
    first_column, end_column = touched(left + real(first_n) * width, left + real(end_n) * width, columns)
    first_m, m_count = _whole_vectors(first_m, end_m)
    first_column, column_count = _whole_vectors(first_column, end_column)
    if not column_count:
        return

    # The scratch holds a band of averaged rows, then each such band transposed. Gaps spread them over the cache.
    band_size, inputs = LANES * (column_count + 2), (offset + first_column, stride, rows, LANES)
    _tabulate_taps(top, width, first_m, m_count, rows, gain, taps)
    for band in range(m_count // LANES):
        for m in range(LANES):
            _add_rows(source, inputs, taps, band * LANES + m, gain, scratch, m * column_count, column_count, True)
        for column in range(0, column_count, LANES):
            transpose_block(scratch, column, column_count, scratch, (band + 1) * band_size + column * LANES, LANES)
    whole, turned = np.float32(1), (band_size, LANES, column_count, band_size)
    _tabulate_taps(left - real(first_column), width, first_n, end_n - first_n, column_count, whole, taps)
    for n in range(end_n - first_n):
        to = target_offset + (first_n + n) * target_stride + first_m
        _add_rows(scratch, turned, taps, n, whole, target, to, m_count, False)


@kernel
def _exchange_slices(
    volume: Array,
    shape: tuple[int, ...],
    counts: Array,
    measures: Array,
    cells: Array,
    jobs: int,
    side: int,
    back: bool,
) -> None:
    """A job is a part of a face's slices, or on the way `back`, a slice. No two add to the same place."""
    for job in numba.prange(jobs):
        scratch, taps = np.empty((side + LANES) ** 2, np.float32), np.empty((5, side), np.float32)
        if back:
            _backproject_slice(cells[0], shape, np.int64(job), counts, measures, volume, scratch, taps)
        else:
            _project_face(volume, shape, np.int64(job), counts, measures, cells, scratch, taps)


@routine
def _project_face(
    volume: Array,
    shape: tuple[int, ...],
    job: int,
    counts: Array,
    measures: Array,
    cells: Array,
    scratch: Array,
    taps: Array,
) -> None:
    face, part = divmod(job, len(cells))
    axis, image = counts[face, at.AXIS], face_image(counts[face])
    for index in range(counts[face, at.FIRST_SLICE] + part, counts[face, at.END_SLICE], len(cells)):
        cuts = cells_in_slice(measures[face], index)
        mean = np.float32(1) / (cuts[2] * cuts[2])
        _add_image(volume, slice_image(shape, axis, index), cuts, mean, cells[part], image, scratch, taps)


@routine
def _backproject_slice(
    cells: Array,
    shape: tuple[int, ...],
    index: int,
    counts: Array,
    measures: Array,
    volume: Array,
    scratch: Array,
    taps: Array,
) -> None:
    image = slice_image(shape, counts[0, at.AXIS], index)
    for face in range(len(counts)):
        if counts[face, at.FIRST_SLICE] <= index < counts[face, at.END_SLICE]:
            cuts = voxels_in_face(measures[face], index)
            _add_image(cells, face_image(counts[face]), cuts, np.float32(1), volume, image, scratch, taps)
