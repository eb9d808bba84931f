"""One frame's views, as fits to it and to the frames around it meet them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import Level
from diffnaf.inverse.problem import Problem

_COARSEST_SIZE = 24


def pyramid(grid: Grid) -> list[Grid]:
    """The same box in ever fewer voxels."""
    if max(grid.shape) <= _COARSEST_SIZE:
        return [grid]
    return [grid, *pyramid(grid.with_shape(np.ceil(np.divide(grid.shape, 2))))]


class Frame:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._levels: dict[Grid, Level] = {}

    def level(self, grid: Grid) -> Level:
        """Frames may differ in the margin that their object needs."""
        fine = self.problem.fine
        return fine if grid == fine.grid else self._levels.setdefault(grid, Level(fine.scan, grid, fine.device))

    def terms(self, grids: Sequence[Grid], unit: float) -> list[DataTerm]:
        return [level.data.in_units_of(unit / (level.unit or 1)) for level in map(self.level, grids)]


def joined(scans: Sequence[Scan]) -> Scan:
    """All of their views. Smaller images get masked pixels at their far edges."""
    rows, columns = np.max([scan.geometry.detector_shape for scan in scans], 0)
    vectors, images = [], []
    for scan in scans:
        geometry, more = scan.geometry, np.subtract((rows, columns), scan.geometry.detector_shape)
        vectors.append(geometry.with_panels_moved(more / 2 @ geometry.vectors[:, [3, 2]]).vectors)
        images.append(np.pad([scan.line_integrals, scan.weights], [(0, 0), (0, 0), (0, more[0]), (0, more[1])]))
    values, weights = np.concatenate(images, 1)
    geometry = Geometry(np.concatenate(vectors), (rows, columns))
    return replace(scans[0], geometry=geometry, line_integrals=values, weights=weights)
