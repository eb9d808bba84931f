"""Smooth deformations of a volume, and the forward model of an object that moves between its views."""

from collections.abc import Sequence
from functools import cache
from typing import Self

import numpy as np
import torch
from scipy.ndimage import spline_filter1d
from torch import Tensor

from diffnaf.core.geometry import Geometry, Views
from diffnaf.inverse.data_term import ForwardModel

# A cubic B-spline's four weights, as polynomials in the offset from the second sample.
_TAPS = torch.tensor([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_MARGIN = 3


def along(axis: int, matrix: Tensor, volume: Tensor) -> Tensor:
    """The matrix applied to each line along one axis."""
    if axis == volume.ndim - 1:
        return volume @ matrix.T
    return (matrix @ volume.flatten(axis + 1)).unflatten(-1, volume.shape[axis + 1 :])


class Warp:
    """Three shears, along x, y and z in turn. Each voxel takes the value that lies its [axis, x, y, z] `shifts` away.

    Shears need 12 samples for each voxel where a cubic spline in 3D needs 64. Linear ones would blur unevenly.
    """

    def __init__(self, shifts: Tensor) -> None:
        self._shears = []
        for axis, shift in enumerate(shifts):
            size = shift.shape[axis]
            places = (shift + torch.arange(size).to(shift).view(-1, *[1] * (2 - axis))).clamp_(-1, size)
            first = places.floor()
            offset = places.sub_(first).view(-1)
            powers = torch.stack([torch.ones_like(offset), offset, offset * offset, offset**3])
            weights = (_TAPS.to(shift) @ powers).view(4, *shift.shape)
            self._shears.append((_spline_matrix(size, shift.device), first.long().add_(_MARGIN - 1), weights))

    def __call__(self, volume: Tensor) -> Tensor:
        for axis, (to_spline, first, weights) in enumerate(self._shears):
            spline, volume = along(axis, to_spline, volume), torch.zeros_like(volume)
            for tap, weight in enumerate(weights):
                volume.addcmul_(spline.narrow(axis, tap, len(to_spline) - 3).gather(axis, first), weight)
        return volume

    def adjoint(self, volume: Tensor) -> Tensor:
        for axis, (to_spline, first, weights) in reversed(list(enumerate(self._shears))):
            spline = volume.new_zeros(*volume.shape[:axis], len(to_spline), *volume.shape[axis + 1 :])
            for tap, weight in enumerate(weights):
                spline.narrow(axis, tap, len(to_spline) - 3).scatter_add_(axis, first, volume * weight)
            volume = along(axis, to_spline.T, spline)
        return volume


@cache
def _spline_matrix(size: int, device: torch.device) -> Tensor:
    """From samples to spline coefficients, with margins in which the outermost samples go on."""
    matrix = spline_filter1d(np.pad(np.eye(size), ((_MARGIN, _MARGIN), (0, 0))), axis=0, mode="mirror")
    return torch.tensor(matrix * (np.abs(matrix) > 1e-7), dtype=torch.float32, device=device)  # denormals are slow


class MovingModel:
    """Several models' views, one after another. Each sees the volume through its own warp, or as it is."""

    def __init__(self, parts: Sequence[tuple[ForwardModel, Warp | None]]) -> None:
        self._parts, first = parts, parts[0][0]
        vectors = np.concatenate([model.geometry.vectors for model, _ in parts])
        self.geometry, self.grid = Geometry(vectors, first.geometry.detector_shape), first.grid
        self._counts = [len(model.geometry) for model, _ in parts]

    def __call__(self, volume: Tensor) -> Tensor:
        return torch.cat([model(warp(volume) if warp else volume) for model, warp in self._parts])

    def adjoint(self, views: Tensor) -> Tensor:
        total = views.new_zeros(self.grid.shape)
        for (model, warp), own in zip(self._parts, views.split(self._counts), strict=True):
            total += warp.adjoint(model.adjoint(own)) if warp else model.adjoint(own)
        return total

    def __getitem__(self, views: Views) -> Self:
        """Views that are taken in their order."""
        taken = np.zeros(len(self.geometry), bool)
        taken[views] = True
        shares = zip(self._parts, np.split(taken, np.cumsum(self._counts)[:-1]), strict=True)
        return type(self)([(model[np.flatnonzero(own)], warp) for (model, warp), own in shares if own.any()])
