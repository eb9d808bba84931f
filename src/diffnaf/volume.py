"""A reconstruction, or an object to simulate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diffnaf.errors import InputError
from diffnaf.grid import Grid


@dataclass(frozen=True, eq=False)
class Volume:
    """Values [x, y, z] on a grid. A reconstruction's are attenuation in 1/mm."""

    values: NDArray[np.float32]
    grid: Grid

    def __post_init__(self) -> None:
        if self.values.shape != self.grid.shape:
            raise InputError(f"Values of shape {self.values.shape} do not fit a grid of {self.grid}.")
