"""The projector's arithmetic, compiled into both the CPU and the CUDA kernels.

Positions are in voxels or cells, and element i spans [i, i + 1]. `faces` explains the terms. Images are flat arrays
with an offset and a row stride, so that one routine serves a volume's slices and faces of any size.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

# Their types depend on the device that the code is compiled for.
Array = Any
Face = Any
Real = Any
Box = tuple[Real, Real, Real, Real]
Image = tuple[int, int, int, int]
Cuts = tuple[Real, Real, Real]
Component = tuple[Real, Real, Real]  # of a ray, of the row step and of the column step


@register_jitable(forceinline=True)
def overlap(low: Real, high: Real, index: int) -> Real:
    """The length that [low, high] shares with an element."""
    return max(min(high, np.float32(index + 1)) - max(low, np.float32(index)), np.float32(0))


@register_jitable(forceinline=True)
def touched(low: Real, high: Real, count: int) -> tuple[int, int]:
    """The range of the `count` elements that [low, high] touches."""
    zero, end = np.float32(0), np.float32(count)
    return int(min(max(low, zero), end)), int(math.ceil(min(max(high, zero), end)))  # noqa: RUF046 (a float in CUDA)


@register_jitable(forceinline=True)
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


@register_jitable(forceinline=True)
def pixel_slopes(view: Array, row: int, column: int) -> tuple[int, Box, Real]:
    """A pixel's side of the cube about the source, its box of slopes there, and its ray's mm per slice.

    `view` is [4, 3]: the row step, the column step and the ray to pixel [0, 0] in voxels, then the voxel in mm.
    """
    x = view[2, 0] + row * view[0, 0] + column * view[1, 0], view[0, 0], view[1, 0]
    y = view[2, 1] + row * view[0, 1] + column * view[1, 1], view[0, 1], view[1, 1]
    z = view[2, 2] + row * view[0, 2] + column * view[1, 2], view[0, 2], view[1, 2]
    if abs(x[0]) >= max(abs(y[0]), abs(z[0])):
        side, along, a, b = 0, x, y, z
    elif abs(y[0]) >= abs(z[0]):
        side, along, a, b = 2, y, x, z
    else:
        side, along, a, b = 4, z, x, y
    inverse = 1.0 / along[0]
    low_a, high_a = _slope_range(a, along, inverse)
    low_b, high_b = _slope_range(b, along, inverse)
    length = _root((x[0] * view[3, 0]) ** 2 + (y[0] * view[3, 1]) ** 2 + (z[0] * view[3, 2]) ** 2) * abs(inverse)
    return side + (1 if inverse < 0 else 0), (low_a, high_a, low_b, high_b), length


@register_jitable(forceinline=True)
def _root(square: Real) -> Real:
    """In single precision, which lengths can afford and positions cannot."""
    return math.sqrt(np.float32(square))


@register_jitable(forceinline=True)
def _slope_range(across: Component, along: Component, inverse: Real) -> tuple[Real, Real]:
    # The pixel's outline is skewed; an upright box of the same variance stands in for it.
    slope = across[0] * inverse
    half = 0.5 * _root((across[1] - slope * along[1]) ** 2 + (across[2] - slope * along[2]) ** 2)
    return (across[0] - half) * abs(inverse), (across[0] + half) * abs(inverse)


@register_jitable(forceinline=True)
def pixel_cells(face: Face, slopes: Box, length: Real) -> tuple[Image, Box, Real]:
    """A face's image [b, a], a pixel's box in it, and the factor from that box's integral to the line integral."""
    density = face["cells_per_slope"]
    low_a, high_a = (slopes[0] - face["slope_a"]) * density, (slopes[1] - face["slope_a"]) * density
    low_b, high_b = (slopes[2] - face["slope_b"]) * density, (slopes[3] - face["slope_b"]) * density
    box = (np.float32(low_b), np.float32(high_b), np.float32(low_a), np.float32(high_a))
    return face_image(face), box, np.float32(length) / ((box[1] - box[0]) * (box[3] - box[2]))


@register_jitable(forceinline=True)
def face_image(face: Face) -> Image:
    return face["offset"], face["cells_a"], face["cells_b"], face["cells_a"]


@register_jitable(forceinline=True)
def slice_image(shape: tuple[int, ...], axis: int, index: int) -> Image:
    """A slice [a, b] of a flat volume. Slices across z are read from a copy that is laid out [z, x, y]."""
    x, y, z = shape
    if axis == 0:
        return index * y * z, z, y, z
    if axis == 1:
        return index * z, y * z, x, z
    return index * x * y, y, x, y


@register_jitable(forceinline=True)
def cells_in_slice(face: Face, index: int) -> Cuts:
    """Where a face's first cell starts in a slice, along a and b, and a cell's width there."""
    depth = np.float32(index - face["first_slice"])
    return (
        face["start_a"] + depth * face["drift_a"],
        face["start_b"] + depth * face["drift_b"],
        face["width"] + depth * face["growth"],
    )


@register_jitable(forceinline=True)
def voxels_in_face(face: Face, index: int) -> Cuts:
    """Where a slice's first voxel starts in a face, along b and a, and a voxel's width there."""
    start_a, start_b, width = cells_in_slice(face, index)
    inverse = np.float32(1) / width
    return -start_b * inverse, -start_a * inverse, inverse


@register_jitable(forceinline=True)
def element_box(cuts: Cuts, first: int, second: int) -> Box:
    """The box of one cell or voxel, given the cuts that `cells_in_slice` or `voxels_in_face` returned."""
    low, left = cuts[0] + np.float32(first) * cuts[2], cuts[1] + np.float32(second) * cuts[2]
    return low, low + cuts[2], left, left + cuts[2]
