"""Find a scan's views among the other files in its folder."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import groupby
from math import prod
from operator import le
from pathlib import Path

import tifffile

from diffnaf.core.errors import InputError
from diffnaf.io.files import files_in, naming, reading
from diffnaf.io.hdf5_links import check_links
from diffnaf.io.image_formats import HDF5, IMAGE_FILES, JPEG, Raw
from diffnaf.io.images import ImageFiles
from diffnaf.io.numbering import Expected, counted, gaps, in_order, pattern_of, placed, without_copies
from diffnaf.io.references import PLAIN_NAME, VIEW_FOLDERS, named_as, subfolders, words_in

Series = list[Path]
_OTHER_VIEW_FOLDERS = ("proj", "projs", "projection", "images", "radiographs", "radios", "raw", "data", "tomo")
_DERIVED = {"preview", "prev", "thumb", "thumbnail", "rec", "recon", "reconstruction", "slice", "volume", "copy"}
_WITHIN_HDF5 = re.compile(rf"(.*(?:{'|'.join(map(re.escape, HDF5))})):(.+)", re.IGNORECASE)
_MOST_STRAYS = 2  # files of one pattern
_FEWEST_VIEWS = 6  # of a series that could be a scan


def numbered_images(folder: Path, expected: Expected, prefix: str = "", others: Collection[Path] = ()) -> ImageFiles:
    """The series of numbered images, here or in a subfolder, that fits what is expected. `others` are no views.

    Files that begin with `prefix` are preferred.
    """

    def numbered(places: list[Path], is_reference: Callable[[str], object]) -> list[Series]:
        files = ([path for path in files_in(place, IMAGE_FILES) if path not in others] for place in places)
        return [
            s for each in files if (s := [p for p in each if re.search(r"\d", p.stem) and not is_reference(p.stem)])
        ]

    def fits(paths: Series) -> bool:
        return not expected.counts or expected.places(paths) is not None

    usual = [folder, *subfolders(folder, VIEW_FOLDERS)]
    everything = numbered(usual, named_as)
    if max(map(len, everything), default=0) <= _MOST_STRAYS:
        everything += numbered(subfolders(folder, _OTHER_VIEW_FOLDERS), named_as)
    everything = everything or numbered(usual, PLAIN_NAME.fullmatch)  # the subject itself may be called white
    wanted = re.compile(re.escape(prefix) + r"[-_ ]?\d+", re.IGNORECASE)
    named = [[path for path in each if prefix and wanted.fullmatch(path.stem)] for each in everything]
    alike = [series for each in (named if any(named) else everything) for series in _by_pattern(each)]
    alike = _keeping(alike, _is_named_as_extra)  # or thumbnails would stand in for views that lack one
    fitting = _without_extras([paths for paths in alike if fits(paths)], ImageFiles)
    if not fitting:  # names that follow no one pattern are the last resort
        kept = _without_extras(alike, ImageFiles)
        mixed = [
            in_order([path for paths in kept for path in paths if path.parent == each[0].parent]) for each in everything
        ]
        fitting = [paths for paths in map(without_copies, mixed) if paths and fits(paths)]
    if len(fitting) > 1:
        firsts = ", ".join(sorted({str(paths[0].relative_to(folder)) for paths in fitting}))
        raise InputError(
            f"Several series of images could be the views: {firsts}. Keep one of them in {folder}, or give its "
            "pattern as images in a scan.toml."
        )
    longest = without_copies(fitting[0]) if fitting else max(alike, key=len, default=[])
    if longest:
        images = placed(ImageFiles(longest), [longest], expected)
        if images.places[-1] + 1 in expected.counts or not expected.counts:
            return images
    described = f"It describes {min(expected.counts)} views, but " if expected.counts else ""
    has_gaps = longest and counted(longest)[-1] >= len(longest)
    raise InputError(
        f"{described}{folder} holds {len(longest)} numbered images"
        f"{f', with numbers missing {gaps(longest, counted(longest))}' if has_gaps else ''}. Give one image for each "
        "view, and restore any that are missing."
    )


def matching_images(folder: Path, patterns: list[str], raw: Raw | None) -> ImageFiles:
    """For each pattern in turn, its files in the order of their numbers."""
    found, dataset = _matches(folder, patterns)
    return ImageFiles([path for paths in found for path in in_order(paths)], dataset, raw)


def matching_views(
    folder: Path, patterns: list[str], raw: Raw | None, expected: Expected, others: Collection[Path]
) -> ImageFiles:
    """Likewise, but for the `others` and whatever else a pattern such as *.tif catches beside the views."""
    found, dataset = _matches(folder, patterns)
    series: list[Series] = []
    for paths in found:
        # One HDF5 file may hold the views and the others.
        paths = [path for path in paths if path not in others] or paths
        paths = [path for path in paths if not named_as(path.stem)] or paths
        alike = _without_extras(_by_pattern(paths), lambda paths: ImageFiles(paths, dataset, raw))
        if _strays(alike):
            raise InputError(
                f"The order of {' and '.join(paths[0].name for paths in alike[:4])} among the views is unclear. Give "
                "images as a list of patterns, in the order of the views."
            )
        together = in_order([path for paths in alike for path in paths])
        # Names such as 1a, 1b, 2a take turns, and have no numbers to miss.
        take_turns = len(list(groupby(together, pattern_of))) > len(alike)
        series += [together] if take_turns else map(without_copies, alike)
    return placed(ImageFiles([path for paths in series for path in paths], dataset, raw), series, expected)


def stack_of_slices(paths: Series) -> ImageFiles:
    """A volume's slices among these files."""
    series = [without_copies(paths) for paths in _without_extras(_by_pattern(paths), ImageFiles)]
    for slices in series:
        if (places := counted(slices))[-1] >= len(slices):
            raise InputError(f"Slices are missing in {slices[0].parent}, {gaps(slices, places)}. Restore them.")
    return ImageFiles(in_order([path for slices in series for path in slices])).as_stored()


def unused_images(folder: Path, used: Collection[Path], homes: Iterable[Path]) -> list[str]:
    """The names of the other images in a scan's folder, its subfolders and these `homes`. A series counts as one."""
    names = []
    for place in dict.fromkeys([folder, *homes, *subfolders(folder)]):
        within = f"{place.name}/" * (place != folder)
        for paths in _by_pattern([path for path in files_in(place, IMAGE_FILES) if path not in used]):
            some = [f"{paths[0].name} to {paths[-1].name}"] if len(paths) > 3 else [path.name for path in paths]
            names += [within + name for name in some]
    return names


def named_hdf5(folder: Path, patterns: list[str]) -> tuple[Path, str | None] | None:
    """The file and any place within it, if the patterns are just the name of one HDF5 file."""
    name, within = match.groups() if (match := _WITHIN_HDF5.fullmatch(patterns[0])) else (patterns[0], None)
    path = folder / name.replace("\\", "/")
    return (path, within) if len(patterns) == 1 and path.suffix.lower() in HDF5 and path.is_file() else None


def _matches(folder: Path, patterns: list[str]) -> tuple[list[Series], str | None]:
    """Only * and ? are special, and case is ignored."""
    found, datasets = [], set()
    for pattern in patterns:
        name, dataset = match.groups() if (match := _WITHIN_HDF5.fullmatch(pattern)) else (pattern, None)
        place = Path(name.replace("\\", "/"))
        wanted = _comparable(place.name or "*").replace("[", "[[]")
        files = files_in(folder / place.parent) if (folder / place.parent).is_dir() else []
        found.append([path for path in files if fnmatchcase(_comparable(path.name), wanted)])
        if not found[-1]:
            raise InputError(f"No file matches '{pattern}' in {folder}. Correct the pattern.")
        datasets.add(dataset)
    if len(datasets) > 1:
        raise InputError("The patterns name different datasets. Name the same one in each file.")
    dataset = datasets.pop()
    for path in (path for paths in found for path in paths if path.suffix.lower() in HDF5):
        with reading(path), naming(path):
            check_links(path, dataset, folder)
    return found, dataset


def _comparable(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).lower()


def _by_pattern(paths: Series) -> list[Series]:
    """Those whose names differ only in their numbers. Where a name comes in two formats, each has its own series."""
    is_doubled = len({path.stem.lower() for path in paths}) < len(paths)
    series = defaultdict(list)
    for path in in_order(paths):
        series[pattern_of(path), is_doubled and path.suffix.lower()].append(path)
    return list(map(in_order, series.values()))


def _without_extras(series: list[Series], open_files: Callable[[Sequence[Path]], ImageFiles]) -> list[Series]:
    """Leave out each series that, beside another, is plainly not the views: previews, results, copies and strays."""

    @cache
    def header(path: Path) -> ImageFiles | None:
        try:
            return open_files([path])
        except InputError:  # the views' own faults are reported when they are opened
            return None

    def quality(paths: Series) -> tuple[int, int, bool]:
        images = header(paths[0])
        lossless = paths[0].suffix.lower() not in JPEG
        return (0, 0, False) if images is None else (prod(images.shape[1:]), images.dtype.itemsize, lossless)

    def is_lesser(other: Series, views: Series) -> bool:
        its, own = quality(other), quality(views)
        if len(other) > len(views) or its == own:
            stems = tuple(path.stem for path in views)
            return len(other) < len(views) and all(path.stem.startswith(stems) for path in other)  # copies
        return (all(map(le, its, own)) and its[1] <= 1) or len(other) < min(len(views), _FEWEST_VIEWS)

    def is_stray(other: Series, views: Series) -> bool:
        return other in strays and not _carries_on(other, views)

    if len(series) > 1:
        series = [paths for paths in series if not _is_own_volume(paths[0])] or series
    series = _keeping(_keeping(series, _is_named_as_extra), is_lesser)
    strays = _strays(series)
    return _keeping(series, is_stray, 1)


def _keeping(series: list[Series], is_extra: Callable[[Series, Series], bool], rivals: int = 20) -> list[Series]:
    """Those that are no extras beside any of the longest few."""
    longest = sorted(series, key=len, reverse=True)[:rivals]
    return [one for one in series if not any(is_extra(one, views) for views in longest if views is not one)] or series


def _is_named_as_extra(other: Series, views: Series) -> bool:
    its_words, own_words = words_in(other[0].stem), words_in(views[0].stem)
    says_so = (its_words - own_words) & _DERIVED or named_as(other[0].stem, own_words)
    return bool(says_so) and len(views) >= min(len(other), _FEWEST_VIEWS) and not (own_words - its_words) & _DERIVED


def _strays(series: list[Series]) -> list[Series]:
    """Those of a file or two, where they are few beside the longest."""
    short = [paths for paths in series if len(paths) <= _MOST_STRAYS]
    return short if 2 * sum(map(len, short)) < max(map(len, series), default=0) else []


def _is_own_volume(path: Path) -> bool:
    """Whether `save_volume` wrote it. It is no input, so the next run may replace it."""
    if path.suffix == ".npy":
        return path.with_suffix(".npy.json").exists()
    with suppress(OSError, ValueError), tifffile.TiffFile(path) as file:
        return {"spacing", "xorigin", "yorigin", "zorigin", "Info"} <= set(file.imagej_metadata or ())
    return False


def _carries_on(other: Series, views: Series) -> bool:
    """Whether its first number is the next of the views'."""
    numbers = [re.findall(r"\d+", path.stem) for path in (*views[-2:], other[0])]
    return all(numbers) and int(numbers[2][-1]) == 2 * int(numbers[1][-1]) - int(numbers[0][-1])
