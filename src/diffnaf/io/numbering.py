"""What the numbers in the files' names say: the images' order, and which of the scan's views each one is."""

import filecmp
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from natsort import natsorted, ns
from numpy.typing import NDArray

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.io.files import reading
from diffnaf.io.images import ImageFiles
from diffnaf.io.text import MOST_VIEWS
from diffnaf.io.view_steps import steps_between

Places = NDArray[np.intp]
_NUMBER = re.compile(r"([-+]*)(\d+(?:[.,p]\d+)*)", re.ASCII)
_MARK = re.compile("[.,p]")
_MOST_GAPS_TESTED = 5


@dataclass(frozen=True)
class Expected:
    """What a scan's settings say of its views: how many there may be, and the angles of so many, in degrees.

    `from_one` says that the scanner numbers its files from 1, so that those missing at the start are known too.
    """

    counts: Collection[int] = ()
    degrees: Callable[[int], Floats] | None = None
    from_one: bool = False

    def step(self) -> float | None:
        """If it is the same for any number of views."""
        if self.degrees is None or self.counts or self.degrees(2)[1] != self.degrees(3)[1]:
            return None
        return float(np.ptp(self.degrees(2))) or None

    def places(self, paths: Sequence[Path]) -> Places | None:
        """Those of one series of files, if they fit a stated count."""
        places, fields = counted(paths), _fields(paths)
        late = int(fields[-1][0]) - 1 if self.from_one and fields and 1 < fields[-1][0] < len(paths) else 0
        options = places + late, places, np.arange(len(paths))
        return next((one for one in options if one[-1] + 1 in self.counts and one[-1] < 2 * len(paths)), None)


def pattern_of(path: Path) -> str:
    """The same for names that differ only in their numbers."""
    return _NUMBER.sub("#", _stem(path))


def in_order(paths: Sequence[Path]) -> list[Path]:
    """With 2 before 10, -10 before -2, and 7.25 before 7.5."""
    paths = natsorted(paths, key=lambda path: path.name, alg=ns.IGNORECASE)
    if not (fields := _fields(paths)):
        return list(paths)
    # A series that only counts down from 0 was taken in that order.
    keys = fields[0] if max(fields[0]) > 0 else [-number for number in fields[0]]
    return [path for _, path in sorted(zip(keys, paths, strict=True), key=lambda pair: pair[0])]


def without_copies(paths: Sequence[Path]) -> list[Path]:
    """One file for each number."""
    firsts: dict[tuple[Decimal, ...], Path] = {}
    for path, numbers in zip(paths, zip(*_fields(paths), strict=True), strict=False):
        if (first := firsts.setdefault(numbers, path)) != path:
            with reading(path):
                if not filecmp.cmp(first, path, shallow=False):
                    raise InputError(f"{path} repeats the number of {first.name}, but is another image. Remove one.")
    return list(firsts.values() or paths)


def counted(paths: Sequence[Path]) -> Places:
    """The place of each file, if their numbers go up in equal steps but for gaps. The first file has place 0."""
    plain = np.arange(len(paths))
    candidates = [steps for field in _fields(paths) if (steps := _steps(field)) is not None]
    return np.r_[0, np.cumsum(min(candidates, key=sum))] if candidates else plain


def placed(images: ImageFiles, series: Sequence[Sequence[Path]], expected: Expected) -> ImageFiles:
    """The images of these series of files, each at the place that its name gives it."""
    parts = list(map(counted, series))
    starts = np.cumsum([0, *(part[-1] + 1 for part in parts)])
    places, span = np.concatenate([part + start for part, start in zip(parts, starts, strict=False)]), int(starts[-1])
    if len(images) > len(places):
        if span > len(places) and len(images) not in expected.counts:
            raise InputError(f"A stack of views is missing {gaps(images.paths, places)}. Restore it.")
        return images
    if len(series) == 1 and (named := _by_angle(series[0], span, expected)) is not None:
        return images.at(named)
    if expected.counts:
        fitting = expected.places(series[0]) if len(series) == 1 else places if span in expected.counts else None
        return images if fitting is None else images.at(fitting)
    _refuse_repeated_frames(images)
    if span > min(2 * len(images), MOST_VIEWS):
        raise InputError(
            f"Most of the files' numbers are missing, {gaps(images.paths, places)}. Restore those files, or list the "
            "angle of each image that is there."
        )
    return images if span == len(images) or _only_numbers_skip(images, places, expected) else images.at(places)


def gaps(paths: Sequence[Path], places: Places) -> str:
    names = [paths[before].name for before in np.flatnonzero(np.diff(places) > 1).tolist()]
    return f"after {', '.join(names[:3])}{' and others' * (len(names) > 3)}"


def _stem(path: Path) -> str:
    return (path.name if path.suffix[1:].isdecimal() else path.stem).lower()


def _fields(paths: Sequence[Path]) -> list[list[Decimal]]:
    """For each number in the names that is not always the same, its value in each. Unlike names have none."""
    if len({pattern_of(path) for path in paths}) != 1:
        return []
    fields = []
    for field in zip(*(_NUMBER.findall(_stem(path)) for path in paths), strict=True):
        if len(set(field)) == 1:
            continue
        signs, digits = zip(*field, strict=True)
        # In scan1.9 and scan1.10, the point is no decimal mark.
        ends = [mark.end() for mark in _MARK.finditer(digits[0])]
        same = max((end for end in ends if len({number[:end] for number in digits}) == 1), default=0)
        if any(len(_MARK.findall(number[same:])) > 1 for number in digits):
            return []
        hyphens = min(sign.count("-") for sign in signs)  # those that all have only separate
        fields.append(
            [Decimal("-" * (sign.count("-") > hyphens) + _MARK.sub(".", number[same:])) for sign, number in field]
        )
    return fields


def _last_digit(numbers: Sequence[Decimal]) -> Decimal:
    return Decimal(1).scaleb(min(int(number.as_tuple().exponent) for number in numbers))


def _steps(numbers: Sequence[Decimal]) -> Places | None:
    """From each number to the next, in whole strides. Names may round their numbers."""
    digit = _last_digit(numbers)
    apart = np.array([float((after - before) / digit) for before, after in pairwise(numbers)])
    apart *= np.sign(apart[0])
    if apart.min() <= 0:
        return None
    stride = 1 if apart.min() == 1 else apart[apart <= apart.min() + 1].mean()
    # Clock times go up in larger strides too, but they start far from 0, and they jump at the full minute.
    if stride > 1 and float(abs(numbers[0]) / digit) > max(apart.sum(), 360 / float(digit)):
        return None
    steps = np.round(apart / stride)
    whole = (np.abs(apart - steps * stride) < 1 + 0.05 * (steps - 1)).all()
    return steps.clip(max=MOST_VIEWS).astype(np.intp) if whole else None


def _by_angle(paths: Sequence[Path], span: int, expected: Expected) -> Places | None:
    """The places, if the names hold the stated angles themselves, rounded or cut short."""
    if expected.degrees is None:
        return None
    signs = (1, -1) if all(re.search(r"-\d", path.stem) for path in paths) else (1,)
    for field, sign in product(_fields(paths), signs):
        digit, step = float(_last_digit(field)), expected.step()
        numbers = sign * np.round(np.array(field, float) / digit)
        apart, is_coarse = np.diff(np.sort(numbers)), step is not None and step > 1.05 * digit
        counts = {len(paths), span, round(np.ptp(numbers) * digit / step) + 1 if step else 0}
        for count in sorted(count for count in expected.counts or counts if len(paths) <= count <= MOST_VIEWS):
            # A counter can be told from angles in steps of about 1 only by the gaps that rounding leaves all along.
            is_rounded = (apart > 1).sum() > 2 and (count == len(paths) or is_coarse)
            if digit == 1 and apart.min() == 1 and (numbers * sign).min() >= 0 and not is_rounded:
                continue
            angles = expected.degrees(count) / digit
            for spelled in np.round(angles), np.trunc(angles * (1 + 1e-9)), np.trunc(angles + np.sign(angles) / 2):
                known = {angle: place for place, angle in enumerate(spelled)}
                places = np.array([known.get(number, -1) for number in numbers])
                # Where the settings give no count, it is taken from the last place.
                if len({*places} - {-1}) == len(paths) and (expected.counts or places.max() == count - 1):
                    return places
    return None


def _refuse_repeated_frames(images: ImageFiles) -> None:
    """Names such as view_07_1 and view_07_2 may be two views, or two exposures of one."""
    if len(fields := _fields(images.paths)) > 1:
        starts = [at for at in range(1, len(images)) if fields[0][at] != fields[0][at - 1]]
        for start, end in [(start, end) for start, end in pairwise(starts) if end - start > 1][:1]:
            if steps_between(images, (start - 1, start, end - 1, end)) == 0:
                raise InputError(
                    f"{images.paths[start].name} and {images.paths[end - 1].name} repeat one view. Keep one image for "
                    "each angle, as their mean or by a narrower pattern, or list the angle of each image."
                )


def _only_numbers_skip(images: ImageFiles, places: Places, expected: Expected) -> bool:
    """As where a bad image was deleted and taken again: the images fill a turn, and move by one step across a gap."""
    count, steps = len(images), np.diff(places)
    lone = [at for at in range(1, len(steps) - 1) if steps[at] > 1 and steps[at - 1] == steps[at + 1] == 1]
    found = [steps_between(images, range(at - 1, at + 3)) for at in lone[:_MOST_GAPS_TESTED]]
    is_smooth, fills = 2 * found.count(1) > len(found), False
    if step := expected.step():
        fills = 2 not in found and bool(np.isclose(step * np.array([count - 1, count]), 360, 1e-3).any())
        if np.isclose(step * places[-1], 360, 1e-3) and count > 3 and steps_between(images, (-2, -1, 0, 1)) == 0:
            return False
    if is_smooth != fills:
        raise InputError(
            f"Numbers are missing {gaps(images.paths, places)}, but the views may not be. Restore the files, or "
            "number them without gaps."
        )
    return fills
