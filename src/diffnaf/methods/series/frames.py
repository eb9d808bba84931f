"""One frame's views, as fits to it and to the frames around it meet them."""

from collections.abc import Sequence

import numpy as np

from diffnaf.core.grid import Grid
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import Level
from diffnaf.inverse.problem import Problem

_COARSEST_SIZE = 20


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
