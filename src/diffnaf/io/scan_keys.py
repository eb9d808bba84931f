"""The keys of a scan.toml, and what each may hold."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationInfo, field_validator, model_validator

from diffnaf.core.errors import InputError
from diffnaf.core.scan import Correction, Known, Unknown
from diffnaf.core.spectrum import hardening_of
from diffnaf.io.text import NUMBER, mm_per, read_text, to_number
from diffnaf.io.toml_file import AnyCase, Each, FromZero, Number, Table, Text, Whole, listed, several, version_up_to
from diffnaf.preparation.radiographs import Values

FORMAT_VERSION = 1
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


class ScanKeys(Table):
    """Lengths are in mm. Any key may be left to the `scanner` file, so the reader asks for those that it `needs`."""

    other_names: ClassVar = {
        **{"sod": "source_to_axis", "dso": "source_to_axis", "sdd": "source_to_detector", "dsd": "source_to_detector"},
        **{"pitch": "pixel", "shape": "raw_shape", "dtype": "raw_type", "pattern": "images"},
    }

    format_version: Annotated[Whole, version_up_to(FORMAT_VERSION)] = FORMAT_VERSION
    scanner: Annotated[Path, BeforeValidator(_file)] | None = None
    unit: Annotated[float, BeforeValidator(lambda name: mm_per(str(name)))] | None = None  # before every length
    layout: Annotated[Literal["circle", "ring", "arrays", "vectors"], AnyCase] | None = None
    beam: Annotated[Literal["cone", "parallel"], AnyCase] = "cone"
    detector: Annotated[Literal["flat", "curved"], AnyCase] = "flat"
    source_to_axis: Length | None = None
    source_to_detector: Length | None = None
    pixel: TwoLengths | None = None
    angles: Any = None  # a Path, an AngleRange or an array
    angle_unit: Annotated[Literal["degrees", "radians"], AnyCase] | None = None
    axis: Annotated[Literal["vertical", "horizontal"], AnyCase] = "vertical"
    rotation: Annotated[Literal["anticlockwise", "clockwise"], AnyCase] = "anticlockwise"
    axis_offset: Length = 0.0
    level_offset: Length = 0.0
    roll: Number = 0.0
    rise_per_turn: Length = 0.0
    stagger: Length = 0.0
    sources: RowsAndColumns | None = None
    source_spacing: TwoLengths | None = None
    vectors: Any = None  # a Path or an array
    calibrate: Annotated[list[Annotated[Unknown, AnyCase]], BeforeValidator(listed)] | None = None
    corrections: Annotated[list[Annotated[Correction, AnyCase]], BeforeValidator(listed)] | None = None
    voltage: Number | None = None
    material: Text | None = None
    filter: Each[Annotated[tuple[str, float], BeforeValidator(_filter)]] | None = None
    hardening: Annotated[tuple[Number, Number], several(2, repeat=False)] | None = None
    blur: Length | None = None
    focal_spot: Length | None = None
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
    @field_validator("angles", "vectors")
    @classmethod
    def _file_or_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            return _file(value, info)
        if info.field_name == "vectors":
            return np.array(TypeAdapter(Each[Annotated[list[Number], several(12, False)]]).validate_python(value))
        if isinstance(value, dict):
            return AngleRange.model_validate(value)
        return np.array(TypeAdapter(Each[Number]).validate_python(value))

    def known(self) -> Known:
        if self.voltage is None and self.material is None and self.filter is None:
            return Known(self.hardening, self.blur, self.focal_spot)
        if self.hardening is not None:
            raise InputError("Give either the hardening, or the voltage, material and filter that it follows from.")
        hardening = hardening_of(self.needs("voltage"), self.needs("material").strip(), self.filter or ())
        return Known(hardening, self.blur, self.focal_spot)

    def needs(self, key: str) -> Any:
        if (value := getattr(self, key)) is None:
            raise InputError(f"It needs the key {key}. Add it.")
        return value


def read_keys(path: Path, text: str) -> ScanKeys:
    """Those of a scan.toml, over those of the scanner's file that it names."""
    own = ScanKeys.read(path, text)
    if own.scanner is None:
        return own
    shared = ScanKeys.read(own.scanner, read_text(own.scanner))
    if shared.scanner is not None:
        raise InputError(f"{own.scanner}: A scanner's file cannot name another. Put its keys in one file.")
    return shared.model_copy(update=own.stated())
