"""A quick TV fit on a coarse grid, which tells how well a geometry explains the views."""

from torch import Tensor

from diffnaf.core.geometry import Geometry
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.variation import Iterate, descend, total_variation

FEWEST_VIEWS = 6  # fewer fit any geometry
BETTER = 0.996  # of the cost; changes that a right scan does not need come to 0.998 or more
_WEIGHT = 0.005
_COLD_ITERATIONS = 16
_LONGEST_STEP = 2.5  # with longer ones, a fit to truncated views swings to and fro


class RoughFit:
    """Values are in the level's unit, and `data` follows the geometry of the last fit."""

    def __init__(self, level: CoarseLevel) -> None:
        self.level, self.data = level, level.data
        self.state: Iterate | None = None

    def fit(self, geometry: Geometry, iterations: int) -> Tensor:
        """Go on from the last fit, with this geometry."""
        self.data = self.data.through(self.level.projector(geometry))
        self.state = descend(self.data, _WEIGHT, range(iterations), self.state, _LONGEST_STEP)
        return self.state.volume

    def cost(self, geometry: Geometry) -> float:
        """What TV minimises. The fit starts afresh, so that no geometry gains from the last."""
        self.state = None
        volume = self.fit(geometry, _COLD_ITERATIONS)
        return self.data.value(volume) + _WEIGHT * total_variation(volume, self.level.grid)

    def cost_ratio(self, one: Geometry, other: Geometry) -> float:
        costs = self.cost(one), self.cost(other)
        return costs[0] / costs[1] if costs[1] else 1.0
