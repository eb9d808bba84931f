"""Find a scan's images among the other files in its folder."""

import glob
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from natsort import natsorted, ns

from diffnaf.core.errors import InputError
from diffnaf.io.files import child, files_in
from diffnaf.io.images import HDF5, IMAGE_FILES, ImageFiles, Raw

_SUBFOLDERS = ("views", "projections")
_REFERENCE = re.compile(r"(flat|dark|mask)s?([-_ ]?field)?[-_ \d]*", re.IGNORECASE)
_WITHIN_HDF5 = re.compile(rf"(.*(?:{'|'.join(map(re.escape, HDF5))})):(.+)", re.IGNORECASE)


def numbered_images(folder: Path, counts: Collection[int] | None, prefix: str = "") -> ImageFiles:
    """The series of numbered TIFF or PNG files, here or in a subfolder, whose length is one of `counts`.

    Files that begin with `prefix` are preferred. Without `counts`, there has to be only one series.
    """
    everything = [_numbered(place) for place in _places(folder)]
    wanted = re.compile(re.escape(prefix) + r"[-_ ]?\d+", re.IGNORECASE)
    named = [paths for each in everything if prefix and (paths := [p for p in each if wanted.fullmatch(p.stem)])]
    alike = [paths for each in everything for paths in _by_pattern(each)]
    # Images whose names follow no one pattern are the last resort.
    for candidates in [named] if named else [alike, everything]:
        if fitting := [paths for paths in candidates if paths and (counts is None or len(paths) in counts)]:
            break
    if len(fitting) == 1:
        return ImageFiles(fitting[0])
    if fitting:
        firsts = ", ".join(sorted({str(paths[0].relative_to(folder)) for paths in fitting}))
        raise InputError(f"Several series of images could be the views: {firsts}. Keep one of them in {folder}.")
    found = max(map(len, named or everything))
    described = f"It describes {min(counts)} views, but " if counts else ""
    raise InputError(f"{described}{folder} holds {found} numbered TIFF or PNG images. Give one image for each view.")


def reference_images(folder: Path, kind: str, scanners_name: str | None = None) -> ImageFiles | None:
    """The flat, dark or mask images, which have that name or the scanner's own, and perhaps a number."""
    paths = [
        path
        for place in _places(folder)
        for path in files_in(place, IMAGE_FILES)
        if ((match := _REFERENCE.fullmatch(path.stem)) and match[1].lower() == kind)
        or (scanners_name and re.fullmatch(scanners_name + r"_?\d*", path.stem, re.IGNORECASE))
    ]
    return ImageFiles(paths) if paths else None


def matching_images(folder: Path, patterns: list[str], raw: Raw | None) -> ImageFiles:
    """For each pattern in turn, its files with 2 before 10. Only * and ? are special, and case is ignored."""
    paths, datasets = [], set()
    for pattern in patterns:
        name, dataset = match.groups() if (match := _WITHIN_HDF5.fullmatch(pattern)) else (pattern, None)
        place = Path(name.replace("\\", "/"))
        either_case = "".join(
            f"[{c.lower()}{c.upper()}]" if c.isascii() and c.isalpha() else c if c in "*?" else glob.escape(c)
            for c in place.name
        )
        found = [p for p in (folder / place.parent).glob(either_case or "*") if p.is_file() and p.name[0] != "."]
        if not found:
            raise InputError(f"No file matches '{pattern}' in {folder}. Correct the pattern.")
        paths += natsorted(found, key=lambda path: path.name, alg=ns.IGNORECASE)
        datasets.add(dataset)
    if len(datasets) > 1:
        raise InputError("The patterns name different datasets. Name the same one in each file.")
    return ImageFiles(paths, datasets.pop(), raw)


def _numbered(folder: Path) -> list[Path]:
    return [p for p in files_in(folder, IMAGE_FILES) if re.search(r"\d", p.stem) and not _REFERENCE.fullmatch(p.stem)]


def _by_pattern(paths: list[Path]) -> list[list[Path]]:
    """Those whose names differ only in their numbers."""
    series = defaultdict(list)
    for path in paths:
        series[re.sub(r"[\d.]+", "#", path.stem.lower())].append(path)
    return list(series.values())


def _places(folder: Path) -> list[Path]:
    return [folder, *(place for name in _SUBFOLDERS if (place := child(folder, name)) and place.is_dir())]
