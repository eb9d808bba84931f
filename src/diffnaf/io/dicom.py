"""A folder of DICOM slices."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom.encaps import get_frame
from pydicom.misc import is_dicom
from pydicom.pixels import apply_modality_lut, pixel_array

from diffnaf.core.errors import InputError
from diffnaf.core.volume import Volume
from diffnaf.io.files import check_replaceable, check_volume_size, files_in, reading, replacing_folder
from diffnaf.io.volume_files import Stored

_MAKER, _PRIVATE_GROUP = "diffnaf", 0x0011
_AIR = -1000  # HU
# pydicom reads these only through further packages, of which the usual one is under the GPL.
_DECODERS: dict[str, Callable[[bytes], np.ndarray]] = {
    pydicom.uid.JPEGExtended12Bit: imagecodecs.jpeg_decode,
    pydicom.uid.JPEGLossless: imagecodecs.jpeg_decode,
    pydicom.uid.JPEGLosslessSV1: imagecodecs.jpeg_decode,
    pydicom.uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    pydicom.uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}
_LARGEST_STORED = 2**15 - 1
_REQUIRED_BUT_UNKNOWN = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition", "ReferringPhysicianName"),
    *("StudyID", "AccessionNumber", "PositionReferenceIndicator", "KVP", "AcquisitionNumber", "Laterality"),
)


def read_series(folder: Path) -> Stored:
    """With its values rescaled."""
    headers = {}
    for path in filter(is_dicom, files_in(folder)):
        with reading(path):
            header = pydicom.dcmread(path, stop_before_pixels=True)
        if header.file_meta.get("MediaStorageSOPClassUID") != pydicom.uid.MediaStorageDirectoryStorage:
            headers[path] = header
    if len(headers) < 2:
        raise InputError(f"{folder} holds no series of DICOM or TIFF slices. Give the folder that the slices are in.")
    if len({header.get("SeriesInstanceUID") for header in headers.values()}) > 1:
        raise InputError(f"{folder} holds more than one DICOM series. Put one of them in a folder of its own.")

    first = next(iter(headers.values()))
    check_volume_size(folder, (first.Rows, first.Columns, len(headers)))
    along_row, down_column = np.reshape(first.ImageOrientationPatient, (2, 3))
    positions = {}
    for path, header in headers.items():
        with reading(path):
            positions[path] = np.array(header.ImagePositionPatient, float)
    paths = sorted(headers, key=lambda path: float(positions[path] @ np.cross(along_row, down_column)))
    steps = np.diff([positions[path] for path in paths], axis=0)
    step = steps.mean(0)
    if not (np.linalg.norm(steps - step, axis=1) < 0.1 * np.linalg.norm(step)).all():
        raise InputError(f"The slices in {folder} are unevenly spaced. Check for missing or repeated ones.")

    slices = []
    for path in paths:
        with reading(path):
            slices.append(apply_modality_lut(_frame_reader(path, headers[path])(0), headers[path]).astype(np.float32))
    between_rows, between_columns = map(float, first.PixelSpacing)
    affine = np.eye(4)
    affine[:3] = np.column_stack([between_columns * along_row, between_rows * down_column, step, positions[paths[0]]])
    record = {"unit": "HU"} if _is_hounsfield(first) else {}
    return Stored(np.stack(slices).T, np.diag([-1, -1, 1, 1]) @ affine, json.dumps(record))


def open_frames(path: Path) -> tuple[Callable[[int], np.ndarray], tuple[int, ...], np.dtype]:
    """A reader of one frame by its number, and their shape and type. Values are rescaled, if the file says how."""
    header = pydicom.dcmread(path, stop_before_pixels=True)
    rescales = header.get("RescaleSlope", 1) != 1 or header.get("RescaleIntercept") or "ModalityLUTSequence" in header
    stored = np.dtype(f"{'i' if header.PixelRepresentation else 'u'}{header.BitsAllocated // 8}")
    dtype, frame = np.dtype(np.float32) if rescales else stored, _frame_reader(path, header)
    shape = int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns
    return lambda number: apply_modality_lut(frame(number), header).astype(dtype), shape, dtype


def _frame_reader(path: Path, header: pydicom.Dataset) -> Callable[[int], np.ndarray]:
    decode = _DECODERS.get(header.file_meta.TransferSyntaxUID)
    if decode is None:
        return lambda number: pixel_array(path, index=number)
    packed = cache(lambda: pydicom.dcmread(path).PixelData)

    def read(number: int) -> np.ndarray:
        frame = get_frame(packed(), number, number_of_frames=int(header.get("NumberOfFrames") or 1))
        # The codecs know of no sign, which is the highest of the stored bits.
        spare = 32 - header.BitsStored
        bits = decode(frame).astype(np.uint32) << spare
        return (bits.view(np.int32) if header.PixelRepresentation else bits) >> spare

    return read


def _is_hounsfield(header: pydicom.Dataset) -> bool:
    """The standard takes CT that names no unit as HU. Industrial scanners store grey values so, but none below 0."""
    if header.get("RescaleType"):
        return bool(header.RescaleType == "HU")
    is_ct = header.get("SOPClassUID") == pydicom.uid.CTImageStorage
    return is_ct and (float(header.get("RescaleIntercept") or 0) <= _AIR or header.PixelRepresentation == 1)


def write_series(volume: Volume, folder: Path) -> None:
    """CT images of 16 bits, with the rescaling that gives the values back. It may replace an earlier such series."""
    hounsfield, (x, y, z) = volume.record.get("unit") == "HU", volume.grid.axes()
    step = float(f"{1.01 * float(max(-volume.values.min(), volume.values.max())) / _LARGEST_STORED or 1:.3g}")
    header = _series_header(volume)
    header.RescaleSlope, header.RescaleIntercept = (max(step, 1) if hounsfield else step), 0
    header.RescaleType = "HU" if hounsfield else "US"  # the standard's "unspecified"
    with replacing_folder(folder, check_series_path) as draft:
        for index, height in enumerate(z):
            header.InstanceNumber = index + 1
            header.ImagePositionPatient = _decimals(-x[0], -y[0], height)
            stored = np.round(volume.values[..., index].T / header.RescaleSlope).astype(np.int16)
            header.set_pixel_data(stored, "MONOCHROME2", 16)  # also gives it a new instance UID
            header.save_as(draft / f"slice_{index:05}.dcm", enforce_file_format=True)
            header.remove_private_tags()  # the first slice alone has the whole record


def check_series_path(folder: Path) -> None:
    def is_ours(path: Path) -> bool:
        named = re.fullmatch(r"slice_\d{5}\.dcm", path.name) and is_dicom(path)
        return bool(named) and pydicom.dcmread(path, stop_before_pixels=True).get("Manufacturer") == _MAKER

    check_replaceable(folder, lambda: all(map(is_ours, folder.iterdir())), "a series")


def _series_header(volume: Volume) -> pydicom.Dataset:
    header, now = pydicom.Dataset(), datetime.now()
    header.SOPClassUID, header.Modality = pydicom.uid.CTImageStorage, "CT"
    header.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    for keyword in "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID":
        setattr(header, keyword, pydicom.uid.generate_uid(None))
    for keyword in _REQUIRED_BUT_UNKNOWN:
        setattr(header, keyword, None)
    header.StudyDate, header.StudyTime, header.SeriesNumber = f"{now:%Y%m%d}", f"{now:%H%M%S}", 1
    header.Manufacturer, header.SoftwareVersions = _MAKER, volume.record.get("diffnaf")
    # The comments may have 10,240 characters, which a list for each view would pass.
    brief = {key: value for key, value in volume.record.items() if key not in ("view_numbers", "geometry")}
    header.SeriesDescription, header.ImageComments = volume.record.get("method"), json.dumps(brief)
    header.private_block(_PRIVATE_GROUP, _MAKER, create=True).add_new(1, "UT", json.dumps(volume.record))
    # DICOM's frame is NIfTI's, turned half round about z.
    header.ImageOrientationPatient = [-1, 0, 0, 0, -1, 0]
    header.PixelSpacing = _decimals(*volume.grid.voxel[1::-1])
    (header.SliceThickness,) = _decimals(volume.grid.voxel[2])
    return header


def _decimals(*numbers: float) -> list[str]:
    """The format allows each 16 characters."""
    return [f"{number:.9g}" for number in numbers]
