"""The projector's arithmetic, compiled into both the CPU and the CUDA kernels.

Positions are in voxels or cells, and element i spans [i, i + 1]. `faces` explains the terms. Images are flat arrays
with an offset and a row stride, so that one routine serves a volume's slices and faces of any size.

It is all in single precision, since most GPUs are 32 or 64 times slower in double. A bare number or an integer beside
a float32 would promote it, hence the casts.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

# Their types depend on the device that the code is compiled for.
Array = Any
Real = Any
Index = Any
Box = tuple[Real, Real, Real, Real]
Image = tuple[int, int, int, int]
Cuts = tuple[Real, Real, Real]
Affine = tuple[Real, Real, Real]  # a value at pixel [0, 0], and its steps per row and per column

# A face is a row of integer `counts` and a row of float32 `measures`: the CUDA compiler reads records byte by byte.
AXIS, OFFSET, CELLS_A, CELLS_B, FIRST_SLICE, END_SLICE = COUNTS = range(6)
(
    START_SLICE, START_A, START_B, WIDTH,  # the first slice, and the first cell there
    DRIFT_A, DRIFT_B, GROWTH,  # its change from slice to slice
    THICKNESS, VOXEL_A, VOXEL_B,  # in mm
    A, A_PER_ROW, A_PER_COLUMN, B, B_PER_ROW, B_PER_COLUMN,  # a pixel lies at (a, b) / depth, in cells
    DEPTH, DEPTH_PER_ROW, DEPTH_PER_COLUMN,
) = MEASURES = range(19)  # fmt: skip

SHARED: list[Callable[..., Any]] = []


def shared[Function: Callable[..., Any]](function: Function) -> Function:
    """Let CPU kernels call a function, and list it for the CUDA compiler, which may not be installed."""
    SHARED.append(function)
    return register_jitable(forceinline=True)(function)


@shared
def real(number: int) -> Real:
    """By way of 32 bits: a GPU converts from 64 at the speed of double precision, and a CPU not in vectors."""
    return np.float32(np.int32(number))


@shared
def overlap(low: Real, high: Real, index: int) -> Real:
    """The length that [low, high] shares with an element."""
    return max(min(high, real(index + 1)) - max(low, real(index)), np.float32(0))


@shared
def touched(low: Real, high: Real, count: int) -> tuple[Index, Index]:
    """The range of the `count` elements that [low, high] touches."""
    zero, end = np.float32(0), real(count)
    first, last = np.int32(min(max(low, zero), end)), np.int32(math.ceil(min(max(high, zero), end)))
    return np.int64(first), np.int64(last)


@shared
def box_integral(values: Array, image: Image, box: Box) -> Real:
    """The integral over a box of a piecewise constant image (offset, row stride, rows, columns)."""
    offset, stride, rows, columns = image
    first_row, end_row = touched(box[0], box[1], rows)
    first_column, end_column = touched(box[2], box[3], columns)
    total = np.float32(0)
    for row in range(first_row, end_row):
        height = overlap(box[0], box[1], row)
        for column in range(first_column, end_column):
            total += height * overlap(box[2], box[3], column) * values[np.uint64(offset + row * stride + column)]
    return total


@shared
def pixel_side(rays: Array, row: int, column: int) -> int:
    """The side of the cube about the source that a pixel's ray leaves by. `rays` is an `Affine` for x, y and z.

    They are integers, so that the plan and every device agree on a pixel that lies on the seam between two sides.
    """
    x = rays[0, 0] + row * rays[0, 1] + column * rays[0, 2]
    y = rays[1, 0] + row * rays[1, 1] + column * rays[1, 2]
    z = rays[2, 0] + row * rays[2, 1] + column * rays[2, 2]
    if abs(x) >= max(abs(y), abs(z)):
        return 1 if x < 0 else 0
    if abs(y) >= abs(z):
        return 3 if y < 0 else 2
    return 5 if z < 0 else 4


@shared
def run_on_one_side(rays: Array, row: int, first: int, columns: int) -> tuple[int, int]:
    """A pixel's side, and the column at which its row leaves that side. Sides are convex, so it never returns."""
    side, inside, end, probe = pixel_side(rays, row, first), first, columns, columns - 1
    while end - inside > 1:
        if pixel_side(rays, row, probe) == side:
            inside = probe
        else:
            end = probe
        probe = (inside + end) // 2
    return side, end


@shared
def pixel_span(across: Affine, depth: Affine, row: Real, column: Real) -> tuple[Real, Real]:
    """The range of across / depth over a pixel. Its outline is skewed; an upright box of equal variance stands in."""
    inverse = np.float32(1) / (depth[0] + row * depth[1] + column * depth[2])
    middle = (across[0] + row * across[1] + column * across[2]) * inverse
    down, along = across[1] - middle * depth[1], across[2] - middle * depth[2]
    half = np.float32(0.5) * math.sqrt(np.float32(down * down + along * along)) * inverse
    return middle - half, middle + half


@shared
def pixel_box(measures: Array, row: int, column: Index) -> tuple[Box, Real]:
    """A pixel's box in its face's image [b, a], and the factor from that box's integral to the line integral."""
    down, along, half = real(row), real(column), np.float32(0.5)
    depth = measures[DEPTH], measures[DEPTH_PER_ROW], measures[DEPTH_PER_COLUMN]
    low_a, high_a = pixel_span((measures[A], measures[A_PER_ROW], measures[A_PER_COLUMN]), depth, down, along)
    low_b, high_b = pixel_span((measures[B], measures[B_PER_ROW], measures[B_PER_COLUMN]), depth, down, along)
    # The ray's travel from one slice to the next, in mm.
    travel_a = measures[VOXEL_A] * (measures[DRIFT_A] + half * (low_a + high_a) * measures[GROWTH])
    travel_b = measures[VOXEL_B] * (measures[DRIFT_B] + half * (low_b + high_b) * measures[GROWTH])
    length = math.sqrt(measures[THICKNESS] * measures[THICKNESS] + travel_a * travel_a + travel_b * travel_b)
    return (low_b, high_b, low_a, high_a), length / ((high_b - low_b) * (high_a - low_a))


@shared
def face_image(counts: Array) -> Image:
    return counts[OFFSET], counts[CELLS_A], counts[CELLS_B], counts[CELLS_A]


@shared
def slice_image(shape: tuple[int, ...], axis: int, index: Index) -> Image:
    """A slice [a, b] of a flat volume. Slices across z are read from a copy that is laid out [z, x, y]."""
    x, y, z = shape
    if axis == 0:
        return index * y * z, z, y, z
    if axis == 1:
        return index * z, y * z, x, z
    return index * x * y, y, x, y


@shared
def cells_in_slice(measures: Array, index: int) -> Cuts:
    """Where a face's first cell starts in a slice, along a and b, and a cell's width there."""
    depth = real(index) - measures[START_SLICE]
    return (
        measures[START_A] + depth * measures[DRIFT_A],
        measures[START_B] + depth * measures[DRIFT_B],
        measures[WIDTH] + depth * measures[GROWTH],
    )


@shared
def voxels_in_face(measures: Array, index: Index) -> Cuts:
    """Where a slice's first voxel starts in a face, along b and a, and a voxel's width there."""
    start_a, start_b, width = cells_in_slice(measures, index)
    inverse = np.float32(1) / width
    return -start_b * inverse, -start_a * inverse, inverse


@shared
def element_box(cuts: Cuts, first: int, second: int) -> Box:
    """The box of one cell or voxel, given the cuts that `cells_in_slice` or `voxels_in_face` returned."""
    low, left = cuts[0] + real(first) * cuts[2], cuts[1] + real(second) * cuts[2]
    return low, low + cuts[2], left, left + cuts[2]
