"""A projector with the blur that a focal spot has beyond the projector's own."""

from copy import copy
from typing import Self

from torch import Tensor

from diffnaf.core.geometry import Floats, Views
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import excess_blur
from diffnaf.core.scan import Scan
from diffnaf.inverse.data_term import ForwardModel
from diffnaf.projector import Projector


def model_of(matched: Scan, grid: Grid) -> ForwardModel:
    """For views that have been matched to the grid."""
    projector, excess = Projector(matched.geometry, grid), excess_blur(matched, grid).clip(min=0)
    return BlurredProjector(projector, excess) if excess.any() else projector


class BlurredProjector:
    """`variances` are in squared pixels, across the rows and along them. The blur is its own adjoint."""

    def __init__(self, projector: Projector, variances: Floats) -> None:
        self._projector, self._variances = projector, variances
        self.geometry, self.grid = projector.geometry, projector.grid

    def __call__(self, volume: Tensor) -> Tensor:
        return self._blurred(self._projector(volume))

    def adjoint(self, views: Tensor) -> Tensor:
        return self._projector.adjoint(self._blurred(views.clone()))

    def __getitem__(self, views: Views) -> Self:
        subset = copy(self)
        subset._projector = self._projector[views]
        subset.geometry = subset._projector.geometry
        return subset

    def _blurred(self, views: Tensor) -> Tensor:
        for axis, variance in enumerate(self._variances.tolist(), 1):
            passes, count = int(3 * variance) + 1, views.shape[axis] - 1
            for _ in range(passes):
                flow = views.diff(dim=axis) * (variance / passes / 2)
                views.narrow(axis, 0, count).add_(flow)
                views.narrow(axis, 1, count).sub_(flow)
        return views
