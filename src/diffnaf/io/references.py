"""Find the flats, darks and masks beside a scan's views, and see that their values are on the views' scale."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.arrays import block_means
from diffnaf.core.errors import InputError
from diffnaf.io.files import files_in, reading
from diffnaf.io.image_formats import IMAGE_FILES
from diffnaf.io.images import ImageFiles
from diffnaf.preparation.radiographs import Radiographs

VIEW_FOLDERS = ("views", "projections")
_WORD = re.compile(r"(?<![a-zA-Z])[iI]0(?!\d)|kV|[um]A|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
PLAIN_NAME = re.compile(r"(flat|dark|mask)s?([-_ ]?field)?[-_ \d]*", re.IGNORECASE)
_QUALIFIERS = (
    *("field", "current", "beam", "image", "img", "frame", "ref", "reference", "calib", "calibration", "correction"),
    *("avg", "ave", "average", "averaged", "mean", "med", "median", "master", "hst", "raw", "stack", "map"),
    *("before", "after", "pre", "post", "start", "begin", "end", "first", "last", "kv", "ua", "ma", "ms", "x"),
)
_NAMES = {"flat": "flat|ff|white|bright|light|open|ob|air|i0|io", "dark": "dark|df|dc|di|black|bias"}
_ANY_QUALIFIERS = f"(?:(?:{'|'.join(_QUALIFIERS)})s?)*"
_USUAL = {kind: re.compile(f"{_ANY_QUALIFIERS}(?:{names})s?{_ANY_QUALIFIERS}") for kind, names in _NAMES.items()}
# These may name a flat, a dark or neither, so the image has to tell.
_NEUTRAL = "ref|reference|background|bg|bkg|gain|offset|empty|blank"
_LOOSE = {kind: re.compile(f"(?:{names}|{_NEUTRAL})s?{_ANY_QUALIFIERS}") for kind, names in _NAMES.items()}
_NEVER = {"corr", "corrected", "subtracted", "norm", "normalised", "normalized", "std", "var", "old", "bad", "preview"}
_BLOCKS_ACROSS = 32
_NORMALISED = 20  # floats up to this are transmission or line integrals, and no counts
_DIMMEST_FLAT = 1e-3  # of the views: an image below that saw no beam
_MOST_LOOSE_NAMES = 200


def words_in(name: str) -> set[str]:
    return set(_words(name))


def named_as(name: str, but_for: Collection[str] = ()) -> str | None:
    """The kind, flat, dark or mask, if that is all that a name says but for numbers and the scan's own words."""
    if match := PLAIN_NAME.fullmatch(name):
        return match[1].lower()
    letters = "".join(word for word in _words(name) if word not in but_for)
    return next((kind for kind, usual in _USUAL.items() if usual.fullmatch(letters)), None)


def subfolders(folder: Path, names: Collection[str] | None = None) -> list[Path]:
    """The visible ones, or those with these names in any letter case."""
    with reading(folder, "Give a folder that exists and can be read."):
        found = [path for path in sorted(folder.iterdir()) if path.name[0] != "." and path.is_dir()]
    found = [path for path in found if os.access(path, os.R_OK | os.X_OK)]  # such as lost+found
    return [path for path in found if names is None or path.name.lower() in names]


def with_references(views: ImageFiles, folder: Path, is_raw: bool = True, **stated: Any) -> Radiographs:
    """The views, with what is `stated` of them and the other flats, darks and masks that lie in a folder.

    Views that a scanner has corrected are not raw, and take only images that are plainly named flat, dark or mask.
    """
    is_raw = is_raw and not views.are_prepared() and stated.get("values") in (None, "intensity")
    as_stored = views.black is not None and (stated.get("values") == "line-integral" or _stores_counts(views))
    views = views.as_stored() if as_stored else views
    taken = {*views.paths, *(path for stack in stated.values() for path in getattr(stack, "paths", ()))}
    homes = list(dict.fromkeys([folder, *subfolders(folder, VIEW_FOLDERS), *[views.paths[0].parent] * is_raw]))
    beside = [path for home in homes for path in files_in(home, IMAGE_FILES) if path not in taken]
    for kind in "flat", "dark", "mask":
        stack = stated.get(f"{kind}s")
        if stack is None:
            found = [path for path in beside if PLAIN_NAME.fullmatch(path.stem) and named_as(path.stem) == kind]
            if not found and is_raw and kind != "mask":
                found = _by_other_names(kind, views, homes, beside, taken, as_stored)
            stack = ImageFiles(found) if found else None
        if isinstance(stack, ImageFiles):
            stack = stack.as_stored() if as_stored or kind == "mask" else stack
            if kind != "mask" and stack.dtype != views.dtype:
                _check_scale(kind, stack, views)
            stated[f"{kind}s"] = stack.only(views.places) if len(stack) == views.places[-1] + 1 else stack
    if (gain := stated.get("gain")) is not None and len(gain) == views.places[-1] + 1:
        stated["gain"] = gain[views.places]
    return Radiographs(views, prepared=views.are_prepared(), **stated)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _stores_counts(views: ImageFiles) -> bool:
    """For files that show their largest value as black. Some invert their counts, and some only their display."""
    image = views.as_stored().first()
    if np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])) >= image.mean():
        return True
    if image.max() < (views.black or 0) / 4:
        raise InputError(
            f"{views.paths[0]} is inverted (MinIsWhite), but uses few of its bits, so the value for no light is "
            "unknown. Save the counts themselves."
        )
    return False


def _by_other_names(
    kind: str, views: ImageFiles, homes: list[Path], beside: list[Path], taken: set[Path], as_stored: bool
) -> list[Path]:
    """Those with a usual name or in a folder of one, or else those that both sound and look the part."""
    own = words_in(views.paths[0].stem)
    found = [path for path in beside if kind in (named_as(path.stem), named_as(path.stem, own))]
    for place in (place for home in homes for place in subfolders(home) if named_as(place.name) == kind):
        inside = [path for path in files_in(place, IMAGE_FILES) if path not in taken]
        found += [path for path in inside if named_as(path.stem) in (None, kind)]
    found = found or list(_lookalikes(kind, views, beside, own, as_stored))
    files = {path: ImageFiles([path]) for path in found}
    # A picture of another size is a photograph or a preview.
    types = {p: f.dtype for p, f in files.items() if f.shape[1:] == views.shape[1:] or f.dtype.itemsize > 1}
    if not types:
        return []
    # A mean often lies beside its frames, in another number type.
    chosen = views.dtype if views.dtype in types.values() else max(types.values(), key=lambda dtype: dtype.itemsize)
    found = [path for path in types if types[path] == chosen]
    level, top = _levels(ImageFiles(found))[1], _levels(views)[1]
    is_corrected = views.dtype.kind == "f" and top < _NORMALISED < level
    is_unlit = kind == "flat" and chosen == views.dtype and views.black is None and level < _DIMMEST_FLAT * top
    return [] if is_corrected or is_unlit else found


def _lookalikes(kind: str, views: ImageFiles, paths: list[Path], own: set[str], as_stored: bool) -> Iterator[Path]:
    named = [
        p for p in paths if any(map(_LOOSE[kind].fullmatch, words_in(p.stem) - own)) and not words_in(p.stem) & _NEVER
    ]
    if not 0 < len(named) <= _MOST_LOOSE_NAMES:
        return
    low, high = _levels(views)
    for path in named:
        if (images := ImageFiles([path])).shape[1:] == views.shape[1:] and images.dtype == views.dtype and high > 0:
            dimmest, brightest = _levels(images.as_stored() if as_stored else images)
            is_dark = brightest <= min(1.1 * low, high / 4)
            # A flat is far more even than a view, with its shadow.
            is_flat = brightest > high / 4 and dimmest / brightest > (max(low, 0) / high) ** 0.5
            if is_dark if kind == "dark" else is_flat:
                yield path


def _levels(images: ImageFiles) -> tuple[float, float]:
    """Of the first image's dim and bright parts."""
    image = np.nan_to_num(images.first().astype(np.float32), posinf=0, neginf=0)
    rows, columns = (max(side // _BLOCKS_ACROSS, 1) for side in image.shape)
    low, high = np.percentile(block_means(image, (rows, columns)), [2, 98])
    return float(low), float(high)


def _check_scale(kind: str, stack: ImageFiles, views: ImageFiles) -> None:
    """For another number type than the views'. A mean in floats keeps its scale, but other conversions lose it."""
    level, top = _levels(stack)[1], _levels(views)[1]
    both_whole = {stack.dtype.kind, views.dtype.kind} <= set("ui")
    if both_whole and (stack.dtype.itemsize == 1) != (views.dtype.itemsize == 1):
        fits = level == 0
    elif kind == "dark":
        fits = level < top and not (stack.dtype.kind == "f" and 0 < level < 1 and top > _NORMALISED)
    else:
        fullest = np.iinfo(views.dtype).max if views.dtype.kind in "ui" else np.inf if top > _NORMALISED else 100
        fits = top / 16 < level <= fullest
    if not fits:
        raise InputError(
            f"The {kind} {stack.paths[0]} is {stack.dtype} and reads up to {level:.4g}, but the views are "
            f"{views.dtype} and read up to {top:.4g}. Save the {kind} on the scale of the views, or remove it."
        )
