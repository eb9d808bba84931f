"""Open a scan in any of the known layouts."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Scan, Unknown, evenly_spread
from diffnaf.core.timing import Timing
from diffnaf.io.description import Description
from diffnaf.io.files import files_in, naming, protect, reading
from diffnaf.io.image_folder import read_image_folder
from diffnaf.io.images import ImageFiles
from diffnaf.io.research_formats import read_naf_pickle, read_r2_gaussian
from diffnaf.io.scanners.beamline import beamline_files, read_beamline
from diffnaf.io.scanners.c_arm import c_arm_files, read_c_arm
from diffnaf.io.scanners.fips import read_fips
from diffnaf.io.scanners.nikon import ANGLE_LISTS, read_nikon
from diffnaf.io.scanners.north_star import read_north_star
from diffnaf.io.scanners.rtk import ROOT, read_rtk
from diffnaf.io.scanners.skyscan import join_connected, read_skyscan
from diffnaf.io.scanners.tescan import read_tescan
from diffnaf.io.scanners.waygate import read_waygate
from diffnaf.io.scanners.zeiss import read_zeiss, zeiss_files
from diffnaf.io.series import unused_images
from diffnaf.io.text import MOST_VIEWS, read_text
from diffnaf.io.view_steps import steps_between
from diffnaf.preparation.radiographs import Radiographs, Stack, Values
from diffnaf.preparation.steps import prepare

log = logging.getLogger(__name__)

_FEWEST_TO_CLOSE = 5
_MOST_NAMED = 12
_SNIFFED_BYTES = 2**14
_PICKLES = (".pickle", ".pkl")
# For a file that holds part of a scan, the ending of the one that holds the rest.
_MAIN_FILES = dict.fromkeys(ANGLE_LISTS, ".xtekct") | {".pcp": ".pca", ".pcr": ".pca"}


@dataclass(frozen=True)
class _Format:
    """Its files have one of `endings` and, where others have those too, match `mark` near their start.

    `join` makes one scan of the files that describe its parts.
    """

    read: Callable[[Path, str], Description]
    endings: tuple[str, ...]
    mark: str = ""
    join: Callable[[list[Description]], list[Description]] = list


def _read_scan_toml(path: Path, text: str) -> Description:
    from diffnaf.io.scan_toml import read_scan_toml  # pydantic is slow to import

    return read_scan_toml(path, text)


# A folder is read by the first of these that it has.
_FORMATS = [
    _Format(_read_scan_toml, ("scan.toml",)),
    _Format(read_image_folder, ("vectors.txt",)),
    _Format(read_r2_gaussian, ("meta_data.json",)),
    _Format(read_nikon, (".xtekct",)),
    _Format(read_waygate, (".pca",)),
    _Format(read_north_star, (".nsipro",)),
    _Format(read_skyscan, (".log", ".txt"), r"object to source \(mm\)\s*=", join_connected),
    _Format(read_tescan, (".txt",), r"\[ct-parameters"),
    _Format(read_tescan, (".txt",), r"acquila version"),
    _Format(read_tescan, (".ini",), r"source_object_distance"),
    _Format(read_fips, (".txt",), r"distancesourceorigin"),
    _Format(read_rtk, (".xml",), ROOT),
    _Format(_read_scan_toml, (".toml", ".toml.txt"), r"source_to_axis|vectors|scanner|parallel"),
]
# Failing those, by a file that holds its images too: how such files are found among others, and how one is read.
_CONTAINERS: list[tuple[Callable[[list[Path]], list[Path]], Callable[[Path], Description | None]]] = [
    (beamline_files, read_beamline),
    (zeiss_files, read_zeiss),
    (c_arm_files, read_c_arm),
]


@dataclass(frozen=True)
class Source:
    """A scan on disk, whose images are found but not yet read. `geometry` has a view for each that counts.

    It follows any stated motion of the object, and then `standing` is the scanner's own. With `frame`, the source
    stands for those views alone.
    """

    description: Description
    radiographs: Radiographs
    geometry: Geometry
    notes: tuple[str, ...]
    timing: Timing
    standing: Geometry | None = None
    frame: NDArray[np.intp] | None = None

    def distinct_views(self) -> int:
        is_still = self.frame is None and self.standing is None
        closes = is_still and not self.radiographs.prepared and self.geometry.last_repeats_first()
        return len(self.geometry) - closes

    def chosen(self, views: int | None) -> NDArray[np.intp]:
        if self.frame is not None:
            return self.frame[evenly_spread(len(self.frame), views)]
        return evenly_spread(self.distinct_views(), None if views == len(self.geometry) else views)

    def single(self) -> Self:
        """As one scan, which several frames are only if their stated motion is all that tells them apart."""
        if len(self.frames()) > 1 and not (self.standing and self.timing.frames is None):
            raise InputError(f"{self.description.path} has several frames. Reconstruct them with `series`.")
        return self

    def frames(self) -> list[Self]:
        frames = self.timing.split(self.standing or self.geometry)
        return [replace(self, frame=views) for views in frames] if len(frames) > 1 else [self]

    def read(self, views: int | None = None, binning: tuple[int, int] = (1, 1)) -> Scan:
        described, chosen = self.description, self.chosen(views)
        with naming(described.path):
            standing = self.standing or self.geometry  # which tells the source and the panel that each flat is of
            scan = prepare(self.radiographs, standing, chosen, binning, described.unknowns, described.grid)
        if self.standing:
            moved = self.timing[chosen].following(scan.geometry)
            scan = replace(scan, geometry=moved).noting("The volume shows the moving object where it is at time 0.")
        scan = scan.knowing(described.known)
        if described.corrections is not None:
            scan = scan.needing(described.corrections)
        if self.distinct_views() < len(self.radiographs.images):
            scan = scan.noting("The last image closes the turn, and is left out.")
        for note in (scan := scan.noting(*self.notes, *described.assumed)).notes:
            log.info("%s", note)
        return scan


def load_scan(
    path: str | PathLike[str], views: int | None = None, *, values: Values | None = None, binning: int = 1
) -> Scan:
    """Read and prepare a scanner's folder, a folder with a scan.toml or vectors.txt, or a research format.

    `path` may also be the settings file itself, or an NXtomo, Data Exchange, .txrm or DICOM file.
    `views` takes that many evenly spread views, starting with the first.
    `values` says what the images hold, where that is not plain. `binning` merges that many pixels each way as each
    image is read, which saves memory.
    """
    return open_scan(describe(Path(path)), values).single().read(views, (binning, binning))


def open_scan(
    description: Description, values: Values | None = None, unknowns: frozenset[Unknown] | None = None
) -> Source:
    """`values` and `unknowns` take the place of the files' own."""
    description = description if unknowns is None else replace(description, unknowns=unknowns)
    with naming(description.path):
        radiographs = description.find()
        stacks = radiographs.images, radiographs.flats, radiographs.darks, radiographs.masks
        protect(used := {path for stack in stacks for path in getattr(stack, "paths", ())})
        if len(radiographs.images) > MOST_VIEWS:
            raise InputError(f"It has {len(radiographs.images)} images. A scan may have up to {MOST_VIEWS}.")
        geometry, notes = _placed(description, radiographs.images)
        places = _places(radiographs.images)
        timing = description.timing(int(places[-1]) + 1)[places[: len(geometry)]]
        notes += _unused(description.path.parent, radiographs.images, used)
    radiographs = replace(radiographs, values=values or radiographs.values)
    moved = timing.following(geometry)
    return Source(description, radiographs, moved, tuple(notes), timing, None if moved is geometry else geometry)


def _places(images: Stack) -> NDArray[np.intp]:
    """Their numbers among the views, of which some may be missing."""
    return getattr(images, "places", np.arange(len(images)))


def _placed(description: Description, images: Stack) -> tuple[Geometry, list[str]]:
    """The geometry of the images that are there, and notes on it."""

    def place(count: int) -> Geometry:
        return description.place(np.broadcast_to(0, (count, *images.shape[1:])))

    places, notes = _places(images), []
    geometry = place(count := int(places[-1]) + 1)
    # The settings may count a view that closes the turn, or not. The images know.
    if description.fills_a_turn and len(images) >= _FEWEST_TO_CLOSE and len(geometry) == count:
        ends = [len(images) - 2, len(images) - 1, 0, 1]
        steps = steps_between(images, ends) if places[ends].tolist() == [count - 2, count - 1, 0, 1] else None
        if steps == 0 and not geometry.last_repeats_first():
            geometry = place(count - 1)[[*range(count - 1), 0]]
            notes.append(f"The last image repeats the first, so the turn has {count - 1} steps.")
        elif steps == 1 and geometry.last_repeats_first():
            geometry = place(count + 1)[:count]
            notes.append(f"The last image lies one step before the first, so the turn has {count} steps.")
        elif steps == 2:
            raise InputError(
                "The images stop short of the whole turn that it states, so files are missing at the start or the end. "
                "Restore them, or give the angles by their step in a scan.toml."
            )
    if count > len(images):
        notes.append(f"Files are missing for {count - len(images)} of {count} views. The others keep their angles.")
    return geometry[places[places < len(geometry)]], notes


def _unused(folder: Path, views: Stack, used: set[Path]) -> list[str]:
    names = unused_images(folder, used, {path.parent for path in views.paths}) if isinstance(views, ImageFiles) else []
    more = f", and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return [f"Images that were not used: {', '.join(names[:_MOST_NAMED])}{more}."] if names else []


def describe(path: Path) -> Description:
    """Read the settings of a scan's folder, or a settings file."""
    if not path.exists():
        raise InputError(f"There is no scan at {path}. Check the path.")
    if path.is_file() and path.suffix.lower() in _PICKLES:
        return read_naf_pickle(path)
    found = _descriptions(files_in(path) if path.is_dir() else _main_files(path))
    if not found:
        raise InputError(
            f"{path} is not a scan. Give a folder with a scanner's settings file, a scan.toml, a vectors.txt or a "
            "meta_data.json; or an NXtomo, Data Exchange, .txrm or .pickle file, or DICOM projections."
        )
    first = found[0].facts.get("entries")
    if any(first is None or other.facts.get("entries") != first for other in found[1:]):  # a copy is no other scan
        raise _several([each.path for each in found])
    return found[0]


def is_scan(path: Path) -> bool:
    paths = files_in(path) if path.is_dir() else []
    return any(_files_of(known, paths) for known in _FORMATS) or any(among(paths) for among, _ in _CONTAINERS)


def _descriptions(paths: list[Path]) -> list[Description]:
    def read(known: _Format, path: Path) -> Description:
        with naming(path):
            return known.read(path, read_text(path))

    for known in _FORMATS:
        if files := _files_of(known, paths):
            return known.join([read(known, path) for path in files])
    for among, read_container in _CONTAINERS:
        if len(files := among(paths)) > 1:
            raise _several(files)
        if files and (described := read_container(files[0])):
            return [described]
    return []


def _several(paths: list[Path]) -> InputError:
    names = ", ".join(path.name for path in paths)
    return InputError(f"{paths[0].parent} holds several scans. Give one of these files: {names}.")


def _files_of(known: _Format, paths: list[Path]) -> list[Path]:
    def is_marked(path: Path) -> bool:
        with reading(path), path.open("rb") as file:
            # Without its zeros, UTF-16 is recognised too.
            return bool(re.search(known.mark.encode(), file.read(_SNIFFED_BYTES).replace(b"\0", b"").lower()))

    files = [path for path in paths if path.name.lower().endswith(known.endings) and is_marked(path)]
    return [path for path in files if path.name.lower() in known.endings] or files


def _main_files(path: Path) -> list[Path]:
    for ending, main in _MAIN_FILES.items():
        if path.name.lower().endswith(ending):
            beside = files_in(path.parent, (main,))
            if not beside:
                raise InputError(f"{path} holds only part of a scan's settings. Put its {main} file beside it.")
            return [other for other in beside if other.stem.lower() == path.stem.lower()] or beside
    return [path]
