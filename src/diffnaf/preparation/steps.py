"""The whole preparation, in its order."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffnaf.core.arrays import as_array
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan, Unknown
from diffnaf.preparation.air import air_offsets
from diffnaf.preparation.conversion import Conversion
from diffnaf.preparation.radiographs import Radiographs, Values
from diffnaf.preparation.rings import fixed_pattern
from diffnaf.preparation.weights import statistical_weights
from diffnaf.runtime.memory import require_memory

_BYTES_PER_PIXEL = 36  # the line integrals and weights, and the copies made of them
_NOTABLE_DRIFT = 0.005


def prepare_scan(
    geometry: Geometry,
    images: ArrayLike,
    *,
    flat: ArrayLike | None = None,
    dark: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    gain: ArrayLike | None = None,
    air: float | None = None,
    values: Values | None = None,
    unknowns: Collection[Unknown] = (),
) -> Scan:
    """A scan from a detector's images [view, row, column], prepared as those from files are.

    `flat`, `dark` and `mask` are each one image, or one for each view or fixed panel. `gain` is each view's relative
    brightness. `unknowns` names what `reconstruct` should calibrate: "sense", "offset", "roll", "height" or "sources".
    """
    stack = as_array(images)
    if stack.shape != geometry.shape:
        raise InputError(f"The geometry describes images of shape {geometry.shape}, but they are {stack.shape}.")
    flats, darks, masks = (
        None if each is None else np.array(as_array(each), copy=None, ndmin=3) for each in (flat, dark, mask)
    )
    source = Radiographs(stack, flats, darks, masks, values, air, gain=None if gain is None else as_array(gain, float))
    views = np.arange(len(geometry) - geometry.last_repeats_first())
    return prepare(source, geometry, views, (1, 1), unknowns)


def prepare(
    source: Radiographs,
    geometry: Geometry,
    views: NDArray[np.intp],
    binning: tuple[int, int],
    unknowns: Collection[Unknown],
    grid: Grid | None = None,
) -> Scan:
    """Each image is binned as it is read, so that a large scan never has to fit into memory."""
    if not all(1 <= side <= count for side, count in zip(binning, geometry.detector_shape, strict=True)):
        raise InputError(f"Cannot bin images of shape {geometry.detector_shape} by {binning}. Give a smaller factor.")
    binned = geometry[views].binned(binning)
    pixels = prod(binned.shape) + 8 * prod(geometry.detector_shape)
    require_memory(_BYTES_PER_PIXEL * pixels, f"Reading {len(views)} images", "Take fewer with `views`, or bin them.")
    convert = Conversion(source, geometry, views)
    values, shares, masked = np.empty(binned.shape, np.float32), np.empty(binned.shape, np.float32), 0
    for number, (view, image) in enumerate(zip(views, source.images[views], strict=True)):
        line_integrals, share = convert(view, image)
        one = Scan(geometry[view : view + 1], line_integrals[None], share)
        masked += int((one.weights == 0).sum())
        one = one.binned(binning)
        values[number], shares[number] = one.line_integrals[0], one.weights[0]
    if not shares.any():
        raise InputError("No pixel is usable. Check the images, and any flat and dark fields.")
    scan = Scan(binned, values, shares, grid, unknowns, convert.notes, views)
    if masked:
        percent = 100 * masked / len(views) / prod(geometry.detector_shape)
        scan = scan.noting(f"Masked {percent:.2g} % of the pixels: dead, saturated, unlit or not finite.")
    return scan if convert.values == "line-integral" else _corrected(scan, has_flat=source.flats is not None)


def _corrected(scan: Scan, has_flat: bool) -> Scan:
    offsets, air = air_offsets(scan) or (None, None)
    if offsets is None:
        scan = scan.noting("Too little air is in sight to follow the source's brightness from view to view.")
    else:
        scan = replace(scan, line_integrals=scan.line_integrals - offsets[:, None, None].astype(np.float32))
        if (drift := np.abs(np.expm1(-offsets)).max()) > _NOTABLE_DRIFT:
            scan = scan.noting(f"Levelled each view by its own air, which was up to {100 * drift:.2g} % off.")
    if not has_flat and (pattern := fixed_pattern(scan, air)) is not None:
        scan = replace(scan, line_integrals=scan.line_integrals - pattern)
        scan = scan.noting(f"Removed uneven gain of {100 * pattern.std():.2g} %, which would have made rings.")
    return replace(scan, weights=statistical_weights(scan))
