"""Measurements, ready to reconstruct."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffnaf.errors import InputError
from diffnaf.geometry import Geometry, Views
from diffnaf.grid import Grid

Images = NDArray[np.float32]


@dataclass(frozen=True, eq=False, init=False)
class Scan:
    """Line integrals [view, row, column], their geometry, and a weight for each pixel.

    A weight of 0 masks a pixel; pixels that are not finite are masked. `grid` is the one that the scan's file
    declares, if any.
    """

    geometry: Geometry
    line_integrals: Images
    weights: Images
    grid: Grid | None

    def __init__(
        self, geometry: Geometry, line_integrals: ArrayLike, weights: ArrayLike = 1.0, grid: Grid | None = None
    ) -> None:
        values, trust = np.asarray(line_integrals, np.float32), np.asarray(weights, np.float32)
        if values.shape != geometry.shape:
            raise InputError(f"The geometry describes images of shape {geometry.shape}, but they are {values.shape}.")
        if not (np.isfinite(trust) & (trust >= 0)).all():
            raise InputError("Pixel weights must be finite, and 0 or more.")
        valid = np.isfinite(values) & (trust > 0)
        object.__setattr__(self, "geometry", geometry)
        object.__setattr__(self, "line_integrals", np.ascontiguousarray(np.where(valid, values, np.float32(0))))
        object.__setattr__(self, "weights", np.ascontiguousarray(valid * trust))
        object.__setattr__(self, "grid", grid)

    def __len__(self) -> int:
        return len(self.geometry)

    def __getitem__(self, views: Views) -> Self:
        return replace(
            self, geometry=self.geometry[views], line_integrals=self.line_integrals[views], weights=self.weights[views]
        )

    def transposed(self) -> Self:
        """The same scan, with rows and columns exchanged."""
        return type(self)(self.geometry.transposed(), self.line_integrals.mT, self.weights.mT, self.grid)

    def binned(self, factors: tuple[int, int]) -> Self:
        """Weighted means over blocks of (rows, columns) pixels. A remainder at the far edges is dropped."""
        rows, columns = (count // factor for count, factor in zip(self.geometry.detector_shape, factors, strict=True))
        whole = rows * factors[0], columns * factors[1]

        def mean(images: Images) -> Images:
            return images[:, : whole[0], : whole[1]].reshape(-1, rows, factors[0], columns, factors[1]).mean((2, 4))

        weights = mean(self.weights)
        values = mean(self.line_integrals * self.weights) / np.where(weights > 0, weights, 1)
        return type(self)(self.geometry.cropped(whole).resampled((rows, columns)), values, weights, self.grid)
