"""A projector with the blur that a focal spot has beyond the projector's own."""

from copy import copy
from typing import Self

import numpy as np
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Views
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import blurred_by, excess_blur, pixels_per_voxel
from diffnaf.core.scan import Scan
from diffnaf.inverse.data_term import ForwardModel
from diffnaf.projector import Projector

_WIDEST_BLUR = 4  # a deviation in voxels; its cost grows with its square


def model_of(matched: Scan, grid: Grid) -> ForwardModel:
    """For views that have been matched to the grid."""
    projector, excess = Projector(matched.geometry, grid), excess_blur(matched, grid).clip(min=0)
    if (blur := (np.sqrt(excess) / pixels_per_voxel(matched.geometry, grid)).max()) > _WIDEST_BLUR:
        raise InputError(
            f"A focal_spot of {matched.known.focal_spot:g} mm would blur the views by {blur:.2g} voxels. Check its "
            "unit, or use a larger `voxel`."
        )
    return BlurredProjector(projector, excess) if excess.any() else projector


class BlurredProjector:
    """`variances` are in squared pixels, across the rows and along them."""

    def __init__(self, projector: Projector, variances: Floats) -> None:
        self._projector, self._variances = projector, variances
        self.geometry, self.grid = projector.geometry, projector.grid

    def __call__(self, volume: Tensor) -> Tensor:
        return blurred_by(self._projector(volume), self._variances)

    def adjoint(self, views: Tensor) -> Tensor:
        return self._projector.adjoint(blurred_by(views, self._variances))

    def __getitem__(self, views: Views) -> Self:
        subset = copy(self)
        subset._projector = self._projector[views]
        subset.geometry = subset._projector.geometry
        return subset
