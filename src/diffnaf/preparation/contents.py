"""What the images hold. Air is level and lies along an edge: it is brightest in intensities, and lowest otherwise."""

import numpy as np
from scipy.ndimage import binary_propagation, uniform_filter1d

from diffnaf.core.arrays import deviation
from diffnaf.core.errors import InputError
from diffnaf.preparation.radiographs import Values
from diffnaf.preparation.thumbnails import Mask, areas, extremes, grain, small_copy, some_rows, widened

_DIM, _BRIGHT = 0.15, 0.75  # of the way from the lowest values to the highest
_LARGEST_LINE_INTEGRAL = 30  # no detector tells this from darkness
_LEAK = 0.25  # the most of the beam that is found outside it
_ADD_ZERO = "Give a dark, which is an image without the beam, or add the offset that was taken from them."
_INVERTED = (
    "The images look inverted: what lies round the object is their darkest part. If white is dense, subtract each from "
    "its white level, or give a flat and a dark. If they are logarithms, say `values` line-integral. If the object has "
    "holes and no air is in sight round it, give a flat, or state what the empty beam reads, as air = ... in a "
    "scan.toml."
)


class Tones:
    """Where the dim and the bright parts of a few views lie, and how they behave."""

    def __init__(self, images: np.ndarray) -> None:
        self._blocks = blocks = small_copy(images)
        self.low, self.high = extremes(blocks, 0.1)
        self._level = level = (blocks - self.low) / (self.high - self.low or 1)
        edges = [level[:, :, 0], level[:, :, -1]] * (level.shape[2] > 2) + [level[:, 0], level[:, -1]] * (
            level.shape[1] > 2
        )
        self.dim_edge = self.high > self.low and any((edge < _DIM).mean() > 0.5 for edge in edges)
        self.bright_edge = any((edge > _BRIGHT).mean() > 0.5 for edge in edges)

    def plateau(self) -> bool:
        return bool((self._level > 0.95).mean() >= 0.2)

    def noise_falls(self, by: float) -> bool:
        """Whether the dim parts are so much noisier than the bright ones, which in intensities they are not."""
        bright = self._noise(self._level > 0.6, clipped=True) or self._noise(self._level > _DIM, clipped=True)
        return 0 < by * bright < self._noise(self._level < _DIM)

    def _noise(self, where: Mask, clipped: bool = False) -> float:
        """In the direction where the object adds least to it. Blocks that may be `clipped` count only if they vary."""
        rough = (np.diff(np.where(where, self._blocks, np.nan), 4, axis) for axis in (1, 2))
        usable = (each[np.abs(each) > (0 if clipped else -1)] for each in rough)
        return min((deviation(each) for each in usable if each.size > 30), default=0) / 70**0.5

    def _dim_is_level(self) -> bool:
        low, high = extremes(self._blocks[self._level < _DIM], 25)
        return high - low < 3 * self._noise(self._level < _DIM) + 0.02 * (self.high - self.low)

    def is_framed(self) -> bool:
        """Whether the dim edge lies outside the beam: it is dark, and borders on what is bright in every view."""
        dim = (~(self._level >= _DIM)).all(0)
        border = np.pad(np.zeros(np.maximum(np.array(dim.shape) - 2, 0), bool), 1, constant_values=True)
        frame = binary_propagation(dim & border[: len(dim), : dim.shape[1]], mask=dim)
        rim = widened(frame, 2, 2) & ~widened(frame)
        return bool(self.low < _LEAK * self.high and rim.any() and (self._level > 0.4).all(0)[rim].mean() > 0.25)

    def is_inverted(self) -> bool:
        """For images whose rows run along the source's travel."""
        if not self.dim_edge:
            return False
        if not self.bright_edge:
            return self.noise_falls(1.15) or not self.is_framed()
        # A rough object is noisy too, but not level. One that covers both sides leaves no air between them.
        flanked = self.low > _LEAK * self.high and (self._level[..., [0, -1]] < _DIM).mean() > 0.9
        return (self.noise_falls(2) or flanked) and self._dim_is_level()

    def is_negative(self) -> bool:
        """Whether an area lies further below 0 than noise and a slightly high dark explain."""
        below = self._blocks < -0.02 * abs(self.high)
        below &= self._blocks < -4 * grain(self._blocks, below)
        return bool((areas(below).mean((1, 2)) > 0.002).mean() > 0.5)


def guess_values(images: np.ndarray) -> Values | None:
    """What the images hold, if that is plain."""
    if images.dtype.kind in "ui":
        return "intensity"
    tones = Tones(images)
    if tones.low == tones.high:
        return "line-integral" if tones.low == 0 else None
    if tones.high > _LARGEST_LINE_INTEGRAL:
        return "intensity"
    if not tones.dim_edge:
        return "intensity" if tones.bright_edge and tones.low > -0.05 * tones.high else None
    # A broad plateau at the top could be air inside a collimator's shadow, and noisy air could be inverted.
    if tones.bright_edge or tones.plateau() or (tones.high < 1.05 and tones.noise_falls(1.15)):
        return None
    return "line-integral"


def check_line_integrals(images: np.ndarray) -> None:
    tones = Tones(images)
    if tones.high > _LARGEST_LINE_INTEGRAL and not (tones.is_inverted() and not tones.noise_falls(1.15)):
        raise InputError(
            f"The images are said to hold line integrals, but they reach {tones.high:.5g} and look like counts. Say "
            "`values` intensity."
        )
    if tones.bright_edge and not tones.dim_edge and tones.low > -0.05 and abs(tones.high - 1) < 0.15:
        raise InputError(
            "The images are said to hold line integrals, but the air round the object is their brightest part and "
            "reads about 1, as in intensities that were divided by a flat. Say `values` transmission."
        )


def check_intensities(through: np.ndarray, air_is_known: bool, values: Values, has_dark: bool) -> None:
    """Of readings less the dark, over the flat or the air."""
    tones = Tones(through)
    # A plate with holes looks inverted too, but is nowhere brighter than the beam. Nor are line integrals below 1.
    vouched = air_is_known and tones.high < 1.1 and (tones.low > 0.02 or values != "transmission")
    if not vouched and tones.is_inverted():
        raise InputError(_INVERTED)
    if tones.is_negative() and has_dark:
        raise InputError(
            "Parts of the views are darker than the dark, so their signal is negative. If the dark was already "
            "subtracted, leave it out. Otherwise give one of the same exposure."
        )
    if tones.is_negative():
        raise InputError(f"The images are signed: part of each is negative, which no intensity can be. {_ADD_ZERO}")


def check_zero(images: np.ndarray) -> None:
    """Signed integers above 0 may be counted from far below it. Then half the signal has not half the variance."""
    rows = some_rows(images)
    rough, levels = np.diff(rows, 4), uniform_filter1d(rows, 5)[..., 2:-2] / (extremes(rows, 2)[1] or 1)
    # Where the shadow is steep, its own bends would pass for noise.
    dim = (levels > 0) & (levels < 0.5) & (np.abs(rows[..., 4:] - rows[..., :-4]) < 0.1 * extremes(rows, 2)[1])
    half, full = rough[dim], rough[levels > 0.9]
    if half.size > 100 and deviation(full) > 10:
        expected, found = np.median(levels[dim]), (deviation(half) / deviation(full)) ** 2
        if 0.85 * (1 + expected) / 2 < found < 0.9:
            raise InputError(
                f"The images are signed, and their noise shows that darkness reads far below 0. {_ADD_ZERO} If "
                "darkness does read 0, say `values` intensity."
            )


def is_misread_as_signed(images: np.ndarray) -> bool:
    """Whether these are unsigned integers: they then leap from the highest values to the lowest, and back."""
    if images.dtype.kind != "i" or images.min() >= 0:
        return False
    signed, unsigned = (np.abs(np.diff(some_rows(each))).sum() for each in (images, as_unsigned(images)))
    return bool(unsigned < 0.7 * signed)


def as_unsigned(images: np.ndarray) -> np.ndarray:
    return images.astype(f"u{images.itemsize}") if images.dtype.kind == "i" else images


def check_not_wrapped(images: np.ndarray) -> None:
    """Counts that overflowed leap from nearly full to nearly 0, and go on with the noise that they had."""
    if images.dtype.kind != "u" or (full := 2 ** int(images.max()).bit_length()) < 256 or images.max() < 0.98 * full:
        return
    steps = np.diff(rows := some_rows(images))
    leaps = np.abs(steps) > 0.75 * full
    if leaps.mean() < 1e-3 or (leaps.any(0).sum() < 2 * leaps.sum() / len(images)):  # dead pixels stay in place
        return
    bends = np.diff((steps + full / 2) % full - full / 2)
    low, high = (np.abs(bends[chosen[..., 1:-1]]) for chosen in ((rows > 0) & (rows < 0.1 * full), rows > 0.9 * full))
    if (low.size and np.median(low) > 0.6 * np.median(high)) or Tones(images).noise_falls(1):
        raise InputError(
            f"The counts overflowed: above {full - 1} they wrap round to 0. Export the images with more bits, or "
            "expose them less."
        )
