"""The CPU's step between cells and pixels: `box_integral` and its adjoint, a detector row at a time.

Each small loop fills a table, and is plain enough for LLVM to vectorise. It runs on to a whole number of vectors, since
LLVM would take the remainder one pixel at a time.
"""

import numba
import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from diffnaf.projector.arithmetic import (
    CELLS_A,
    MEASURES,
    Array,
    Image,
    face_image,
    overlap,
    pixel_box,
    run_on_one_side,
)
from diffnaf.runtime.simd import LANES, add_scaled, dot, inlined, kernel, load, overlaps, padded, routine, store, zeros

_ROWS = 3  # a window of this many rows of cells, each one vector wide, holds all of a usual pixel
_APART = 12
_MEASURE_COUNT = len(MEASURES)


@kernel
def exchange_pixels(cells: Array, rays: Array, counts: Array, measures: Array, views: Array, spread: bool) -> None:
    count, columns = len(views), padded(views.shape[2])
    for view in numba.prange(count):  # a view's cells are its own, so no two threads add to one
        boxes, windows = np.empty((5, columns), np.float32), np.empty((5, columns), np.float32)
        tables = boxes, windows, np.empty(columns, np.int32)
        _exchange_view(cells[view], rays[view], counts[view], measures[view], views[view], spread, tables)


@routine
def _exchange_view(
    cells: Array, rays: Array, counts: Array, measures: Array, view: Array, spread: bool, tables: tuple[Array, ...]
) -> None:
    (rows, columns), (boxes, windows, starts) = view.shape, tables
    for row in range(rows):
        right = 0
        while right < columns:
            left = right
            side, right = run_on_one_side(rays, row, left, columns)
            if not counts[side, CELLS_A]:
                continue
            image = face_image(counts[side])
            first, end, height, width = _tabulate_boxes(image, measures[side], row, left, right - left, boxes)
            for down in range(0, height, _ROWS):
                for along in range(0, width, LANES):
                    _tabulate_windows(image, boxes, end, down, along, windows, starts)
                    _exchange(cells, image, windows, starts, view[row, left:right], first, end, spread)


@inlined
def _tabulate_boxes(
    image: Image, measures: Array, row: int, column: int, count: int, boxes: Array
) -> tuple[int, int, int, int]:
    """For `count` pixels from this one on, each box cut to the face, and its factor. Returns the range of them that
    meet the face, and the most cells that one spans each way."""
    zero, rows, columns = np.float32(0), np.float32(image[2]), np.float32(image[3])
    height, width = np.int32(0), np.int32(0)
    face = to_fixed_tuple(measures, _MEASURE_COUNT)  # in registers, since a store to the table might change an array
    for n in range(padded(count)):
        box, factor = pixel_box(face, row, min(np.int32(column + n), np.int32(column + count - 1)))
        top, bottom, left, right = max(box[0], zero), min(box[1], rows), max(box[2], zero), min(box[3], columns)
        meets = (top < bottom) & (left < right)
        boxes[0, n], boxes[1, n] = top if meets else zero, bottom if meets else zero
        boxes[2, n], boxes[3, n] = left if meets else zero, right if meets else zero
        boxes[4, n] = factor if meets else zero
    for n in range(padded(count)):
        height = max(height, np.int32(np.ceil(boxes[1, n]) - np.floor(boxes[0, n])))
        width = max(width, np.int32(np.ceil(boxes[3, n]) - np.floor(boxes[2, n])))
    first, end = 0, count if height else 0
    while first < end and not boxes[4, first]:
        first += 1
    while first < end and not boxes[4, end - 1]:
        end -= 1
    return first, end, int(height), int(width)


@inlined
def _tabulate_windows(
    image: Image, boxes: Array, count: int, down: int, along: int, windows: Array, starts: Array
) -> None:
    """For the window this far into each box: its first cell, its rows' weights, and where the box lies along it."""
    _, stride, rows, columns = image
    for n in range(padded(count)):
        top, left = np.floor(boxes[0, n]) + np.float32(down), np.floor(boxes[2, n]) + np.float32(along)
        # A window that ran past the face's end could write to another thread's.
        row, column = min(top, np.float32(rows - _ROWS)), min(left, np.float32(columns - LANES))
        starts[n] = np.int32(row) * np.int32(stride) + np.int32(column)
        low, high, factor = max(boxes[0, n], top) - row, boxes[1, n] - row, boxes[4, n]
        windows[0, n] = factor * overlap(low, high, 0)
        windows[1, n] = factor * overlap(low, high, 1)
        windows[2, n] = factor * overlap(low, high, 2)
        windows[3, n] = min(max(boxes[2, n], left), boxes[3, n]) - column
        windows[4, n] = boxes[3, n] - column


@inlined
def _exchange(
    cells: Array, image: Image, windows: Array, starts: Array, pixels: Array, first: int, end: int, spread: bool
) -> None:
    offset, stride, _, _ = image
    if spread:
        # Neighbours' windows overlap, and each would wait for the one before to be stored.
        for phase in range(first, first + _APART):
            for n in range(np.uint64(phase), np.uint64(end), np.uint64(_APART)):
                start = offset + starts[n]
                shares = add_scaled(zeros(), pixels[n], overlaps(windows[3, n], windows[4, n]))
                for row in range(_ROWS):
                    store(
                        cells,
                        start + row * stride,
                        add_scaled(load(cells, start + row * stride), windows[row, n], shares),
                    )
    else:
        for n in range(np.uint64(first), np.uint64(end)):
            total, start = zeros(), offset + starts[n]
            for row in range(_ROWS):
                total = add_scaled(total, windows[row, n], load(cells, start + row * stride))
            pixels[n] += dot(total, overlaps(windows[3, n], windows[4, n]))
