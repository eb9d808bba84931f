"""Images as a detector gave them, with all that is known of the detector."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Images

Values = Literal["intensity", "transmission", "line-integral"]


class Stack(Protocol):
    """[image, row, column]: an array, or files that are read only when an array of numbers indexes them."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, numbers: Any) -> Iterable[np.ndarray]: ...


@dataclass(frozen=True)
class Radiographs:
    """`air` and `saturation` are readings, and `gain` is each view's brightness relative to the air or the flat.

    A mask's 0 leaves a pixel out. `prepared` images are line integrals that need nothing more.
    """

    images: Stack
    flats: Stack | None = None
    darks: Stack | None = None
    masks: Stack | None = None
    values: Values | None = None
    air: float | None = None
    saturation: float | None = None
    gain: Floats | None = None
    prepared: bool = False

    def __post_init__(self) -> None:
        if self.values not in (None, *get_args(Values)):
            raise InputError(f"Unknown kind of values '{self.values}'. Use one of {', '.join(get_args(Values))}.")
        for name, stack in ("flat", self.flats), ("dark", self.darks), ("mask", self.masks):
            if stack is not None and stack.shape[1:] != self.images.shape[1:]:
                raise InputError(
                    f"The {name} has shape {stack.shape[1:]}, but the views have {self.images.shape[1:]}. Give one "
                    "that matches."
                )
        if self.gain is not None and (self.gain.shape != (len(self.images),) or not (self.gain > 0).all()):
            raise InputError(f"The gain needs a number above 0 for each of the {len(self.images)} views.")


class Reference:
    """Flats, darks or masks: one for each view, one for each fixed panel, or else the mean of them all."""

    def __init__(self, name: str, stack: Stack, geometry: Geometry) -> None:
        self._stack, self._last = stack, (-1, np.empty(0, np.float32))
        panels, stationary = geometry.panels(), geometry.has_fixed_panels()
        if len(stack) == len(geometry):
            self._numbers = np.arange(len(stack))
        elif stationary and len(stack) == panels.max() + 1:
            self._numbers = panels
        elif stationary and panels.any() and len(stack) > 1:
            raise InputError(
                f"There are {len(stack)} {name} images. Give one, one for each of the {panels.max() + 1} panels, or "
                f"one for each of the {len(geometry)} views."
            )
        else:
            self._numbers = np.full(len(geometry), -1)
            total = sum(image.astype(np.float32) for image in stack[np.arange(len(stack))])
            self._last = -1, np.asarray(total / len(stack), np.float32)

    def number(self, view: int) -> int:
        """Views that share an image share this."""
        return int(self._numbers[view])

    def of(self, view: int) -> Images:
        """The same array for as long as the views share it."""
        if (number := self.number(view)) != self._last[0]:
            (image,) = self._stack[np.array([number])]
            self._last = number, image.astype(np.float32)
        return self._last[1]
