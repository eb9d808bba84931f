"""A scan's views as a fit on one grid meets them."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray

from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import binning_for, blur_to_grid, lies_on_its_side, match_to_grid, upright
from diffnaf.core.scan import Images, Scan
from diffnaf.inverse.blurred import model_of
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.noise import noise_alone
from diffnaf.inverse.truncation import object_box
from diffnaf.projector import Projector

_WITHHELD_ONE_IN = 7
_MOST_GROWTH = 2.5  # in voxels, for an object beyond the field of view


def split_views(count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The numbers of the views to keep, and of those to withhold."""
    withheld = np.arange(count) % _WITHHELD_ONE_IN == _WITHHELD_ONE_IN // 2
    return np.flatnonzero(~withheld), np.flatnonzero(withheld)


class Level:
    """`scan` shows only what lies in `grid`. Each part is worked out when it is first needed, and then kept.

    `data` and `noise` are in units of `unit`, the object's typical attenuation, which is 0 for an empty scan.
    """

    def __init__(
        self,
        scan: Scan,
        grid: Grid,
        device: torch.device,
        noisy: Callable[[], Scan] | None = None,
        whole: "Level | None" = None,
    ) -> None:
        """`noisy` gives the same rays with their noise alone, if that is not white. A part has the `whole`'s unit."""
        self.scan, self.grid, self.device, self.whole = scan, grid, device, whole
        self._noisy = noisy or partial(noise_alone, scan)
        self.kept, self.withheld = split_views(len(scan))

    @property
    def data(self) -> DataTerm:
        return self._scaled[0]

    @property
    def unit(self) -> float:
        return self._scaled[1]

    @cached_property
    def noise(self) -> float:
        """The deviation of the data term's gradient."""
        return self.data.gradient_deviation(self.matched_noise()) / (self.unit or 1)

    def halved(self) -> "Level":
        """The same box, in voxels twice the size."""
        return Level(self.scan, self.grid.with_shape(np.ceil(np.divide(self.grid.shape, 2))), self.device, whole=self)

    def matched_noise(self) -> Images:
        """A sample of the noise in the views that the data term holds, in line integrals."""
        return match_to_grid(self._noisy(), self.grid).line_integrals

    def can_withhold(self) -> bool:
        usable = self.scan.weights.max((1, 2)) > 0
        return bool(usable[self.kept].any() and usable[self.withheld].any())

    def matched(self) -> Scan:
        """The views that the data term holds, in line integrals."""
        return match_to_grid(self.scan, self.grid)

    @cached_property
    def _scaled(self) -> tuple[DataTerm, float]:
        views = self.matched()
        data = DataTerm(model_of(views, self.grid), views, self.device)
        unit = self.whole.unit if self.whole else data.typical_attenuation()
        return data.in_units_of(unit or 1), unit


class CoarseLevel(Level):
    """All of the object, with `size` voxels across the field of view, but none finer than the pixels.

    Its pixels are whole blocks of the scan's, so that it can follow any change to the scan's geometry.
    """

    def __init__(self, scan: Scan, size: int, device: torch.device) -> None:
        box, self._on_its_side = field_of_view(scan.geometry), lies_on_its_side(scan.geometry)
        wanted, finest = box.extent.max() / size, scan.geometry.pitch_at(box.centre).min()
        grid = box.with_voxel(max(wanted, finest))
        self._binning = binning_for(scan.geometry, grid)
        binned = upright(scan.binned(self._binning))
        grid = object_box(binned, grid).capped(_MOST_GROWTH * size**3)
        self._further = binning_for(binned.geometry, grid)
        super().__init__(binned.binned(self._further), grid, device)

    def matched(self) -> Scan:
        return blur_to_grid(self.scan, self.grid)

    def in_own_pixels(self, scan: Scan) -> Scan:
        """Other views in the pixels of the scan that this level was made from."""
        return upright(scan.binned(self._binning)).binned(self._further)

    def projector(self, geometry: Geometry) -> Projector:
        return Projector(self.geometry_for(geometry), self.grid)

    def geometry_for(self, geometry: Geometry) -> Geometry:
        """Another geometry of the scan's own pixels, in this level's."""
        binned = geometry.binned(self._binning)
        return (binned.transposed() if self._on_its_side else binned).binned(self._further)
