"""Which grid a scan on disk gets, as far as that can be told without calibrating it."""

from diffnaf.core.default_box import MOST_VIEWS_JUDGED, default_box
from diffnaf.core.field_of_view import choose_grid, field_of_view, is_plain_circle
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import binning_for
from diffnaf.io.scans import Source
from diffnaf.runtime.progress import quiet

_SIZE_FOR_SILHOUETTES = 128
_SIZE_FOR_CALIBRATION = 80


def binning_at(geometry: Geometry, grid: Grid) -> tuple[int, int]:
    """As much as the grid and the calibration allow."""
    grids = grid, choose_grid(geometry, size=_SIZE_FOR_CALIBRATION)
    rows, columns = map(min, *(binning_for(geometry, each) for each in grids))
    return rows, columns


def stated_box(source: Source, views: int | None = None) -> Grid:
    """The default box in the stated geometry. A plain circle's needs no images."""
    geometry = source.geometry[source.chosen(views)]
    if is_plain_circle(geometry):
        return field_of_view(geometry)
    binning = binning_for(geometry, choose_grid(geometry, size=_SIZE_FOR_SILHOUETTES))
    with quiet():
        return default_box(source.read(min(len(geometry), MOST_VIEWS_JUDGED), binning))
