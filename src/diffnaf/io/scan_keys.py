"""The keys of a scan.toml, and what each may hold."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationInfo, field_validator, model_validator

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import BeamShape, Geometry
from diffnaf.core.scan import Correction, Known, Unknown
from diffnaf.core.spectrum import hardening_of
from diffnaf.core.timing import Timing
from diffnaf.io.rig import Rig
from diffnaf.io.tables import read_column
from diffnaf.io.text import NUMBER, mm_per, read_text, to_number
from diffnaf.io.toml_file import (
    AnyCase,
    Each,
    FromZero,
    Number,
    Positive,
    Table,
    Text,
    Whole,
    listed,
    several,
    version_up_to,
)
from diffnaf.preparation.radiographs import Values

FORMAT_VERSION, CALIBRATED_VERSION = 1, 2  # a file states the lowest that has its keys
_LENGTH = re.compile(rf"({NUMBER.pattern})\s*(\D*)")
_RAW_TYPES = ("uint8", "uint16", "uint32", "int16", "int32", "float32", "float64")


def _in_mm(value: Any, info: ValidationInfo) -> float:
    if isinstance(value, str) and (match := _LENGTH.fullmatch(value.strip())) and match[2]:
        return to_number(match[1]) * mm_per(match[2])
    bare = to_number(str(value).strip())
    if info.data.get("unit") is None:
        raise InputError(f'State its unit, as in "{bare:g} mm", or add unit = "mm" to the file.')
    return bare * info.data["unit"]


def _file(name: Any, info: ValidationInfo) -> Path:
    """A path counts from the file that names it."""
    return Path(str(info.context), TypeAdapter(Text).validate_python(name).strip().replace("\\", "/"))


def _filter(value: Any) -> tuple[str, float]:
    """Its material and thickness in mm, from text such as "0.5 mm copper"."""
    match = _LENGTH.fullmatch(str(value).strip())
    unit, _, material = match[2].partition(" ") if match else ("", "", "")
    if not (match and material and to_number(match[1]) >= 0):
        raise InputError(f'{value!r:.50} is no filter. Give a thickness and a material, as in "0.5 mm copper".')
    return material.strip(), to_number(match[1]) * mm_per(unit)


def _raw_type(value: Any) -> np.dtype:
    order, _, name = str(value).strip().lower().rpartition(" ")
    if name not in _RAW_TYPES or order.strip() not in ("", "big-endian", "little-endian"):
        raise InputError(f"{value!r:.50} is not one of {', '.join(_RAW_TYPES)}, alone or after big-endian.")
    return np.dtype(name).newbyteorder(">" if order.startswith("b") else "<")


Length = Annotated[float, BeforeValidator(_in_mm)]
TwoLengths = Annotated[tuple[Length, Length], several(2)]
ThreeLengths = Annotated[tuple[Length, Length, Length], several(3)]
RowsAndColumns = Annotated[tuple[Whole, Whole], several(2, repeat=False)]
Patterns = Annotated[Each[Text], AfterValidator(lambda names, info: (info.context, names))]  # with their folder
Rotation = Annotated[Literal["anticlockwise", "clockwise"], AnyCase]
Views = Each[Annotated[list[Number], several(12, repeat=False)]]
Axis = Annotated[list[Annotated[list[Number], several(3, repeat=False)]], several(2, repeat=False)]


class AngleRange(Table):
    first: Number = 0.0
    step: Number | None = None
    last: Number | None = None
    arc: Number | None = None

    @model_validator(mode="after")
    def _one_extent(self) -> Self:
        if len(self.model_fields_set - {"first"}) != 1:
            raise InputError("Give one of step, last and arc, as in { first = 0, step = 18 }.")
        return self

    def extent(self) -> float:
        """0 if only the step is given."""
        return self.arc or 0 if self.last is None else self.last - self.first

    def spread(self, count: int) -> np.ndarray:
        if self.last is not None:
            return np.linspace(self.first, self.last, count)
        return self.first + np.arange(count) * (self.step or 0 if self.arc is None else self.arc / count)


class TimeRange(Table):
    first: Number = 0.0
    step: Positive


class Calibrated(Table):
    """A scanner's `Rig` as it was found and as it was stated, in mm. A turntable has its usual `angles` too."""

    detector_shape: RowsAndColumns
    beam: Annotated[BeamShape, AnyCase] | None = None
    rotation: Rotation = "anticlockwise"
    angles: Each[Number] | None = None
    axis: Axis | None = None
    vectors: Views
    nominal_axis: Axis | None = None
    nominal_vectors: Views

    @model_validator(mode="after")
    def _whole(self) -> Self:
        turntable = [self.angles, self.axis, self.nominal_axis]
        counts = {len(self.vectors), len(self.nominal_vectors), *[1] * any(turntable)}
        if len(counts) > 1 or any(turntable) != all(turntable):
            raise InputError("Some of it is missing. Restore the file, or calibrate again.")
        return self

    @classmethod
    def of(cls, nominal: Rig, found: Rig, detector_shape: tuple[int, int], **turntable: Any) -> Self:
        keys = turntable | {"axis": found.axis, "nominal_axis": nominal.axis, "detector_shape": detector_shape}
        after, before = (Geometry(rig.vectors, detector_shape) for rig in (found, nominal))
        keys |= {"vectors": after.stated(), "nominal_vectors": before.stated()}
        keys |= {"beam": "parallel"} if before.beam == "parallel" else {}
        return cls.model_validate({key: np.array(value).tolist() for key, value in keys.items()})

    def rigs(self) -> tuple[Rig, Rig]:
        """The nominal one, and the calibrated."""
        nominal, found = (
            Rig(
                Geometry(vectors, self.detector_shape, self.beam or "cone").vectors,
                None if axis is None else np.array(axis),
            )
            for vectors, axis in ((self.nominal_vectors, self.nominal_axis), (self.vectors, self.axis))
        )
        return nominal, found

    def applied(self, stated: Geometry) -> Geometry:
        if stated.detector_shape != self.detector_shape:
            raise InputError(
                f"The scanner was calibrated with images of shape {self.detector_shape}, but these are "
                f"{stated.detector_shape}. Calibrate it with images like these."
            )
        nominal, found = self.rigs()
        return nominal.exchanged(stated, found)

    def undone(self, geometry: Geometry) -> Geometry:
        nominal, found = self.rigs()
        return found.exchanged(geometry, nominal)


class ScanKeys(Table):
    """Lengths are in mm. Any key may be left to the `scanner` file, so the reader asks for those that it `needs`."""

    other_names: ClassVar = {
        **{"sod": "source_to_axis", "dso": "source_to_axis", "sdd": "source_to_detector", "dsd": "source_to_detector"},
        **{"pitch": "pixel", "shape": "raw_shape", "dtype": "raw_type", "pattern": "images"},
    }

    format_version: Annotated[Whole, version_up_to(CALIBRATED_VERSION)] = FORMAT_VERSION
    scanner: Annotated[Path, BeforeValidator(_file)] | None = None
    unit: Annotated[float, BeforeValidator(lambda name: mm_per(str(name)))] | None = None  # before every length
    layout: Annotated[Literal["circle", "ring", "arrays", "vectors"], AnyCase] | None = None
    beam: Annotated[BeamShape, AnyCase] = "cone"
    detector: Annotated[Literal["flat", "curved"], AnyCase] = "flat"
    source_to_axis: Length | None = None
    source_to_detector: Length | None = None
    pixel: TwoLengths | None = None
    angles: Any = None  # a Path, an AngleRange or an array
    angle_unit: Annotated[Literal["degrees", "radians"], AnyCase] | None = None
    axis: Annotated[Literal["vertical", "horizontal"], AnyCase] = "vertical"
    rotation: Rotation = "anticlockwise"
    axis_offset: Length = 0.0
    level_offset: Length = 0.0
    roll: Number = 0.0
    rise_per_turn: Length = 0.0
    stagger: Length = 0.0
    sources: RowsAndColumns | None = None
    source_spacing: TwoLengths | None = None
    vectors: Any = None  # a Path or an array
    frames: Any = None  # their count, a Path or an array
    times: Any = None  # a Path, a TimeRange or an array
    velocity: Annotated[tuple[Length, Length, Length], several(3, repeat=False)] = (0.0, 0.0, 0.0)
    spin: Number = 0.0
    calibrate: Annotated[list[Annotated[Unknown, AnyCase]], BeforeValidator(listed)] | None = None
    corrections: Annotated[list[Annotated[Correction, AnyCase]], BeforeValidator(listed)] | None = None
    voltage: Number | None = None
    material: Text | None = None
    filter: Each[Annotated[tuple[str, float], BeforeValidator(_filter)]] | None = None
    hardening: Annotated[tuple[Number, Number], several(2, repeat=False)] | None = None
    blur: Length | None = None
    focal_spot: Length | None = None
    source_scales: Each[Annotated[tuple[Number, ...], several(4, repeat=False)]] | None = None
    calibrated: Calibrated | None = None
    images: Each[Text] | None = None
    flat: Patterns | None = None
    dark: Patterns | None = None
    mask: Patterns | None = None
    values: Annotated[Values, AnyCase] | None = None
    air: Number | None = None
    saturation: Number | None = None
    gain: Annotated[Each[Number], AfterValidator(lambda gains: np.array(gains))] | None = None
    grid_shape: Annotated[tuple[Whole, Whole, Whole], several(3)] | None = None
    grid_voxel: ThreeLengths | None = None
    grid_centre: ThreeLengths = (0.0, 0.0, 0.0)
    raw_shape: RowsAndColumns | None = None
    raw_type: Annotated[Any, BeforeValidator(_raw_type)] = None
    raw_header_bytes: FromZero = 0

    # By the value's own type, since a union would report a fault for each of its members.
    @field_validator("angles", "vectors", "frames", "times")
    @classmethod
    def _file_or_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            return _file(value, info)
        if info.field_name == "vectors":
            return np.array(TypeAdapter(Views).validate_python(value))
        if info.field_name == "frames" and not isinstance(value, list):
            return TypeAdapter(Whole).validate_python(value)
        if isinstance(value, dict):
            return (TimeRange if info.field_name == "times" else AngleRange).model_validate(value)
        return np.array(TypeAdapter(Each[Number]).validate_python(value))

    def known(self) -> Known:
        hardening = self.hardening
        if not (self.voltage is None and self.material is None and self.filter is None):
            if hardening is not None:
                raise InputError("Give either the hardening, or the voltage, material and filter that it follows from.")
            hardening = hardening_of(self.needs("voltage"), self.needs("material").strip(), self.filter or ())
        return Known(hardening, self.blur, self.focal_spot, tuple(self.source_scales or ()) or None)

    def timing(self, views: int) -> Timing:
        if any(self.velocity) or self.spin:
            self.needs("times")
        frames, times = self.frames, self.times
        if isinstance(frames, int):
            if views % frames:
                raise InputError(f"{views} views cannot form {frames} frames alike. List each view's frame.")
            frames = np.arange(views) * frames // views
        if isinstance(times, TimeRange):
            times = times.first + times.step * np.arange(views)
        return Timing(_for_each(views, "times", times), _for_each(views, "frames", frames), self.velocity, self.spin)

    def needs(self, key: str) -> Any:
        if (value := getattr(self, key)) is None:
            raise InputError(f"It needs the key {key}. Add it.")
        return value


def _for_each(views: int, key: str, given: Path | np.ndarray | None) -> np.ndarray | None:
    numbers = read_column(given) if isinstance(given, Path) else given
    if numbers is not None and len(numbers) != views:
        raise InputError(f"{key} has {len(numbers)} numbers. Give one for each of the {views} views.")
    return numbers


def read_keys(path: Path, text: str) -> ScanKeys:
    """Those of a scan.toml, over those of the scanner's file that it names. A calibrated one may name its description.

    The result's `scanner` is the file that describes the scanner by hand, if there is one.
    """
    keys = last = ScanKeys.read(path, text)
    described = None
    while (name := last.scanner) is not None:
        shared = ScanKeys.read(name, read_text(name))
        if described or (shared.calibrated and keys.calibrated):
            raise InputError(f"{described or name}: A scanner's file cannot name another. Put its keys in one file.")
        # Other lengths are in mm by now, but vectors are in the unit of the file that states them.
        unit = {"unit": shared.unit} if keys.vectors is None and shared.vectors is not None and shared.unit else {}
        keys, last = shared.model_copy(update=keys.stated() | unit), shared
        described = None if shared.calibrated else name
    return keys.model_copy(update={"scanner": described})
