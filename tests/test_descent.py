import exact
import numpy as np
import pytest

from diffnaf import Grid, Projector, Scan
from diffnaf.core.resolution import match_to_grid
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.variation import descend
from diffnaf.runtime.settings import CPU


@pytest.mark.parametrize(("views", "first"), [(24, 0), (24, 7), (40, 0)])
def test_descent_leaves_no_streak_along_the_longest_rays(views, first):
    """A uniform block fills the grid, as in an interior scan, so no bound at 0 damps a swing along its diagonals."""
    geometry = exact.circle(first + np.arange(views) * 360 / views, detector_shape=(24, 90))
    grid = Grid((40, 40, 12), 1.25)
    rays, source = geometry.rays(*np.indices(geometry.detector_shape)), geometry.source[:, None, None]
    near, far = np.sort([(side * grid.extent / 2 - source) / (rays + 1e-12) for side in (-1, 1)], 0)
    chords = (far.min(-1) - near.max(-1)).clip(min=0) * np.linalg.norm(rays, axis=-1)
    scan = match_to_grid(Scan(geometry, chords), grid)
    volume = descend(DataTerm(Projector(scan.geometry, grid), scan, CPU), 0.003, range(30)).volume
    assert (volume[4:-4, 4:-4, 3:-3] - 1).abs().max() < 0.1
