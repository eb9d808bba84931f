"""A reconstruction, or an object to simulate."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from diffnaf.core.arrays import as_array
from diffnaf.core.errors import InputError
from diffnaf.core.grid import Grid

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Volume:
    """Values [x, y, z] on a grid. A reconstruction's are attenuation in 1/mm, and its `record` says what made it."""

    values: NDArray[np.float32]
    grid: Grid
    record: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", as_array(self.values, np.float32))
        if self.values.shape != self.grid.shape:
            raise InputError(f"Values of shape {self.values.shape} do not fit a grid of {self.grid}.")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Volume of {self.grid}>"

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        from diffnaf.core.figures import as_png, slices_picture

        return as_png(slices_picture(self.slices(), str(self.grid)))

    def slices(self, point: ArrayLike | None = None) -> list[Self]:
        """Across x, y and z, each one voxel thick, through the middle or a point in mm."""
        index = self.grid.index_at(self.grid.centre if point is None else point)
        return [
            replace(
                self, values=self.values.take([number], axis), grid=self.grid.slices(axis, range(number, number + 1))
            )
            for axis, number in enumerate(index)
        ]

    def tensor(self, device: "str | torch.device" = "cpu") -> "torch.Tensor":
        """On the CPU it shares the values' memory."""
        import torch

        return torch.from_numpy(self.values).to(device)

    def in_hounsfield_units(self, water: float, in_place: bool = False) -> Self:
        """`water` is water's attenuation in 1/mm, in the scan's beam."""
        check_water(water)
        if self.record.get("unit") == "HU":
            raise InputError("The volume is already in Hounsfield units.")
        record = self.record | {"unit": "HU", "water_per_mm": water}
        values = np.multiply(self.values, np.float32(1000 / water), out=self.values if in_place else None)
        return replace(self, values=np.subtract(values, 1000, out=values), record=record)


def check_water(water: float) -> None:
    if not 0 < water < np.inf:
        raise InputError(f"Water's attenuation must be above 0 per mm, not {water}. It is about 0.02.")
