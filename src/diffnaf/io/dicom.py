"""A folder of DICOM slices."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.pixels import apply_modality_lut, pixel_array

from diffnaf.errors import InputError
from diffnaf.io.files import files_in, reading
from diffnaf.memory import require_memory


def read_series(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Rescaled values [column, row, slice], and their affine in NIfTI's frame (right, anterior, superior)."""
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
    require_memory(16 * first.Rows * first.Columns * len(headers), f"Reading {folder}", "Crop or shrink the volume.")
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
            slices.append(apply_modality_lut(pixel_array(path), headers[path]).astype(np.float32))
    between_rows, between_columns = map(float, first.PixelSpacing)
    affine = np.eye(4)
    affine[:3] = np.column_stack([between_columns * along_row, between_rows * down_column, step, positions[paths[0]]])
    return np.stack(slices).T, np.diag([-1, -1, 1, 1]) @ affine
