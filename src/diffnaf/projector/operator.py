"""The projector as a linear operator on torch tensors."""

from collections.abc import Callable
from copy import copy
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry, Views
from diffnaf.core.grid import Grid
from diffnaf.projector.cpu import CpuKernels
from diffnaf.projector.faces import Plan, make_plan
from diffnaf.runtime.simd import LANES

# The axes whose slices are served by each memory layout: a slice's rows must be contiguous.
_LAYOUTS: dict[tuple[int, ...], tuple[int, ...]] = {(0, 1): (0, 1, 2), (2,): (2, 0, 1)}


class Kernels(Protocol):
    """A device's three loops. Volumes are flat, cells are [view, cell], and outputs start as zeros."""

    def project_slices(self, volume: Tensor, shape: tuple[int, ...], axes: tuple[int, ...], cells: Tensor) -> None:
        """Fill the faces across these axes."""

    def backproject_slices(self, cells: Tensor, shape: tuple[int, ...], axis: int, volume: Tensor) -> None:
        """Add the faces across this axis to the volume."""

    def exchange_pixels(self, cells: Tensor, views: Tensor, spread: bool) -> None:
        """Read the pixels from the cells, or spread them over the cells."""


class Projector:
    """Line integrals through a grid of box voxels, averaged over each pixel, and their exact adjoint.

    Both are differentiable, take float32 tensors and run on the tensor's device. A ray starts at its source and
    does not stop at the detector, so virtual detectors inside the volume work.
    """

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry, self.grid = geometry, grid
        self._plan = make_plan(geometry, grid)

    def __getitem__(self, views: Views) -> Self:
        """The projector onto some of the views, without planning again."""
        subset = copy(self)
        subset.geometry, subset._plan = self.geometry[views], self._plan[views]
        return subset

    def __call__(self, volume: Tensor) -> Tensor:
        """[x, y, z] in 1/mm to [view, row, column] line integrals."""
        _check(volume, self.grid.shape)
        return _Linear.apply(volume, self._forward, self._adjoint)

    def adjoint(self, views: Tensor) -> Tensor:
        """[view, row, column] to [x, y, z]."""
        _check(views, self.geometry.shape)
        return _Linear.apply(views, self._adjoint, self._forward)

    def _forward(self, volume: Tensor) -> Tensor:
        kernels, cells = kernels_for(self._plan, volume.device), self._new_cells(volume)
        for axes, order, shape in self._layouts():
            laid_out, margin = volume.permute(order), shape[order[-1]] - self.grid.shape[order[-1]]
            laid_out = pad(laid_out, (0, margin)) if margin else laid_out
            kernels.project_slices(laid_out.contiguous().view(-1), shape, axes, cells)
        views = volume.new_zeros(self.geometry.shape)
        if self._plan.axes:
            kernels.exchange_pixels(cells, views, spread=False)
        return views

    def _adjoint(self, views: Tensor) -> Tensor:
        if not self._plan.axes:
            return views.new_zeros(self.grid.shape)
        kernels, cells = kernels_for(self._plan, views.device), self._new_cells(views)
        kernels.exchange_pixels(cells, views.contiguous(), spread=True)
        parts = []
        for axes, order, shape in self._layouts():
            laid_out = views.new_zeros([shape[axis] for axis in order])
            for axis in axes:
                kernels.backproject_slices(cells, shape, axis, laid_out.view(-1))
            parts.append(laid_out[..., : self.grid.shape[order[-1]]].movedim((0, 1, 2), order))
        return sum(parts[1:], parts[0]).contiguous()

    def _new_cells(self, like: Tensor) -> Tensor:
        return like.new_zeros(len(self.geometry), self._plan.cells_per_view)

    def _layouts(self) -> list[tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]]:
        """For each layout in use: its axes in use, its order, and the [x, y, z] shape with rows of whole vectors."""
        layouts = []
        for axes, order in _LAYOUTS.items():
            if used := tuple(axis for axis in axes if axis in self._plan.axes):
                shape = tuple(n + (-n % LANES if axis == order[-1] else 0) for axis, n in enumerate(self.grid.shape))
                layouts.append((used, order, shape))
        return layouts


def kernels_for(plan: Plan, device: torch.device) -> Kernels:
    if device.type == "cuda":
        from diffnaf.projector.cuda import CudaKernels

        return CudaKernels(plan, device)
    return CpuKernels(plan)


def _check(tensor: Tensor, shape: tuple[int, ...]) -> None:
    # The kernels check no bounds.
    if tensor.shape != shape or tensor.dtype != torch.float32:
        raise InputError(f"The projector needs float32 of shape {shape}, not {tensor.dtype} of {tuple(tensor.shape)}.")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tensor: Tensor, apply: Callable[[Tensor], Tensor], adjoint: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.reversed = adjoint, apply
        return apply(tensor.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradients[0], *ctx.reversed), None, None
