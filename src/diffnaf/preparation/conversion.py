"""One image at a time, from readings to line integrals."""

import numpy as np
from numpy.typing import NDArray

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Images, evenly_spread
from diffnaf.preparation.air import air_level, guess_values
from diffnaf.preparation.bad_pixels import faulty_pixels, lit_pixels, saturation_level
from diffnaf.preparation.radiographs import Radiographs, Reference

_MOST_SAMPLES = 9
_LEAST_UNMASKED = 0.05


class Conversion:
    """It learns of the detector from a few of the `views`, and says what it found in `notes`."""

    def __init__(self, source: Radiographs, geometry: Geometry, views: NDArray[np.intp]) -> None:
        self._source, self.notes = source, list[str]()
        self._flat, self._dark, self._mask = (
            None if stack is None else Reference(name, stack, geometry)
            for name, stack in (("flat", source.flats), ("dark", source.darks), ("mask", source.masks))
        )
        self.values, self._air, self._saturation = source.values or "line-integral", 1.0, np.inf
        self._faulty: NDArray[np.bool_] | None = None
        self._lit: tuple[object, object, Images, Images] | None = None
        if source.prepared:
            return
        sampled = views[evenly_spread(len(views), min(_MOST_SAMPLES, len(views)))]
        readings = np.stack(list(source.images[sampled]))
        if source.values is None:
            self._tell_values(readings)
        if self.values != "line-integral":
            self._saturation = saturation_level(readings, source.saturation)
        if self.values == "intensity" and self._flat is None:
            self._find_air(sampled, readings)
        converted = [self(view, image) for view, image in zip(sampled, readings, strict=True)]
        self._faulty = faulty_pixels(readings, np.stack([np.where(w > 0, p, np.nan) for p, w in converted]))

    def __call__(self, view: int, image: np.ndarray) -> tuple[Images, Images]:
        """The line integrals, and each pixel's share of the full beam, which is 0 where it cannot be used."""
        values, share = image.astype(np.float32), np.ones((), np.float32)
        if self.values != "line-integral":
            air, share = (np.float32(self._air), share) if self._flat is None else self._beam(view)
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.log(air / self._signal(view, image))
        if self._mask is not None:
            share = share * self._weights(self._mask.of(view))
        return values, share * (np.isfinite(values) if self._faulty is None else np.isfinite(values) & ~self._faulty)

    def _signal(self, view: int, image: np.ndarray) -> Images:
        signal = image.astype(np.float32)
        if self._dark is not None:
            signal -= self._dark.of(view)
        if self._source.gain is not None:
            signal /= self._source.gain[view]
        signal[(signal <= 0) | (image >= self._saturation)] = np.nan
        return signal

    def _beam(self, view: int) -> tuple[Images, Images]:
        """What air would read, and that as a share of the brightest."""
        assert self._flat is not None
        flat, dark = self._flat.of(view), None if self._dark is None else self._dark.of(view)
        if self._lit is None or self._lit[0] is not flat or self._lit[1] is not dark:
            air = flat if dark is None else flat - dark
            lit = np.where(lit_pixels(air), air, 0)
            self._lit = flat, dark, air, np.minimum(lit / np.float32(np.percentile(lit, 95) or 1), 1)
        return self._lit[2:]

    def _weights(self, mask: Images) -> Images:
        if not (mask >= 0).all() or (mask > 0).mean() < _LEAST_UNMASKED:
            raise InputError("A mask leaves out nearly everything. Give 0 for pixels to leave out, and 1 for the rest.")
        return mask if self._source.prepared else mask / mask.max()

    def _tell_values(self, readings: np.ndarray) -> None:
        counted = self._flat is not None or self._dark is not None
        if (values := "intensity" if counted else guess_values(readings)) is None:
            raise InputError(
                "Cannot tell what its float images hold. Say which with `values` intensity, `values` transmission or "
                "`values` line-integral."
            )
        self.values = values
        if readings.dtype.kind == "f":
            self.notes.append(f"Taking the float images as {values} values.")

    def _find_air(self, views: NDArray[np.intp], readings: np.ndarray) -> None:
        signals = np.stack([self._signal(view, image) for view, image in zip(views, readings, strict=True)])
        if self._mask is not None:
            signals[np.stack([self._mask.of(view) == 0 for view in views])] = np.nan
        found, declared = air_level(signals), self._source.air
        # Images that were converted since, as to 8 bits, no longer have the level that their scanner wrote down.
        if declared and declared / 100 < found < 1.1 * declared:
            self._air = declared - (0 if self._dark is None else float(np.median(self._dark.of(views[0]))))
            self.notes.append(f"No flat field: air is stated to read {declared:.5g}.")
        else:
            self._air = found
            self.notes.append(f"No flat field: air was estimated to read {found:.5g}.")
