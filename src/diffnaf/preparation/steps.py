"""The whole preparation, in its order."""

from collections.abc import Collection
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffnaf.core.arrays import as_array, block_means
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import CORRECTIONS, Scan, Unknown
from diffnaf.preparation.conversion import Conversion
from diffnaf.preparation.corrections import corrected
from diffnaf.preparation.radiographs import Radiographs, Values
from diffnaf.runtime.memory import require_memory

_BYTES_PER_PIXEL = 36  # the line integrals and weights, and the copies made of them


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
    brightness. `unknowns` names what `reconstruct` should calibrate, as `calibrate` does.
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
    held = prod(binned.shape) + 8 * prod(geometry.detector_shape)
    require_memory(_BYTES_PER_PIXEL * held, f"Reading {len(views)} images", "Take fewer with `views`, or bin them.")
    convert = Conversion(source, geometry, views, unknowns)
    values, shares, masked = np.empty(binned.shape, np.float32), np.empty(binned.shape, np.float32), 0
    clipped, starved = np.zeros((2, *binned.shape), bool)
    for number, (view, image) in enumerate(zip(views, source.images[views], strict=True)):
        line_integrals, share, *bounded = convert(view, image)
        for marks, pixels in zip((clipped, starved), bounded, strict=True):
            if pixels is not None:
                marks[number] = block_means(pixels, binning) > 0.5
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
    return scan if source.prepared else corrected(scan, clipped, starved, convert).needing(CORRECTIONS)
