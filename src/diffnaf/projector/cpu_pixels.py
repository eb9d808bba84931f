"""The CPU's step between cells and pixels: `box_integral` and its adjoint, a detector row at a time.

Each small loop fills a table, and is plain enough for LLVM to vectorise.
"""

import numba
import numpy as np
from numba.extending import register_jitable

from diffnaf.projector.arithmetic import Array, Face, face_image, overlap, pixel_cells, pixel_slopes
from diffnaf.runtime.simd import LANES, add_scaled, dot, kernel, load, overlaps, store, zeros

_ROWS = 3  # a window of this many rows of cells, each one vector wide, holds all of a usual pixel
_APART = 12


@kernel
def exchange_pixels(cells: Array, vectors: Array, sides: Array, faces: Array, views: Array, spread: bool) -> None:
    count, rows, columns = views.shape
    for view in numba.prange(count):  # a view's cells are its own, so no two threads add to one
        frame, slopes, starts = vectors[view], np.empty((6, columns)), np.empty(columns, np.int32)
        boxes, windows = np.empty((5, columns), np.float32), np.empty((5, columns), np.float32)
        for row in range(rows):
            used = _tabulate_slopes(frame, row, slopes)
            for side in range(6):
                if not used >> side & 1 or sides[view, side] < 0:
                    continue
                face = faces[sides[view, side]]
                first, end, height, width = _tabulate_boxes(face, side, slopes, boxes)
                for down in range(0, height, _ROWS):
                    for along in range(0, width, LANES):
                        _tabulate_windows(face, boxes, down, along, windows, starts)
                        _exchange(cells, face, windows, starts, views[view, row], first, end, spread)


@register_jitable(forceinline=True)
def _tabulate_slopes(view: Array, row: int, slopes: Array) -> int:
    """Returns a bit for each side in use."""
    used = 0
    for n in range(slopes.shape[1]):
        side, box, length = pixel_slopes(view, row, n)
        slopes[0, n], slopes[1, n], slopes[2, n], slopes[3, n] = box
        slopes[4, n], slopes[5, n] = length, side
        used |= 1 << side
    return used


@register_jitable(forceinline=True)
def _tabulate_boxes(face: Face, side: int, slopes: Array, boxes: Array) -> tuple[int, int, int, int]:
    """Each pixel's box cut to the face, and its factor. Returns the range of pixels that meet it, and the most cells
    that one spans each way."""
    zero, rows, columns = np.float32(0), np.float32(face["cells_b"]), np.float32(face["cells_a"])
    count, height, width = slopes.shape[1], np.int32(0), np.int32(0)
    for n in range(count):
        _, box, factor = pixel_cells(face, (slopes[0, n], slopes[1, n], slopes[2, n], slopes[3, n]), slopes[4, n])
        top, bottom, left, right = max(box[0], zero), min(box[1], rows), max(box[2], zero), min(box[3], columns)
        meets = (slopes[5, n] == side) & (top < bottom) & (left < right)
        boxes[0, n], boxes[1, n] = top if meets else zero, bottom if meets else zero
        boxes[2, n], boxes[3, n] = left if meets else zero, right if meets else zero
        boxes[4, n] = factor if meets else zero
    for n in range(count):
        height = max(height, np.int32(np.ceil(boxes[1, n]) - np.floor(boxes[0, n])))
        width = max(width, np.int32(np.ceil(boxes[3, n]) - np.floor(boxes[2, n])))
    first, end = 0, count if height else 0
    while first < end and not boxes[4, first]:
        first += 1
    while first < end and not boxes[4, end - 1]:
        end -= 1
    return first, end, int(height), int(width)


@register_jitable(forceinline=True)
def _tabulate_windows(face: Face, boxes: Array, down: int, along: int, windows: Array, starts: Array) -> None:
    """For the window this far into each box: its first cell, its rows' weights, and where the box lies along it."""
    _, stride, rows, columns = face_image(face)
    for n in range(len(starts)):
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


@register_jitable(forceinline=True)
def _exchange(
    cells: Array, face: Face, windows: Array, starts: Array, pixels: Array, first: int, end: int, spread: bool
) -> None:
    offset, stride, _, _ = face_image(face)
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
