"""CPU kernels: whole rows at a time, in vector registers.

Rows of volumes and faces are multiples of `LANES` long; `Projector` pads a volume whose rows are not.
"""

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from diffnaf.projector.arithmetic import (
    Array,
    Box,
    Cuts,
    Face,
    Image,
    Real,
    cells_in_slice,
    face_image,
    overlap,
    pixel_cells,
    pixel_slopes,
    slice_image,
    touched,
    voxels_in_face,
)
from diffnaf.projector.faces import Plan
from diffnaf.simd import LANES, add_scaled, dot, load, overlaps, store, transpose_block, zeros

_TAPS = 3
_APART = 12
_kernel = numba.njit(parallel=True, cache=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})


class CpuKernels:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def project_slices(self, volume: Tensor, shape: tuple[int, ...], axes: tuple[int, ...], cells: Tensor) -> None:
        faces = self._plan.faces_across(axes)
        # With fewer faces than threads, as in SART, the threads share out each face's slices.
        parts = -(-numba.get_num_threads() // len(faces))
        partial = cells[None] if parts == 1 else torch.zeros(parts, len(cells))
        _project_slices(volume.numpy(), shape, faces, partial.numpy(), _longest_row(shape, faces))
        if parts > 1:
            cells += partial.sum(0)

    def backproject_slices(self, cells: Tensor, shape: tuple[int, ...], axis: int, volume: Tensor) -> None:
        faces = self._plan.faces_across((axis,))
        _backproject_slices(cells.numpy(), shape, axis, faces, volume.numpy(), _longest_row(shape, faces))

    def exchange_pixels(self, cells: Tensor, views: Tensor, spread: bool) -> None:
        _exchange_pixels(cells.numpy(), self._plan.views, self._plan.sides, self._plan.faces, views.numpy(), spread)


def _longest_row(shape: tuple[int, ...], faces: Array) -> int:
    """The longest row that `_add_image` can meet."""
    return int(max(*shape, faces["cells_a"].max(), faces["cells_b"].max())) + LANES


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
    return start, (end - start + LANES - 1) // LANES * LANES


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


@_kernel
def _project_slices(volume: Array, shape: tuple[int, ...], faces: Array, cells: Array, side: int) -> None:
    parts = len(cells)
    for job in numba.prange(len(faces) * parts):
        face, part = faces[np.int64(job) // parts], np.int64(job) % parts
        scratch, target = np.empty(side * (side + LANES), np.float32), cells[part]
        for index in range(face["first_slice"] + part, face["end_slice"], parts):
            cuts = cells_in_slice(face, index)
            mean = np.float32(1) / (cuts[2] * cuts[2])
            _add_image(volume, slice_image(shape, face["axis"], index), cuts, mean, target, face_image(face), scratch)


@_kernel
def _backproject_slices(
    cells: Array, shape: tuple[int, ...], axis: int, faces: Array, volume: Array, side: int
) -> None:
    for job in numba.prange(shape[axis]):
        index, scratch = np.int64(job), np.empty(side * (side + LANES), np.float32)
        image = slice_image(shape, axis, index)
        for face in faces:
            if face["first_slice"] <= index < face["end_slice"]:
                _add_image(cells, face_image(face), voxels_in_face(face, index), np.float32(1), volume, image, scratch)


@register_jitable(forceinline=True)
def _row_slopes(view: Array, row: int, columns: int, table: Array) -> None:
    """Tabulate `pixel_slopes` for a row, in a loop plain enough for LLVM to vectorise."""
    for column in range(columns):
        side, box, length = pixel_slopes(view, row, column)
        table[0, column], table[1, column], table[2, column], table[3, column] = box
        table[4, column], table[5, column] = length, side


@register_jitable(forceinline=True)
def _row_cells(face: Face, slopes: Array, count: int, table: Array) -> None:
    """Tabulate `pixel_cells` likewise, with each box cut to the face."""
    zero, rows, columns = np.float32(0), np.float32(face["cells_b"]), np.float32(face["cells_a"])
    for n in range(count):
        _, box, table[4, n] = pixel_cells(face, (slopes[0, n], slopes[1, n], slopes[2, n], slopes[3, n]), slopes[4, n])
        table[0, n], table[1, n] = min(max(box[0], zero), rows), min(max(box[1], zero), rows)
        table[2, n], table[3, n] = min(max(box[2], zero), columns), min(max(box[3], zero), columns)


@register_jitable(forceinline=True)
def _exchange_box(cells: Array, image: Image, box: Box, amount: Real, spread: bool) -> Real:
    """`box_integral` or its adjoint, for a box within the image."""
    offset, stride, _, columns = image
    integral, first = np.float32(0), int(box[2])
    while first < box[3]:
        # A vector that ran past the row's end could write to another thread's face.
        start = min(first, columns - LANES)
        widths = overlaps(max(box[2], np.float32(first)) - np.float32(start), box[3] - np.float32(start))
        total, row = zeros(), int(box[0])
        while row < box[1]:
            at, height = offset + row * stride + start, overlap(box[0], box[1], row)
            if spread:
                store(cells, at, add_scaled(load(cells, at), amount * height, widths))
            else:
                total = add_scaled(total, height, load(cells, at))
            row += 1
        integral += dot(total, widths)
        first += LANES
    return integral


@_kernel
def _exchange_pixels(cells: Array, vectors: Array, sides: Array, faces: Array, views: Array, spread: bool) -> None:
    count, rows, columns = views.shape
    for view in numba.prange(count):  # a view's cells are its own, so no two threads add to one
        frame, slopes, table = vectors[view], np.empty((6, columns)), np.empty((5, columns), np.float32)
        for row in range(rows):
            _row_slopes(frame, row, columns, slopes)
            pixels, first = views[view, row], 0
            while first < columns:
                side, end = slopes[5, first], first + 1
                while end < columns and slopes[5, end] == side:
                    end += 1
                if sides[view, int(side)] >= 0:
                    face = faces[sides[view, int(side)]]
                    _row_cells(face, slopes, columns, table)
                    _exchange_run(cells, face_image(face), table, pixels, first, end, spread)
                first = end


@register_jitable(forceinline=True)
def _exchange_run(cells: Array, image: Image, table: Array, pixels: Array, first: int, end: int, spread: bool) -> None:
    if spread:
        # Neighbours' vectors overlap, and each would wait for the one before to be stored.
        for phase in range(first, first + _APART):
            for n in range(np.uint64(phase), np.uint64(end), np.uint64(_APART)):
                _exchange_box(
                    cells, image, (table[0, n], table[1, n], table[2, n], table[3, n]), table[4, n] * pixels[n], True
                )
    else:
        for n in range(np.uint64(first), np.uint64(end)):
            pixels[n] = table[4, n] * _exchange_box(
                cells, image, (table[0, n], table[1, n], table[2, n], table[3, n]), np.float32(0), False
            )
