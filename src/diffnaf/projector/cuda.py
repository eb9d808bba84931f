"""CUDA kernels: one thread for each cell, voxel or pixel. Only the small step from pixels to cells needs atomics.

Do not use `len` in them: numba-cuda-mlir 0.7 compiles it as an array's size.
"""

import numpy as np
import torch
from numba_cuda_mlir import cuda
from numba_cuda_mlir.extending import register_jitable, typing_registry
from torch import Tensor

from diffnaf.projector.arithmetic import (
    AXIS,
    CELLS_A,
    CELLS_B,
    END_SLICE,
    FIRST_SLICE,
    OFFSET,
    SHARED,
    Array,
    Box,
    Image,
    Real,
    box_integral,
    cells_in_slice,
    element_box,
    face_image,
    overlap,
    pixel_box,
    pixel_side,
    slice_image,
    touched,
    voxels_in_face,
)
from diffnaf.projector.faces import Plan
from diffnaf.runtime.cuda import kernel, launch

_device_function = register_jitable(typing_registry=typing_registry, annotations_as_signatures=False)
for _function in SHARED:
    _device_function(_function)


class CudaKernels:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._tables, self._device = plan.on(device), device

    def project_slices(self, volume: Tensor, shape: tuple[int, ...], axes: tuple[int, ...], cells: Tensor) -> None:
        launch(project_slices, cells.numel(), self._device, volume, *shape, axes[0], axes[-1], *self._tables[1:], cells)

    def backproject_slices(self, cells: Tensor, shape: tuple[int, ...], axis: int, volume: Tensor) -> None:
        launch(backproject_slices, len(volume), self._device, cells, *shape, axis, *self._tables[1:], volume)

    def exchange_pixels(self, cells: Tensor, views: Tensor, spread: bool) -> None:
        launch(exchange_pixels, views.numel(), self._device, cells, *self._tables, views, spread)


@kernel
def project_slices(
    volume: Array, x: int, y: int, z: int, first_axis: int, last_axis: int, counts: Array, measures: Array, cells: Array
) -> None:
    views, cells_per_view = cells.shape
    view, cell = cuda.grid(1) // cells_per_view, cuda.grid(1) % cells_per_view
    if view >= views:
        return
    side = 5
    while counts[view, side, OFFSET] > cell:
        side -= 1
    face, own_measures = counts[view, side], measures[view, side]
    cell -= face[OFFSET]
    if cell >= face[CELLS_A] * face[CELLS_B] or not first_axis <= face[AXIS] <= last_axis:
        return
    # Neighbouring threads take neighbouring b, the way that the volume's rows run.
    a, b = cell // face[CELLS_B], cell % face[CELLS_B]
    total = np.float32(0)
    for index in range(face[FIRST_SLICE], face[END_SLICE]):
        cuts = cells_in_slice(own_measures, index)
        image = slice_image((x, y, z), face[AXIS], index)
        total += box_integral(volume, image, element_box(cuts, a, b)) / (cuts[2] * cuts[2])
    cells[view, face[OFFSET] + b * face[CELLS_A] + a] = total


@kernel
def backproject_slices(
    cells: Array, x: int, y: int, z: int, axis: int, counts: Array, measures: Array, volume: Array
) -> None:
    voxel = cuda.grid(1)
    if voxel >= volume.size:
        return
    _, _, rows, columns = slice_image((x, y, z), axis, 0)
    index, a, b = voxel // (rows * columns), voxel // columns % rows, voxel % columns
    total = np.float32(0)
    for view in range(cells.shape[0]):
        for side in range(2 * axis, 2 * axis + 2):
            if counts[view, side, FIRST_SLICE] <= index < counts[view, side, END_SLICE]:
                box = element_box(voxels_in_face(measures[view, side], index), b, a)
                total += box_integral(cells[view], face_image(counts[view, side]), box)
    offset, stride, _, _ = slice_image((x, y, z), axis, index)
    volume[offset + a * stride + b] += total


@_device_function
def _spread(values: Array, image: Image, box: Box, amount: Real) -> None:
    """The adjoint of `box_integral`."""
    offset, stride, rows, columns = image
    first_row, end_row = touched(box[0], box[1], rows)
    first_column, end_column = touched(box[2], box[3], columns)
    for row in range(first_row, end_row):
        share = amount * overlap(box[0], box[1], row)
        for column in range(first_column, end_column):
            cuda.atomic.add(values, np.uint64(offset + row * stride + column), share * overlap(box[2], box[3], column))


@kernel
def exchange_pixels(cells: Array, rays: Array, counts: Array, measures: Array, views: Array, spread: int) -> None:
    count, rows, columns = views.shape
    pixel = cuda.grid(1)
    view, row, column = pixel // (rows * columns), pixel // columns % rows, pixel % columns
    if view >= count:
        return
    side = pixel_side(rays[view], row, column)
    if not counts[view, side, CELLS_A]:
        return
    box, factor = pixel_box(measures[view, side], row, column)
    if box[0] == box[1] or box[2] == box[3]:  # so far outside the face that rounding closed it
        return
    image = face_image(counts[view, side])
    if spread:
        _spread(cells[view], image, box, factor * views[view, row, column])
    else:
        views[view, row, column] = factor * box_integral(cells[view], image, box)
