"""DICOM projections with positioner angles: a C-arm's rotational run, in one file or a file for each view.

The volume is in the patient's frame, as right, anterior, superior.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.layouts import angle_facts, beam_facts, check_distances
from diffnaf.core.scan import Unknown
from diffnaf.io.description import NO_PIXEL_SIZE, Description, refuse_unless, with_wobble
from diffnaf.io.files import files_in, naming, reading
from diffnaf.io.image_formats import DICOM
from diffnaf.io.images import ImageFiles
from diffnaf.io.text import MOST_VIEWS
from diffnaf.preparation.radiographs import Radiographs

_MODALITIES = ("XA", "RF", "DX")  # in mammography the angles mean something else, and the detector stands still
_TOWARDS = dict(zip("RASLPI", [*np.eye(3), *-np.eye(3)], strict=True))
_TOWARDS |= {"H": _TOWARDS["S"], "F": _TOWARDS["I"]}


def c_arm_files(paths: list[Path]) -> list[Path]:
    """One for each scan: every file of several frames, and the first of each series of single ones."""
    scans: dict[Any, Path] = {}
    for path, header in _headers(paths).items():
        scans.setdefault(path if _frames(header) > 1 else header.get("SeriesInstanceUID"), path)
    return list(scans.values())


def read_c_arm(path: Path) -> Description:
    with reading(path), naming(path):
        headers = _series_of(path)
        if (count := sum(map(_frames, headers.values()))) > MOST_VIEWS:
            raise InputError(f"It has {count} images. A scan may have up to {MOST_VIEWS}.")
        views = [_Frame(header, frame) for header in headers.values() for frame in range(_frames(header))]
        first, assumed = views[0], list[str]()
        primary, secondary = np.transpose([view.angles() for view in views])
        if not (np.ptp(primary) or np.ptp(secondary)):
            raise InputError("All its images have one angle. Give a rotational run, or the angles in a scan.toml.")
        refuse_unless(first.get("TableMotion") != "DYNAMIC", "a moving table")
        to_axis = np.array([view.needs("DistanceSourceToIsocenter", "DistanceSourceToPatient") for view in views])
        to_detector = np.array([view.needs("DistanceSourceToDetector") for view in views])
        if not (pixel := first.get("ImagerPixelSpacing")):
            assumed.append(NO_PIXEL_SIZE)
        between_rows, between_columns = map(float, pixel or (1, 1))
        check_distances(to_axis.min(), to_detector.min(), (between_rows, between_columns))

        outward, across, down = _frames_of_the_arm(np.radians(primary), np.radians(secondary))
        across, down, is_stated = _as_oriented(across, down, first.get("PatientOrientation"))
        vectors = [-to_axis[:, None] * outward, (to_detector - to_axis)[:, None] * outward]
        vectors += [between_columns * across, between_rows * down]
        geometry = Geometry(np.stack(vectors, 1), (first.header.Rows, first.header.Columns))
        assumed += _on_the_values(first)
    assumed.append("The arm is taken to turn about the isocentre, with the central ray on the image's middle.")
    unknowns: set[Unknown] = {"offset", "roll"}
    if not is_stated:
        unknowns.add("sense")
        assumed.append("No PatientOrientation is stated. Images are taken as seen from the detector, head up.")
    facts = angle_facts(np.unwrap(primary, period=360)) | beam_facts(np.median(to_axis), np.median(to_detector))
    facts |= {"pixel_mm": (between_rows, between_columns), "detector_shape": geometry.detector_shape}

    def find() -> Radiographs:
        return Radiographs(ImageFiles(list(headers), DICOM[0]), values="intensity")

    return Description("DICOM", path, find, lambda _: geometry, facts, with_wobble(unknowns), tuple(assumed))


class _Frame:
    """One image's attributes. The enhanced classes keep them in groups, which are the frame's own or shared."""

    def __init__(self, header: Any, number: int) -> None:
        self.header, self._number = header, number
        groups = [*header.get("PerFrameFunctionalGroupsSequence", [])[number : number + 1]]
        groups += header.get("SharedFunctionalGroupsSequence", [])
        self._places = [item for group in groups for entry in group if entry.VR == "SQ" for item in entry.value]
        self._places.append(header)

    def get(self, *keywords: str) -> Any:
        found = (place.get(keyword) for keyword in keywords for place in self._places)
        return next((value for value in found if value not in (None, "")), None)

    def needs(self, *keywords: str) -> float:
        if (value := self.get(*keywords)) is None:
            raise InputError(f"It has no {keywords[-1]}. Describe the scan in a scan.toml.")
        return float(value)

    def angles(self) -> tuple[float, float]:
        """In degrees. One increment is the step from frame to frame, and a list has each frame's offset."""

        def offset(name: str) -> float:
            given = np.array(self.get(f"Positioner{name}AngleIncrement") or 0, float, ndmin=1)
            if len(given) not in (1, _frames(self.header)):
                raise InputError(f"It has {_frames(self.header)} frames, but {len(given)} angle increments.")
            return float(given[0] * self._number if len(given) == 1 else given[self._number])

        secondary = float(self.get("PositionerSecondaryAngle") or 0)
        return self.needs("PositionerPrimaryAngle") + offset("Primary"), secondary + offset("Secondary")


def _frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _headers(paths: list[Path]) -> dict[Path, Any]:
    """Of the projections among these files, whatever their names. It stops at the first DICOM image of another kind."""
    import pydicom

    headers = {}
    for path in paths:
        with reading(path, is_input=False), suppress(pydicom.errors.InvalidDicomError):
            header = pydicom.dcmread(path, stop_before_pixels=True)
            if header.get("Modality") in _MODALITIES and "Rows" in header:
                headers[path] = header
            elif header.get("Modality") == "CT" and not headers:  # thousands of slices would follow
                break
    return headers


def _series_of(path: Path) -> dict[Path, Any]:
    own = _headers([path])[path]
    if _frames(own) > 1:
        return {path: own}
    beside = _headers(files_in(path.parent))
    series = [item for item in beside.items() if item[1].get("SeriesInstanceUID") == own.get("SeriesInstanceUID")]
    return dict(sorted(series, key=lambda item: int(item[1].get("InstanceNumber") or 0)))


def _frames_of_the_arm(primary: Floats, secondary: Floats) -> tuple[Floats, Floats, Floats]:
    """Towards the detector, and along its rows and down its columns, as it is seen from behind with the head up.

    At 0 it faces the chest. The primary angle carries it to the patient's left, and the secondary towards the head.
    """
    outward = np.stack([-np.sin(primary), np.cos(primary), 0 * primary], 1) * np.cos(secondary)[:, None]
    outward[:, 2] = np.sin(secondary)
    across = np.stack([-np.cos(primary), -np.sin(primary), 0 * primary], 1)
    return outward, across, np.cross(across, outward)


def _as_oriented(across: Floats, down: Floats, orientation: Any) -> tuple[Floats, Floats, bool]:
    """The first image's PatientOrientation names where its rows and its columns run, the main direction first."""
    names = [str(name) for name in orientation] if orientation and not isinstance(orientation, str) else []
    if len(names) != 2 or not all(name and set(name) <= set(_TOWARDS) for name in names):
        return across, down, False
    choices = np.array([across, -across, down, -down])
    along, below = (
        int((choices[:, 0] @ sum(_TOWARDS[letter] / 2**n for n, letter in enumerate(name))).argmax()) for name in names
    )
    return (choices[along], choices[below], True) if along // 2 != below // 2 else (across, down, False)


def _on_the_values(first: _Frame) -> list[str]:
    """A logarithmic image comes with the table that makes it linear again."""
    kind = first.get("PixelIntensityRelationship")
    has_table = "ModalityLUTSequence" in first.header
    if not has_table and (kind == "LOG" or first.get("PixelIntensityRelationshipSign") == -1):
        raise InputError(
            "Its values are logarithmic or inverted, and no modality LUT turns them back into intensities. Export the "
            "linear images."
        )
    if kind == "LIN" or has_table:
        return []
    return ["The values are not stated to be linear in the intensity, but are taken so. Attenuation may be off scale."]
