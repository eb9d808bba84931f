"""The HDF5 files of synchrotrons and neutron sources: NeXus's NXtomo, and Data Exchange."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.core.layouts import PARALLEL, Turntable
from diffnaf.io.description import NO_PIXEL_SIZE, Description, refuse_unless, with_direction_assumed, with_wobble
from diffnaf.io.files import naming, reading
from diffnaf.io.hdf5_links import Hdf5Files
from diffnaf.io.image_formats import HDF5
from diffnaf.io.images import ImageFiles
from diffnaf.io.text import MM_PER_UNIT, MOST_VIEWS
from diffnaf.preparation.radiographs import Radiographs

_VIEW, _FLAT, _DARK = 0, 1, 2  # image keys; any other is left out
_MOST_NUMBERS = 2 * MOST_VIEWS  # with the flats and darks
_FURTHEST_CONE = 1000  # in the image's widths; from there on, no ray strays by a pixel
_CAMERA, _INSTRUMENT = "instrument/detector/", "measurement/instrument/"
_BY_DATASETS = "State the angles in a scan.toml, and name the images there as 'file:/dataset'."
_AS_STORED = (
    "Taken to start with: a vertical axis in the image's middle, and an object that turns anticlockwise. Any flip of "
    "the detector is left out, which would only mirror the volume."
)


def beamline_files(paths: list[Path]) -> list[Path]:
    """Those that hold a scan, but for any whose images another one links to, as NXtomo's often does."""

    def kind(path: Path) -> str:
        with reading(path), naming(path), ExitStack() as closing:
            files = Hdf5Files(path, closing)
            return "NXtomo" if _nxtomo_entries(files) else "exchange" * ("exchange" in files.root)

    kinds = {path: kind(path) for path in paths if path.suffix.lower() in HDF5}
    return [path for path in kinds if kinds[path] == "NXtomo"] or [path for path in kinds if kinds[path]]


def read_beamline(path: Path, folder: Path | None = None, entry: str | None = None) -> Description | None:
    """None if the file, or its `entry`, is in neither format.

    `folder` is that of a scan.toml that names the file. Links may lead anywhere within it, and it states the scanner.
    """
    with reading(path), naming(path), ExitStack() as closing:
        files = Hdf5Files(path, closing, folder)
        entries = _nxtomo_entries(files) if entry is None else {entry: files.get(files.root, entry)}
        entries = {name: group for name, group in entries.items() if _is_nxtomo(files, group)}
        if len(entries) > 1:
            raise InputError(
                f"It holds several scans. Name one as the images of a scan.toml, as '{path.name}:/name': "
                f"{', '.join(list(entries)[:20])}."
            )
        if entries:
            return _read_nxtomo(path, _Entry(files, *entries.values()), is_alone=folder is None)
        is_exchange = entry is None and files.get(files.root, "exchange/data") is not None
        return _read_data_exchange(path, _Entry(files, files.root)) if is_exchange else None


@dataclass(frozen=True)
class _Entry:
    """Of several names, the first that it has is taken. `used` collects single values, and `assumed` notes."""

    files: Hdf5Files
    group: Any
    used: dict[str, float] = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)

    def dataset(self, *names: str) -> Any:
        return next((item for name in names if hasattr(item := self.files.get(self.group, name), "dtype")), None)

    def images(self, *names: str) -> ImageFiles | None:
        item = self.dataset(*names)
        if item is not None and item.ndim == 3 and len(item) > _MOST_NUMBERS:
            raise InputError(f"It has {len(item)} images. A scan may have up to {MOST_VIEWS} views.")
        return None if item is None or not item.size else ImageFiles([Path(item.file.filename)], item.name)

    def mm(self, *names: str) -> Floats | None:
        """Lengths without a unit count as missing: some writers mean metres, and others micrometres."""
        for name in names:
            if (item := self.dataset(name)) is not None and (per_unit := _mm_per(_unit(item))):
                lengths = per_unit * _numbers(item)
                if lengths.size and np.isfinite(lengths).all():
                    self.used[f"{name} (mm)"] = float(np.median(lengths))
                    return lengths
        return None

    def length(self, *names: str) -> float | None:
        """Its size, or None for 0."""
        return None if (lengths := self.mm(*names)) is None else abs(float(np.median(lengths))) or None

    def pixel(self, pattern: str) -> tuple[float, float] | None:
        """`pattern` has {} for x or y."""
        down, across = (self.length(pattern.format(axis)) for axis in "yx")
        return None if across is None else (down or across, across)

    def degrees(self, count: int, *names: str) -> Floats | None:
        if (item := self.dataset(*names)) is None:
            return None
        angles, unit = _numbers(item), _unit(item)
        if len(angles) != count:
            raise InputError(f"It has {count} images, but {len(angles)} angles. {_BY_DATASETS}")
        if not unit.startswith(("deg", "rad", "\N{DEGREE SIGN}")):
            unit = "radians" if np.nanmax(angles) - np.nanmin(angles) < 2.001 * np.pi else "degrees"
            self.assumed.append(f"The angles state no unit, and are taken as {unit} by their range.")
        return np.degrees(angles) if unit.startswith("rad") else angles

    def keys(self, count: int, *names: str) -> Floats | None:
        if (item := self.dataset(*names)) is not None and item.size != count:
            raise InputError(f"It has {count} images, but {item.size} image keys. Restore the file.")
        return None if item is None else _numbers(item)


def _read_nxtomo(path: Path, entry: _Entry, is_alone: bool) -> Description:
    if (frames := entry.images(_CAMERA + "data", "data/data")) is None:
        raise InputError(f"It has no images in {_CAMERA}data. Restore the file.")
    # The ESRF's key tells the images that only check the alignment from the views.
    keys = entry.keys(len(frames), _CAMERA + "image_key_control", _CAMERA + "image_key", "data/image_key")
    degrees = entry.degrees(len(frames), "sample/rotation_angle", "data/rotation_angle")
    if keys is None or degrees is None:
        raise InputError(f"It lacks NXtomo's image_key or rotation_angle. {_BY_DATASETS}")
    radiographs = _by_key(frames, keys)
    at_sample, on_camera = entry.pixel("sample/{}_pixel_size"), entry.pixel(_CAMERA + "{}_pixel_size")
    pixel, before = at_sample or on_camera, entry.length("instrument/source/distance")
    for axis in "xyz":
        moves = entry.mm(f"sample/{axis}_translation")
        if is_alone and moves is not None and len(moves) == len(keys):
            refuse_unless(np.ptp(moves[keys == _VIEW]) <= max(pixel or (1,)), "a sample that moves between views")
    distances = PARALLEL, PARALLEL
    if is_alone and pixel and before and before < _FURTHEST_CONE * pixel[1] * frames.shape[2]:
        if (behind := entry.mm(_CAMERA + "distance")) is None:
            raise InputError("It states a near source, but no detector's distance. Describe the scan in a scan.toml.")
        distances = before, before + abs(float(np.median(behind)))
        pixel = tuple(np.multiply(at_sample, distances[1] / before).tolist()) if at_sample else pixel
    else:
        entry.assumed.append("The file states no near source, so the beam is taken as parallel.")
    if on_camera and not at_sample:
        entry.assumed.append("The pixel size is the detector's. It is taken to include any magnifying optics.")
    return _described("NXtomo", path, entry, radiographs, degrees[keys == _VIEW], pixel, distances)


def _read_data_exchange(path: Path, entry: _Entry) -> Description:
    if (frames := entry.images("exchange/data")) is None:
        raise InputError("It has no images in exchange/data. Restore the file.")
    order = _text(entry.dataset("exchange/data").attrs.get("axes", "theta:y:x"))
    refuse_unless(order.endswith("y:x"), f"images in the order {order!r:.30}")
    keys = entry.keys(len(frames), "exchange/image_key")
    views = np.ones(len(frames), bool) if keys is None else keys == _VIEW
    if keys is None:
        radiographs = Radiographs(frames, entry.images("exchange/data_white"), entry.images("exchange/data_dark"))
    else:
        radiographs = _by_key(frames, keys)
    if (degrees := entry.degrees(len(frames), "exchange/theta")) is None:
        degrees = np.linspace(0, 180, views.sum())
        entry.assumed.append("The file has no angles. They are taken as even, from 0 to 180 degrees with both ends.")
    else:
        degrees = degrees[views]
    # The detector's other pixel sizes are the camera's own, without its optics.
    pixel = entry.pixel(_INSTRUMENT + "detector/actual_pixel_size_{}") or entry.pixel(
        _INSTRUMENT + "objective/resolution"
    )
    entry.assumed.append("The beam is taken as parallel.")
    return _described("Data Exchange", path, entry, radiographs, degrees, pixel)


def _by_key(frames: ImageFiles, keys: Floats) -> Radiographs:
    views, flats, darks = (
        frames.only(numbers) if len(numbers := np.flatnonzero(keys == key)) else None for key in (_VIEW, _FLAT, _DARK)
    )
    if views is None:
        raise InputError("Its image keys mark no image as a view. Give the file of the scan itself.")
    return Radiographs(views, flats, darks)


def _described(
    name: str,
    path: Path,
    entry: _Entry,
    radiographs: Radiographs,
    degrees: Floats,
    pixel: Any,
    distances: tuple[float, float] = (PARALLEL, PARALLEL),
) -> Description:
    if not np.isfinite(degrees).all():
        raise InputError(f"View {np.isfinite(degrees).argmin() + 1} has no angle. {_BY_DATASETS}")
    table, (_, rows, columns) = Turntable(*distances, pixel or (1.0, 1.0), degrees), radiographs.images.shape
    described = Description(name, path, lambda: radiographs, lambda _: table.geometry((rows, columns)))
    assumed = (*entry.assumed, *[NO_PIXEL_SIZE] * (pixel is None), _AS_STORED)
    facts = table.facts((rows, columns)) | {"entries": entry.used}
    unknowns = with_wobble(["sense", "offset", "roll"])
    return with_direction_assumed(replace(described, facts=facts, unknowns=unknowns, assumed=assumed, degrees=degrees))


def _nxtomo_entries(files: Hdf5Files) -> dict[str, Any]:
    """An NXentry, or an NXsubentry of one, as at Diamond."""

    def groups(parent: Any, within: str = "") -> Iterator[tuple[str, Any]]:
        for name in parent:
            with suppress(*[InputError] * bool(within)):  # other parts of an entry may link anywhere, and are not read
                if hasattr(item := files.get(parent, name), "keys"):
                    yield within + name, item

    found: dict[str, Any] = {}
    for name, entry in groups(files.root):
        found |= {name: entry} if _is_nxtomo(files, entry) else dict(groups(entry, f"{name}/"))
    return {name: group for name, group in found.items() if _is_nxtomo(files, group)}


def _is_nxtomo(files: Hdf5Files, group: Any) -> bool:
    stated: Any = files.get(group, "definition") if hasattr(group, "keys") else None
    return getattr(stated, "size", 0) == 1 and _text(stated[()]) == "nxtomo"


def _numbers(item: Any) -> Floats:
    if item.size > _MOST_NUMBERS:
        raise InputError(f"{item.name!r:.80} has {item.size} numbers. A scan may have up to {MOST_VIEWS} views.")
    return np.ravel(item[()]).astype(float)


def _unit(item: Any) -> str:
    return _text(item.attrs.get("units", item.attrs.get("unit", "")))


def _mm_per(unit: str) -> float | None:
    """Also as "micrometres" or "millimeter"."""
    for prefix, symbol in ("milli", "m"), ("centi", "c"), ("micro", "u"), ("nano", "n"), ("", ""):
        if unit.removesuffix("s") in (f"{prefix}meter", f"{prefix}metre"):
            return MM_PER_UNIT[f"{symbol}m"]
    return MM_PER_UNIT.get(unit)


def _text(value: Any) -> str:
    """HDF5 has text as bytes or not, alone or in an array."""
    first = next(iter(np.ravel(value)), "")
    return (first.decode(errors="replace") if isinstance(first, bytes) else str(first)).strip().casefold()
