"""A series of volumes in one file, written frame by frame: 4D NIfTI, an ImageJ hyperstack, .npy or OME-Zarr."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import tifffile

from diffnaf.core.errors import InputError
from diffnaf.core.grid import Grid
from diffnaf.io.files import check_writable, replacing
from diffnaf.io.image_formats import TIFF
from diffnaf.io.ome_zarr import ZARR, check_zarr_path, write_ome_zarr
from diffnaf.io.volume_files import imagej_options, nifti_image, slices_of
from diffnaf.io.volumes import save_record_beside


@dataclass(frozen=True)
class Film:
    """`frames` yields `count` arrays [x, y, z], about `interval` seconds apart if that is known."""

    frames: Iterable[np.ndarray]
    count: int
    grid: Grid
    record: dict[str, Any]
    interval: float | None
    value_range: tuple[float, float]


def _write_nifti(film: Film, path: Path) -> None:
    image = nifti_image(np.broadcast_to(np.float32(0), (*film.grid.shape, film.count)), film.grid, film.record)
    image.header.set_xyzt_units("mm", "sec" if film.interval else None)
    image.header.set_zooms((*film.grid.voxel, film.interval or 1))
    with nibabel.openers.ImageOpener(str(path), "wb") as file:
        image.header.write_to(file)  # which sets the data's offset to where it ends
        for values in film.frames:
            file.write(values.tobytes("F"))


def _write_hyperstack(film: Film, path: Path) -> None:
    options = imagej_options(film.grid, film.record, film.value_range)
    options["metadata"] |= {"axes": "TZYX"} | ({"finterval": film.interval} if film.interval else {})
    slices = (image for values in film.frames for image in slices_of(values))
    tifffile.imwrite(path, slices, shape=(film.count, *film.grid.shape[::-1]), **options)


def _write_npy(film: Film, path: Path) -> None:
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (film.count, *film.grid.shape)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for values in film.frames:
            values.tofile(file)


_WRITERS = {(".nii", ".nii.gz"): _write_nifti, TIFF: _write_hyperstack, (".npy",): _write_npy}


def check_film_path(path: Path) -> None:
    if path.name.lower().endswith(ZARR):
        check_zarr_path(path)
    elif any(map(path.name.lower().endswith, _WRITERS)):
        check_writable(path)
    else:
        raise InputError(f"{path} cannot hold a series. End its name in .nii.gz, .nii, .tif, .npy or .ome.zarr.")


def save_film(film: Film, path: Path) -> None:
    if path.name.lower().endswith(ZARR):
        write_ome_zarr(film.frames, film.grid, film.record, path, film.count, film.interval)
        return
    with replacing(path) as draft:
        next(write for endings, write in _WRITERS.items() if path.name.lower().endswith(endings))(film, draft)
    save_record_beside(film.record, path)
