"""Smooth vector fields, as cubic B-splines over a box."""

from functools import cache, reduce
from itertools import product

import numpy as np
import torch
from scipy import sparse
from scipy.interpolate import BSpline
from torch import Tensor

from diffnaf.core.geometry import Floats
from diffnaf.core.grid import Grid
from diffnaf.inverse.warp import along

_SPANS = 4  # along the box's longest side
_COST_OF_ORDER = (1e-3, 0.1, 1.0)  # of a shift, a stretch and a bend


class Splines:
    """Flat coefficients in mm stand for the same field on any grid of one box. Fields are [axis, x, y, z] in voxels."""

    def __init__(self, grid: Grid, device: torch.device) -> None:
        spans = np.ceil(_SPANS * grid.extent / grid.extent.max() - 1e-6).astype(int).tolist()
        self.shape = tuple(count + 3 for count in spans)
        self._bases = [_basis(size, count).to(device) for size, count in zip(grid.shape, spans, strict=True)]
        self._voxel = self._bases[0].new_tensor(grid.voxel).view(3, 1, 1, 1)

    def field(self, coefficients: Floats) -> Tensor:
        field = self._voxel.new_tensor(coefficients).view(3, *self.shape) / self._voxel
        for axis, basis in enumerate(self._bases, 1):
            field = along(axis, basis, field)
        return field

    def adjoint(self, field: Tensor) -> Floats:
        for axis, basis in enumerate(self._bases, 1):
            field = along(axis, basis.T, field)
        return (field / self._voxel).flatten().double().cpu().numpy()

    def products(self, slopes: Tensor) -> Floats:
        """[coefficient, coefficient]: of the changes that they make to a volume with these slopes."""
        slopes = slopes / self._voxel
        pairs = (slopes[:, None] * slopes).flatten(0, 1)
        for axis, basis in enumerate(self._bases, 1):
            pairs = along(axis, (basis[:, None] * basis[..., None]).flatten(1).T, pairs)
        square = pairs.reshape(3, 3, *np.repeat(self.shape, 2)).permute(0, 2, 4, 6, 1, 3, 5, 7)
        return square.flatten(0, 3).flatten(1).double().cpu().numpy()


def _basis(size: int, spans: int) -> Tensor:
    matrix = BSpline.design_matrix((np.arange(size) + 0.5) * spans / size, np.arange(-3, spans + 4), 3)
    return torch.from_numpy(matrix.toarray()).float()


@cache
def bending(shape: tuple[int, ...]) -> sparse.csr_array:
    """The quadratic form of the coefficients' squared differences."""
    terms = []
    for orders in product(range(3), repeat=3):
        if sum(orders) < len(_COST_OF_ORDER):
            differences = (np.diff(np.eye(count), order, 0) for count, order in zip(shape, orders, strict=True))
            whole = reduce(sparse.kron, differences, sparse.eye_array(3))
            terms.append(_COST_OF_ORDER[sum(orders)] * (whole.T @ whole))
    return sparse.csr_array(sum(terms))
