"""Read and write volumes, in the format that their name tells."""

import json
import logging
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.grid import Grid
from diffnaf.core.volume import Volume
from diffnaf.io.files import check_volume_size, check_writable, files_in, reading, replacing
from diffnaf.io.image_formats import DICOM, TIFF
from diffnaf.io.ome_zarr import ZARR, check_zarr_path, read_ome_zarr, write_ome_zarr
from diffnaf.io.series import stack_of_slices
from diffnaf.io.volume_files import (
    Stored,
    read_nifti,
    read_npy,
    read_nrrd,
    read_tiff_stack,
    write_nifti,
    write_npy,
    write_nrrd,
    write_tiff_stack,
)

log = logging.getLogger(__name__)

_FORMATS = {
    (".nii", ".nii.gz"): (read_nifti, write_nifti),
    TIFF: (read_tiff_stack, write_tiff_stack),
    (".nrrd",): (read_nrrd, write_nrrd),
    (".npy",): (read_npy, write_npy),
}
VOLUME_FILES = tuple(ending for endings in _FORMATS for ending in endings)


def load_volume(path: str | PathLike[str], voxel: float | None = None) -> Volume:
    """Read a file, an OME-Zarr, or a folder of DICOM or TIFF slices, with its values as they are stored.

    `voxel` is in mm, and replaces the file's own. Where a file has none, it defaults to 1 mm. The record holds
    only the unit "HU", where the file states it.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no volume at {path}. Check the path.")
    with reading(path):
        stored = _read(path)
        values, grid = _upright(stored.values, stored.affine)
    if values.ndim != 3 or not values.size or values.dtype.kind not in "buif" or not np.isfinite(values).all():
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}. Give a 3D volume of finite numbers.")
    if grid is None and voxel is None:
        log.info("Taking the voxels of %s as 1 mm.", path.name)
    if grid is None or voxel is not None:
        grid = Grid(values.shape, 1.0 if voxel is None else voxel)
    unit = {"unit": "HU"} if '"unit": "HU"' in stored.record else {}
    return Volume(np.ascontiguousarray(values, np.float32), grid, unit)


def load_series(path: str | PathLike[str]) -> list[Volume]:
    """The frames of a file that `reconstruct_series` wrote. A single volume is one frame."""
    path = Path(path)
    with reading(path, "Check the path."):
        stored = _read(path)
        if stored.values.ndim != 4:
            return [load_volume(path)]
        frames = stored.values if path.suffix.lower() == ".npy" else np.moveaxis(stored.values, -1, 0)
        upright = [_upright(frame, stored.affine) for frame in frames]
    unit = {"unit": "HU"} if '"unit": "HU"' in stored.record else {}
    return [Volume(values, grid or Grid(values.shape), unit) for values, grid in upright]


def save_volume(volume: Volume, path: str | PathLike[str]) -> None:
    """Write .nii.gz, .nii, .tif, .nrrd, .npy, .ome.zarr, or a folder of DICOM slices whose name ends in .dcm.

    Each is written atomically, and holds the volume's record. That of a .npy lies beside it, under its name plus .json.
    The values may be a memory-mapped file of any size.
    """
    path, name = Path(path), Path(path).name.lower()
    check_volume_path(path)
    if name.endswith(DICOM):
        from diffnaf.io.dicom import write_series

        write_series(volume, path)
        return
    if name.endswith(ZARR):
        write_ome_zarr([volume.values], volume.grid, volume.record, path)
        return
    with replacing(path) as draft:
        next(write for endings, (_, write) in _FORMATS.items() if name.endswith(endings))(volume, draft)
    save_record_beside(volume.record, path)


def save_record_beside(record: dict[str, Any], path: Path) -> None:
    """Only a .npy has no room for it."""
    if path.name.lower().endswith(".npy") and record:
        with replacing(path.with_name(path.name + ".json")) as draft:
            draft.write_text(json.dumps(record, indent=2))


def check_volume_path(path: Path) -> None:
    if path.name.lower().endswith(DICOM):
        from diffnaf.io.dicom import check_series_path

        check_series_path(path)
    elif path.name.lower().endswith(ZARR):
        check_zarr_path(path)
    elif path.name.lower().endswith(VOLUME_FILES):
        check_writable(path)
    else:
        raise InputError(
            f"Cannot tell which format {path} should have. End its name in .nii.gz, .nii, .tif, .nrrd, .npy or "
            ".ome.zarr, or in .dcm for a folder of DICOM slices."
        )


def _read(path: Path) -> Stored:
    if path.name.lower().endswith(ZARR):
        return read_ome_zarr(path)
    if path.is_dir():
        if paths := files_in(path, TIFF):
            slices = stack_of_slices(paths)
            check_volume_size(path, slices.shape)
            return Stored(np.stack(list(slices[range(len(slices))])).T)
        from diffnaf.io.dicom import read_series

        return read_series(path)
    for endings, (read, _) in _FORMATS.items():
        if path.name.lower().endswith(endings):
            return read(path)
    raise InputError(
        f"{path} is not a known kind of volume. Give NIfTI, TIFF, NRRD, .npy, OME-Zarr, or a folder of DICOM or TIFF "
        "slices."
    )


def _upright(values: np.ndarray, affine: np.ndarray | None) -> tuple[np.ndarray, Grid | None]:
    """Flip and exchange axes to follow the affine's frame. An oblique volume is taken along its nearest axes."""
    if values.ndim != 3 or affine is None:
        return values, None
    centre = nibabel.affines.apply_affine(affine, (np.array(values.shape) - 1) / 2)
    orientation = nibabel.io_orientation(affine)
    values = nibabel.apply_orientation(values, orientation)
    return values, Grid(values.shape, nibabel.affines.voxel_sizes(affine)[orientation[:, 0].argsort()], centre)
