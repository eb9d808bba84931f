"""CUDA kernels: one thread for each cell, voxel or pixel. Only the small step from pixels to cells needs atomics."""

import warnings
from typing import Any

import numpy as np
import torch
from numba import cuda
from torch import Tensor

from diffnaf.projector.arithmetic import (
    Array,
    Box,
    Image,
    Real,
    box_integral,
    cells_in_slice,
    element_box,
    face_image,
    overlap,
    pixel_cells,
    pixel_slopes,
    slice_image,
    touched,
    voxels_in_face,
)
from diffnaf.projector.faces import Plan

_BLOCK = 256


class CudaKernels:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan, self._device = plan, device

    def project_slices(self, volume: Tensor, shape: tuple[int, ...], axes: tuple[int, ...], cells: Tensor) -> None:
        faces = self._plan.faces_across(axes)
        largest = int((faces["cells_a"] * faces["cells_b"]).max())
        self._launch(project_slices, len(faces) * largest, volume, shape, faces, largest, cells)

    def backproject_slices(self, cells: Tensor, shape: tuple[int, ...], axis: int, volume: Tensor) -> None:
        self._launch(backproject_slices, len(volume), cells, shape, axis, self._plan.faces_across((axis,)), volume)

    def exchange_pixels(self, cells: Tensor, views: Tensor, spread: bool) -> None:
        plan = self._plan
        self._launch(exchange_pixels, views.numel(), cells, plan.views, plan.sides, plan.faces, views, spread)

    def _launch(self, kernel: Any, threads: int, *arguments: Any) -> None:
        # On torch's own device and stream, so that the kernel runs in order with the tensors' other work.
        with torch.cuda.device(self._device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")  # small jobs cannot fill a GPU
            cuda.select_device(self._device.index)
            stream = cuda.external_stream(torch.cuda.current_stream(self._device).cuda_stream)
            kernel[-(-threads // _BLOCK), _BLOCK, stream](*(_on_device(argument, stream) for argument in arguments))


def _on_device(argument: Any, stream: Any) -> Any:
    if isinstance(argument, Tensor):
        return cuda.as_cuda_array(argument, sync=False)
    return cuda.to_device(argument, stream) if isinstance(argument, np.ndarray) else argument


@cuda.jit(cache=True)
def project_slices(volume: Array, shape: tuple[int, ...], faces: Array, largest: int, cells: Array) -> None:
    number, cell = cuda.grid(1) // largest, cuda.grid(1) % largest
    if number >= len(faces) or cell >= faces[number]["cells_a"] * faces[number]["cells_b"]:
        return
    face = faces[number]
    # Neighbouring threads take neighbouring b, the way that the volume's rows run.
    a, b = cell // face["cells_b"], cell % face["cells_b"]
    total = np.float32(0)
    for index in range(face["first_slice"], face["end_slice"]):
        cuts = cells_in_slice(face, index)
        image = slice_image(shape, face["axis"], index)
        total += box_integral(volume, image, element_box(cuts, a, b)) / (cuts[2] * cuts[2])
    cells[face["offset"] + b * face["cells_a"] + a] = total


@cuda.jit(cache=True)
def backproject_slices(cells: Array, shape: tuple[int, ...], axis: int, faces: Array, volume: Array) -> None:
    voxel = cuda.grid(1)
    if voxel >= len(volume):
        return
    _, _, rows, columns = slice_image(shape, axis, 0)
    index, a, b = voxel // (rows * columns), voxel // columns % rows, voxel % columns
    total = np.float32(0)
    for number in range(len(faces)):
        face = faces[number]
        if face["first_slice"] <= index < face["end_slice"]:
            total += box_integral(cells, face_image(face), element_box(voxels_in_face(face, index), b, a))
    offset, stride, _, _ = slice_image(shape, axis, index)
    volume[offset + a * stride + b] += total


@cuda.jit(device=True)
def _spread(values: Array, image: Image, box: Box, amount: Real) -> None:
    """The adjoint of `box_integral`."""
    offset, stride, rows, columns = image
    first_row, end_row = touched(box[0], box[1], rows)
    first_column, end_column = touched(box[2], box[3], columns)
    for row in range(first_row, end_row):
        share = amount * overlap(box[0], box[1], row)
        for column in range(first_column, end_column):
            cuda.atomic.add(values, np.uint64(offset + row * stride + column), share * overlap(box[2], box[3], column))


@cuda.jit(cache=True)
def exchange_pixels(cells: Array, vectors: Array, sides: Array, faces: Array, views: Array, spread: bool) -> None:
    count, rows, columns = views.shape
    pixel = cuda.grid(1)
    view, row, column = pixel // (rows * columns), pixel // columns % rows, pixel % columns
    if view >= count:
        return
    side, slopes, length = pixel_slopes(vectors[view], row, column)
    if sides[view, side] < 0:
        return
    image, box, factor = pixel_cells(faces[sides[view, side]], slopes, length)
    if spread:
        _spread(cells, image, box, factor * views[view, row, column])
    else:
        views[view, row, column] = factor * box_integral(cells, image, box)
