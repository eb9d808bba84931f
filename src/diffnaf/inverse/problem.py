"""What calibration, the geometry check, a method and the report all work on."""

import logging
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import bin_to_grid, thickened, upright
from diffnaf.core.scan import Scan, evenly_spread
from diffnaf.inverse.level import CoarseLevel, Level
from diffnaf.inverse.noise import noise_alone
from diffnaf.inverse.surroundings import without_surroundings, working_grid
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

_MOST_SAMPLED_VIEWS = 48


class Turn(NamedTuple):
    """A scan's `numbers` among `all_views` of one that is too large to hold. FDK gives their part of its volume."""

    all_views: Geometry
    numbers: NDArray[np.intp]


class Problem:
    """A scan, and the grid that is `wanted` of it. Its levels are built when first needed, and then kept."""

    def __init__(self, scan: Scan, wanted: Grid, settings: Settings) -> None:
        self.scan, self.wanted, self._settings = scan, wanted, settings
        self._coarse: dict[tuple[int, int], CoarseLevel] = {}
        self.turn: Turn | None = None

    @cached_property
    def views(self) -> Scan:
        """With rows along the source's travel, and binned where pixels are much finer than the voxels."""
        return thickened(self._binned, self.wanted)

    @property
    def working_grid(self) -> Grid:
        """A fit has to model all that the views show, so this is the wanted grid with a margin."""
        return self._reach[0]

    @cached_property
    def fine(self) -> Level:
        """On the working grid."""
        (grid, holds_all), views = self._reach, self.views
        if grid != self.wanted:
            log.info("The object reaches beyond the volume, so the fit works on %s.", grid)
        if not holds_all:
            log.info("What lies further out is fitted coarsely, and taken out of the views.")
            views = without_surroundings(views, grid, self._settings)
        return Level(views, grid, self._settings.device, partial(_noise_in, views, self._binned, self.wanted))

    @property
    def sampled(self) -> NDArray[np.intp]:
        """The numbers of enough views to judge a geometry by."""
        return evenly_spread(len(self.scan), min(len(self.scan), _MOST_SAMPLED_VIEWS))

    def coarse(self, size: int, all_views: bool = False) -> CoarseLevel:
        """Of the sampled views, or of all."""
        views = np.arange(len(self.scan)) if all_views else self.sampled
        if (size, len(views)) not in self._coarse:
            self._coarse[size, len(views)] = CoarseLevel(self.scan[views], size, self._settings.device)
        return self._coarse[size, len(views)]

    def with_scan(self, scan: Scan) -> Self:
        """For a corrected scan. One that differs only in its notes and unknowns keeps what has been built."""
        if any(
            getattr(scan, part) is not getattr(self.scan, part) for part in ("geometry", "line_integrals", "weights")
        ):
            return type(self)(scan, self.wanted, self._settings)
        noted = copy(self)
        noted.scan = scan
        return noted

    def without_withheld_views(self) -> Self:
        """On the same working grid, and with the same surroundings."""
        fine = self.fine
        fewer = type(self)(self.scan[fine.kept], self.wanted, self._settings)
        views, fewer._reach = fine.scan[fine.kept], self._reach
        fewer.fine = Level(views, fine.grid, fine.device, partial(_noise_in, views, fewer._binned, self.wanted))
        return fewer

    def part(self, wanted: Grid, fine: Level | None = None, turn: Turn | None = None) -> Self:
        """Some of the same voxels. A fit needs a level that shows only what lies about them, and works on its grid."""
        part = type(self)(self.scan, wanted, self._settings)
        part.views, part.turn = self.views, turn
        if fine:
            part.fine, part._reach = fine, (fine.grid, True)
        return part

    def crop(self, values: Tensor) -> Tensor:
        """From the working grid to the wanted one."""
        margin = np.subtract(values.shape, self.wanted.shape) // 2
        return values.detach()[tuple(map(slice, margin, margin + self.wanted.shape))]

    def cropped_array(self, values: Tensor) -> np.ndarray:
        """Values that need no cropping are not copied, since they may lie on disk."""
        return (values.detach() if values.shape == self.wanted.shape else self.crop(values).contiguous()).cpu().numpy()

    @cached_property
    def _binned(self) -> Scan:
        return bin_to_grid(upright(self.scan), self.wanted)

    @cached_property
    def _reach(self) -> tuple[Grid, bool]:
        return working_grid(self.views, self.wanted)


def _noise_in(views: Scan, binned: Scan, wanted: Grid) -> Scan:
    """Rows that were repeated repeat their noise, and columns that were guessed have none."""
    noise = thickened(noise_alone(binned), wanted).line_integrals
    guessed = (views.geometry.detector_shape[1] - noise.shape[2]) // 2
    return replace(views, line_integrals=np.pad(noise, ((0, 0), (0, 0), (guessed, guessed))))
