"""What a method works on, which may be more than the grid that was asked for."""

import logging
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from diffnaf.core.field_of_view import check_placement
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import bin_to_grid, upright
from diffnaf.core.scan import Scan
from diffnaf.inverse.surroundings import without_surroundings, working_grid
from diffnaf.methods.catalogue import Method
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkingSpace:
    """`scan` shows only what lies in `grid`, which is `wanted` with a margin."""

    scan: Scan
    grid: Grid
    wanted: Grid

    def crop(self, values: Tensor) -> Tensor:
        margin = np.subtract(self.grid.shape, self.wanted.shape) // 2
        return values.detach()[tuple(map(slice, margin, margin + self.wanted.shape))]

    def cropped_array(self, values: Tensor) -> np.ndarray:
        return self.crop(values).contiguous().cpu().numpy()


def working_space(scan: Scan, wanted: Grid, method: Method, settings: Settings) -> WorkingSpace:
    check_placement(scan.geometry, wanted)
    scan = bin_to_grid(upright(scan), wanted)
    grid, holds_all = working_grid(scan, wanted) if method.fits else (wanted, True)
    method.require_room(scan.geometry, wanted, grid, settings.device)
    if grid != wanted:
        log.info("The object reaches beyond the volume, so the fit works on %s.", grid)
    if not holds_all:
        log.info("What lies further out is fitted coarsely, and taken out of the views.")
    return WorkingSpace(scan if holds_all else without_surroundings(scan, grid, settings), grid, wanted)
