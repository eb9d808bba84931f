"""One image at a time, from readings to line integrals."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Images, Unknown, evenly_spread
from diffnaf.preparation import contents
from diffnaf.preparation.bad_pixels import FEWEST_VIEWS, faulty_pixels, lit_pixels
from diffnaf.preparation.clipping import CLIPPED_AIR, ceiling_of, is_barely_clipped, is_overexposed
from diffnaf.preparation.radiographs import Radiographs, Reference, Values
from diffnaf.preparation.references import are_exchanged, check_flat_is_empty
from diffnaf.preparation.rotation_axis import is_horizontal
from diffnaf.preparation.starvation import raise_starved
from diffnaf.preparation.thumbnails import Mask, extremes, small_copy

_MOST_SAMPLES = 9
_MOST_PANELS = 8
_MOST_KEPT_PIXELS = 2**22
_LEAST_UNMASKED = 0.05
_BRIGHTEST_TRANSMISSION = 1.5


class Converted(NamedTuple):
    """`share` is each pixel's share of the full beam, 0 where it cannot be used.

    Where the pixels are `clipped`, the line integrals are upper bounds, and where `starved`, lower ones.
    """

    line_integrals: Images
    share: Images
    clipped: Mask | None
    starved: Mask | None


class Conversion:
    """It learns of the detector from a few of the `views`, and says what it found in `notes`.

    `air` is the signal that it takes for air where there is no flat, and `air_is_known` whether that is more than a
    first guess. `barely_clipped` says that air, if it is clipped, lies just above the ceiling.
    """

    def __init__(
        self, source: Radiographs, geometry: Geometry, views: NDArray[np.intp], unknowns: Collection[Unknown]
    ) -> None:
        self._source, self._sideways, self.notes = source, is_horizontal(geometry), list[str]()
        self._flat, self._dark, self._mask = (
            None if stack is None else Reference(name, stack, geometry)
            for name, stack in (("flat", source.flats), ("dark", source.darks), ("mask", source.masks))
        )
        self.values: Values = source.values or "line-integral"
        self.air, self.air_is_known, self.barely_clipped = 1.0, True, True
        self._ceiling, self._sign, self._unsigned = np.inf, 1, False
        self._working = dict[int, Mask]()
        self._beams = dict[tuple[int, int], tuple[Images, Images]]()
        if source.prepared:
            return
        sampled = _sample(views)
        readings = np.stack(list(source.images[sampled]))
        self._learn_values(sampled, readings)
        for panel in _panels(geometry, views):
            some = _sample(panel)
            images = readings if len(panel) == len(views) else np.stack(list(source.images[some]))
            converted = [self(view, image) for view, image in zip(some, images, strict=True)]
            values = np.stack([np.where(each.share > 0, each.line_integrals, np.nan) for each in converted])
            working = ~faulty_pixels(geometry[some], images, values, "offset" in unknowns)
            self._working |= dict.fromkeys(panel.tolist(), working)

    @property
    def has_flat(self) -> bool:
        return self._flat is not None

    def __call__(self, view: int, image: np.ndarray) -> Converted:
        (air, share), clipped, starved = self._beam(view), None, None
        if self._mask is not None:
            share = share * self._weights(self._mask.of(view))
        if view in self._working:
            share = share * self._working[view]
        if self.values == "line-integral":
            values = image.astype(np.float32)
        else:
            image = self._decoded(image)
            signal, saturated = self._signal(view, image), image >= self._ceiling
            working = np.broadcast_to(share > 0, signal.shape)
            if np.count_nonzero(saturated & working) > CLIPPED_AIR * signal.size:
                clipped = saturated & working
            else:
                signal[saturated] = np.nan
            starved = raise_starved(signal, working, image.dtype.kind in "ui")
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.log(air / signal)
        return Converted(values, share * np.isfinite(values), clipped, starved)

    def _decoded(self, image: np.ndarray) -> np.ndarray:
        return contents.as_unsigned(image) if self._unsigned else image

    def _signal(self, view: int, image: np.ndarray) -> Images:
        signal = image.astype(np.float32)
        if self._dark is not None:
            signal -= self._dark.of(view)
        if self._source.gain is not None:
            signal /= self._source.gain[view]
        return signal if self._sign > 0 else -signal

    def _beam(self, view: int) -> tuple[Images, Images]:
        """What air would read, and that as a share of the brightest."""
        if self._flat is None or self.values == "line-integral":
            return np.full((1, 1), self.air, np.float32), np.ones((1, 1), np.float32)
        key = self._flat.number(view), -1 if self._dark is None else self._dark.number(view)
        if key not in self._beams:
            air = (
                self._flat.of(view) if self._dark is None else self._sign * (self._flat.of(view) - self._dark.of(view))
            )
            lit = np.where(lit_pixels(air), air, 0)
            if len(self._beams) * air.size > _MOST_KEPT_PIXELS:
                self._beams.clear()
            self._beams[key] = air, np.minimum(lit / np.float32(np.percentile(lit, 95) or 1), 1)
        return self._beams[key]

    def _weights(self, mask: Images) -> Images:
        if not (mask >= 0).all() or (mask > 0).mean() < _LEAST_UNMASKED:
            raise InputError("A mask leaves out nearly everything. Give 0 for pixels to leave out, and 1 for the rest.")
        return mask if self._source.prepared else mask / mask.max()

    def _learn_values(self, views: NDArray[np.intp], readings: np.ndarray) -> None:
        if self._source.values is None:
            self._tell_values(readings)
        if self.values == "line-integral":
            contents.check_line_integrals(self._unmasked(views, readings))
            return
        if self._flat is None and self._dark is None and contents.is_misread_as_signed(readings):
            self._unsigned, readings = True, contents.as_unsigned(readings)
            self.notes.append("The images are marked as signed, but hold unsigned counts, and are read as such.")
        contents.check_not_wrapped(readings)
        self._order_references(views, readings)
        if self._sign > 0:
            self._ceiling = ceiling_of(readings, self._source.saturation)
        if self._flat is not None and is_overexposed(self._flat.of(views[0]) == self._ceiling):
            self._flat = None
            self.notes.append("The flat is saturated, so it shows nothing of the beam, and is not used.")
        if any(overexposed := [is_overexposed(image >= self._ceiling) for image in readings]):
            self.barely_clipped = is_barely_clipped(readings[overexposed], self._ceiling)
        signals = self._unmasked(views, np.stack([self._signal(*each) for each in zip(views, readings, strict=True)]))
        if self._flat is None:
            self._find_air(views, signals)
        beams = np.stack([np.where(share > 0, air, np.nan) for air, share in map(self._beam, views)])
        signals, beams = (each.mT if self._sideways else each for each in (signals, beams))
        contents.check_intensities(signals / beams, self.air_is_known, self.values, self._dark is not None)
        if self._flat is not None:
            check_flat_is_empty(signals, beams)
        if readings.dtype.kind == "i" and self._dark is None and self._source.values is None:
            contents.check_zero(readings)

    def _unmasked(self, views: NDArray[np.intp], images: np.ndarray) -> np.ndarray:
        if self._mask is None:
            return images
        return np.where(np.stack([self._weights(self._mask.of(view)) > 0 for view in views]), images, np.nan)

    def _tell_values(self, readings: np.ndarray) -> None:
        counted = self._flat is not None or self._dark is not None or self._source.air is not None
        if (values := "intensity" if counted else contents.guess_values(readings)) is None:
            raise InputError(
                "Cannot tell what its float images hold. Say which with `values` intensity, `values` transmission or "
                "`values` line-integral."
            )
        self.values = values
        if readings.dtype.kind == "f":
            self.notes.append(f"Taking the float images as {values} values.")

    def _order_references(self, views: NDArray[np.intp], readings: np.ndarray) -> None:
        if self._flat is None or self._dark is None:
            return
        flat, dark = self._flat.of(views[0]), self._dark.of(views[0])
        if (dark > flat).mean() < 0.6:
            return
        if are_exchanged(readings, flat, dark):
            self._flat, self._dark = self._dark, self._flat
            self.notes.append("The dark is brighter than the flat and reads as air does, so the two were exchanged.")
        else:
            self._sign = -1
            self.notes.append("The images, the flat and the dark are inverted, and were inverted back.")

    def _find_air(self, views: NDArray[np.intp], signals: np.ndarray) -> None:
        found, stated = extremes(small_copy(signals), 1)[1], self._source.air
        dark = 0 if self._dark is None else float(np.median(self._dark.of(views[0])))
        if self.values == "transmission" and found < _BRIGHTEST_TRANSMISSION:
            return
        if self.values == "transmission":
            self.notes.append(f"The images reach {found:.5g}, so they hold intensities, not transmission.")
        # Images that were converted since, as to 8 bits, no longer have the level that their scanner wrote down.
        if stated and stated > dark and found < 1.1 * stated and found > min(stated / 100, 255):
            self.air = stated - dark
            self.notes.append(f"No flat field: air is stated to read {stated:.5g}.")
        else:
            self.air, self.air_is_known = found if found > 0 else 1.0, False


def _sample(views: NDArray[np.intp]) -> NDArray[np.intp]:
    return views[evenly_spread(len(views), min(_MOST_SAMPLES, len(views)))]


def _panels(geometry: Geometry, views: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """The views of each fixed panel, which has flaws of its own; all as one where there are too few to tell them."""
    numbers = geometry[views].panels()
    counts = np.bincount(numbers)
    if counts.min() < FEWEST_VIEWS or len(counts) > _MOST_PANELS or not geometry.has_fixed_panels():
        return [views]
    return [views[numbers == number] for number in range(len(counts))]
