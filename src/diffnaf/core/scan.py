"""Measurements, ready to reconstruct."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffnaf.core.arrays import as_array, block_means
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry, Views
from diffnaf.core.grid import Grid

Images = NDArray[np.float32]
# What may be wrong with a geometry: the rotation direction, the axis's offset and roll, whether the central plane lands
# above or below the detector's middle, each source's position with any fixed panel's pose, and each view's wobble.
Unknown = Literal["sense", "offset", "roll", "height", "sources", "wobble"]
# What a real scanner does to the line integrals, and is found from them.
Correction = Literal["blur", "hardening", "scatter"]
CORRECTIONS: frozenset[Correction] = frozenset(get_args(Correction))


@dataclass(frozen=True)
class Known:
    """What is known of a scanner, and so is not estimated. None is unknown.

    `hardening` is as `hardening_of` gives it. `blur` is the scintillator's deviation in mm, and `focal_spot` the
    spot's full width at half maximum. `source_scales` has a row for each source: its x, y and z, by which any choice
    of views finds it, and what its line integrals read over the usual source's.
    """

    hardening: tuple[float, float] | None = None
    blur: float | None = None
    focal_spot: float | None = None
    source_scales: tuple[tuple[float, ...], ...] | None = None

    def __post_init__(self) -> None:
        if not all(len(row) == 4 and np.isfinite(row).all() and row[3] > 0 for row in self.source_scales or ()):
            raise InputError("Each row of source_scales must have a source's x, y and z, and a scale above 0.")
        for name in "hardening", "blur", "focal_spot":
            value = getattr(self, name)
            if value is not None and not (np.isfinite(value) & np.greater_equal(value, 0)).all():
                raise InputError(f"The {name} must be 0 or more, not {value}.")


@dataclass(frozen=True, eq=False, init=False)
class Scan:
    """Line integrals [view, row, column], their geometry, and a weight for each pixel.

    A weight of 0 masks a pixel; pixels that are not finite are masked. `grid` is the one that the scan's file
    declares, if any. `unknowns` are left to calibration, and `notes` say what was assumed and corrected.
    `view_numbers` count from 0 among all the images of the scan that these views were taken from.
    `corrections` are still to be made, from what is `known` or else can be found.
    """

    geometry: Geometry
    line_integrals: Images
    weights: Images
    grid: Grid | None
    unknowns: frozenset[Unknown]
    notes: tuple[str, ...]
    view_numbers: NDArray[np.intp]
    corrections: frozenset[Correction]
    known: Known

    def __init__(
        self,
        geometry: Geometry,
        line_integrals: ArrayLike,
        weights: ArrayLike = 1.0,
        grid: Grid | None = None,
        unknowns: Iterable[Unknown] = (),
        notes: Iterable[str] = (),
        view_numbers: ArrayLike | None = None,
        corrections: Iterable[Correction] = (),
        known: Known | None = None,
    ) -> None:
        values, trust = as_array(line_integrals, np.float32), as_array(weights, np.float32)
        if values.shape != geometry.shape:
            raise InputError(f"The geometry describes images of shape {geometry.shape}, but they are {values.shape}.")
        if not (np.isfinite(trust) & (trust >= 0)).all():
            raise InputError("Pixel weights must be finite, and 0 or more.")
        numbers = np.arange(len(geometry)) if view_numbers is None else np.asarray(view_numbers, np.intp)
        valid = np.isfinite(values) & (trust > 0)
        fields = {
            "geometry": geometry,
            "line_integrals": np.ascontiguousarray(np.where(valid, values, np.float32(0))),
            "weights": np.ascontiguousarray(valid * trust),
            "grid": grid,
            "unknowns": _checked_unknowns(unknowns),
            "notes": tuple(notes),
            # `dataclasses.replace` passes the old ones on, also with other views.
            "view_numbers": numbers if numbers.shape == (len(geometry),) else np.arange(len(geometry)),
            "corrections": checked_corrections(corrections),
            "known": known or Known(),
        }
        vars(self).update(fields)

    def __len__(self) -> int:
        return len(self.geometry)

    def __getitem__(self, views: Views) -> Self:
        images = {name: np.ascontiguousarray(getattr(self, name)[views]) for name in ("line_integrals", "weights")}
        return self._with(geometry=self.geometry[views], view_numbers=self.view_numbers[views], **images)

    def __repr__(self) -> str:
        return "<Scan of {} views of {} x {} pixels>".format(*self.geometry.shape)

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        from diffnaf.core.figures import as_png, views_picture

        return as_png(views_picture(self))

    def noting(self, *notes: str) -> Self:
        return self._with(notes=(*self.notes, *notes))

    def needing(self, corrections: Iterable[Correction]) -> Self:
        return self._with(corrections=checked_corrections(corrections))

    def leaving_open(self, unknowns: Iterable[Unknown]) -> Self:
        return self._with(unknowns=_checked_unknowns(unknowns))

    def knowing(self, known: Known) -> Self:
        return self._with(known=known)

    def placed(self, geometry: Geometry) -> Self:
        """The same images, with a corrected geometry of the same shape that leaves nothing open."""
        return self._with(geometry=geometry, unknowns=frozenset())

    def transposed(self) -> Self:
        """The same scan, with rows and columns exchanged."""
        geometry = self.geometry.transposed()
        return replace(self, geometry=geometry, line_integrals=self.line_integrals.mT, weights=self.weights.mT)

    def with_rows(self, rows: range) -> Self:
        """Beyond the panels, the outer rows go on."""
        images = {name: getattr(self, name).take(rows, 1, mode="clip") for name in ("line_integrals", "weights")}
        return self._with(geometry=self.geometry.with_rows(rows), **images)

    def binned(self, factors: tuple[int, int]) -> Self:
        """Weighted means over blocks of (rows, columns) pixels. A remainder at the far edges is dropped."""
        if factors == (1, 1):
            return self
        return self.averaged(self.geometry.binned(factors), lambda images: block_means(images, factors))

    def averaged(self, geometry: Geometry, means: Callable[[Images], np.ndarray]) -> Self:
        """Weighted means in another geometry's pixels, given how plain ones are taken."""
        weights = means(self.weights)
        values = means(self.line_integrals * self.weights) / np.where(weights > 0, weights, 1)
        return replace(self, geometry=geometry, line_integrals=values, weights=weights)

    def _with(self, **changes: object) -> Self:
        """For changes that need no check, which would copy the images."""
        changed = copy(self)
        vars(changed).update(changes)
        return changed


def _checked_unknowns(names: Iterable[Unknown]) -> frozenset[Unknown]:
    if strange := (names := frozenset(names)) - set(get_args(Unknown)):
        raise InputError(f"Cannot calibrate '{min(strange)}'. Name some of {', '.join(get_args(Unknown))}.")
    return names


def joined(scans: Sequence[Scan]) -> Scan:
    """All of their views. Smaller images get masked pixels at their far edges."""
    if len(scans) == 1:
        return scans[0]
    rows, columns = np.max([scan.geometry.detector_shape for scan in scans], 0)
    vectors, images = [], []
    for scan in scans:
        geometry, more = scan.geometry, np.subtract((rows, columns), scan.geometry.detector_shape)
        vectors.append(geometry.with_panels_moved(more / 2 @ geometry.vectors[:, [3, 2]]).vectors)
        images.append(np.pad([scan.line_integrals, scan.weights], [(0, 0), (0, 0), (0, more[0]), (0, more[1])]))
    values, weights = np.concatenate(images, 1)
    geometry = Geometry(np.concatenate(vectors), (rows, columns))
    return replace(scans[0], geometry=geometry, line_integrals=values, weights=weights)


def checked_corrections(names: Iterable[Correction]) -> frozenset[Correction]:
    if strange := (names := frozenset(names)) - CORRECTIONS:
        raise InputError(f"Cannot correct '{min(strange)}'. Name some of {', '.join(sorted(CORRECTIONS))}.")
    return names


def evenly_spread(available: int, wanted: int | None) -> NDArray[np.intp]:
    """The indices of `wanted` views, starting with the first; all of them for None."""
    if wanted is None:
        return np.arange(available)
    if not 1 <= wanted <= available:
        raise InputError(f"Cannot take {wanted} views of the scan's {available}. Give `views` from 1 to {available}.")
    return np.arange(wanted) * available // wanted
