"""A quick TV fit on a coarse grid, which tells how well a geometry explains the views."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Geometry
from diffnaf.core.resolution import binning_for, blur_to_grid, lies_on_its_side, upright
from diffnaf.core.scan import Scan, evenly_spread
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.truncation import object_box
from diffnaf.inverse.variation import Iterate, descend, total_variation
from diffnaf.projector import Projector

_WEIGHT = 0.005
_MOST_VIEWS = 48
_MOST_GROWTH = 2.5  # in voxels, for an object beyond the field of view
_COLD_ITERATIONS = 16
_LONGEST_STEP = 2.5  # with longer ones, a fit to truncated views swings to and fro


def some_views(count: int) -> NDArray[np.intp]:
    """Enough to judge a geometry by."""
    return evenly_spread(count, min(count, _MOST_VIEWS))


class RoughFit:
    """`size` voxels across the field of view, but no finer than the pixels. Values are in typical attenuations."""

    def __init__(self, scan: Scan, size: int, device: torch.device) -> None:
        box, self._on_its_side = field_of_view(scan.geometry), lies_on_its_side(scan.geometry)
        wanted, finest = box.extent.max() / size, scan.geometry.pitch_at(box.centre).min()
        grid, self.is_finest = box.with_voxel(max(wanted, finest)), wanted <= finest
        self._binning = binning_for(scan.geometry, grid)
        self.binned = upright(scan.binned(self._binning))
        whole = object_box(self.binned, grid)
        self.grid = grid = whole.with_voxel(grid.voxel[0] * max(whole.count / (_MOST_GROWTH * size**3), 1) ** (1 / 3))
        self._further = binning_for(self.binned.geometry, grid)
        self.binned = self.binned.binned(self._further)
        data = DataTerm(blur_to_grid(self.binned, grid), self.grid, device)
        self.unit = data.typical_attenuation()
        self.data = data.in_units_of(self.unit or 1)
        self.state: Iterate | None = None

    def projector(self, geometry: Geometry) -> Projector:
        binned = geometry.binned(self._binning)
        return Projector((binned.transposed() if self._on_its_side else binned).binned(self._further), self.grid)

    def fit(self, geometry: Geometry, iterations: int) -> Tensor:
        """Go on from the last fit, with this geometry."""
        self.data = self.data.through(self.projector(geometry))
        self.state = descend(self.data, _WEIGHT, range(iterations), self.state, _LONGEST_STEP)
        return self.state.volume

    def cost_ratio(self, one: Geometry, other: Geometry) -> float:
        """Of what TV minimises. Each starts afresh, so that neither gains from the last fit."""
        costs = []
        for geometry in one, other:
            self.state = None
            volume = self.fit(geometry, _COLD_ITERATIONS)
            costs.append(self.data.value(volume) + _WEIGHT * total_variation(volume, self.grid))
        return costs[0] / costs[1] if costs[1] else 1.0
