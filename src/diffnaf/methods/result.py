"""What a method returns."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from diffnaf.core.geometry import Floats
from diffnaf.inverse.tv_fit import TvFit


@dataclass(frozen=True)
class PlacedPrior:
    """Its `values` in 1/mm on the working grid, its 4 x 4 `pose`, and the share of its effect that views confirm."""

    values: Tensor
    pose: Floats
    confirmed: float
    is_used: bool


@dataclass(frozen=True)
class Result:
    """Attenuation in 1/mm, on the problem's wanted or working grid, and what was found on the way to it.

    `iterations` and `rounds` are those that were taken, and `kept_share` is of a refiner's change to the TV volume.
    `cross_validated` gives the method's volume without the withheld views, where that is at hand or nearly so.
    """

    values: Tensor
    iterations: int | None = None
    rounds: int | None = None
    tv: TvFit | None = None
    kept_share: float | None = None
    cross_validated: Callable[[], Tensor] | None = None
    prior: PlacedPrior | None = None
