"""Read volumes from NIfTI, DICOM series, TIFF stacks and .npy; write them as NIfTI and .npy."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import tifffile

from diffnaf.errors import InputError
from diffnaf.grid import Grid
from diffnaf.io.files import check_writable, files_in, reading, replacing
from diffnaf.io.images import TIFF, read_images
from diffnaf.memory import require_memory
from diffnaf.volume import Volume

log = logging.getLogger(__name__)

NIFTI = (".nii", ".nii.gz")
VOLUME_FILES = (*NIFTI, ".npy", *TIFF)
_MM_PER_UNIT = {"meter": 1e3, "micron": 1e-3}


def load_volume(path: str | PathLike[str], voxel: float | None = None) -> Volume:
    """Read a file, or a folder of DICOM or TIFF slices, with its values as they are stored.

    `voxel` is in mm, and replaces the file's own. TIFF and .npy have none: theirs defaults to 1 mm.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no volume at {path}. Check the path.")
    with reading(path):
        values, grid = _read(path)
    if values.ndim != 3 or not values.size or values.dtype.kind not in "buif" or not np.isfinite(values).all():
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}. Give a 3D volume of finite numbers.")
    if grid is None and voxel is None:
        log.info("Taking the voxels of %s as 1 mm.", path.name)
    if grid is None or voxel is not None:
        grid = Grid(values.shape, 1.0 if voxel is None else voxel)
    return Volume(np.ascontiguousarray(values, np.float32), grid)


def save_volume(volume: Volume, path: str | PathLike[str]) -> None:
    """Write .nii or .nii.gz, with an affine to mm in the scan's frame, or .npy; atomically, as float32 [x, y, z]."""
    path = Path(path)
    check_volume_path(path)
    values = volume.values.astype(np.float32, copy=False)
    with replacing(path) as draft:
        if path.name.lower().endswith(NIFTI):
            image = nibabel.Nifti1Image(values, volume.grid.affine)
            image.header.set_xyzt_units("mm")
            image.set_qform(volume.grid.affine, "scanner")
            image.set_sform(volume.grid.affine, "scanner")
            image.to_file_map(image.make_file_map({"image": str(draft)}))
        else:
            with draft.open("wb") as file:
                np.save(file, values)


def check_volume_path(path: Path) -> None:
    if not path.name.lower().endswith((*NIFTI, ".npy")):
        raise InputError(f"Cannot tell which format {path} should have. End its name in .nii.gz, .nii or .npy.")
    check_writable(path)


def _read(path: Path) -> tuple[np.ndarray, Grid | None]:
    name = path.name.lower()
    if path.is_dir():
        if slices := files_in(path, TIFF):
            return read_images(slices).T, None
        from diffnaf.io.dicom import read_series

        return _upright(*read_series(path))
    if name.endswith(NIFTI):
        image: Any = nibabel.load(path)
        _check_size(path, image.shape)
        scale = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
        image = nibabel.squeeze_image(image)
        return _upright(image.get_fdata(dtype=np.float32), np.diag([scale, scale, scale, 1]) @ image.affine)
    if name.endswith(TIFF):
        with tifffile.TiffFile(path) as file:
            _check_size(path, file.series[0].shape)
            # A stack saved page by page has a series for each.
            return file.asarray(key=slice(None) if len(file.series) > 1 else None).T, None
    if name.endswith(".npy"):
        stored = np.load(path, mmap_mode="r")
        _check_size(path, stored.shape)
        return np.array(stored), None
    raise InputError(
        f"{path} is not a known kind of volume. Give NIfTI, TIFF, .npy, or a folder of DICOM or TIFF slices."
    )


def _upright(values: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, Grid | None]:
    """Flip and exchange axes to follow the affine's frame. An oblique volume is taken along its nearest axes."""
    if values.ndim != 3:
        return values, None
    centre = nibabel.affines.apply_affine(affine, (np.array(values.shape) - 1) / 2)
    orientation = nibabel.io_orientation(affine)
    values = nibabel.apply_orientation(values, orientation)
    return values, Grid(values.shape, nibabel.affines.voxel_sizes(affine)[orientation[:, 0].argsort()], centre)


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    require_memory(16 * np.prod(shape, dtype=float), f"Reading {path}", "Crop or shrink the volume.")
