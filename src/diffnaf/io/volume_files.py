"""Volumes in one file: NIfTI, ImageJ's TIFF, NRRD and .npy.

The values may be a mapped file that is larger than the memory, so each is written a slice at a time.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import nrrd
import numpy as np
import tifffile

from diffnaf.core.grid import Grid
from diffnaf.core.volume import Volume
from diffnaf.io.files import check_volume_size
from diffnaf.io.text import MM_PER_UNIT, read_text

_AXES = "xyz"


class Stored(NamedTuple):
    """Values [x, y, z]. `affine` is in mm and in NIfTI's frame: right, anterior, superior. `record` is JSON."""

    values: np.ndarray
    affine: np.ndarray | None = None
    record: str = ""


def slices_of(values: np.ndarray) -> Iterator[np.ndarray]:
    """[y, x], along z."""
    return (np.ascontiguousarray(image, "<f4") for image in values.T)


def read_nifti(path: Path) -> Stored:
    image: Any = nibabel.load(path)
    check_volume_size(path, image.shape)
    scale = MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    record = b"".join(part.content for part in image.header.extensions).decode(errors="replace")
    image = nibabel.squeeze_image(image)
    return Stored(image.get_fdata(dtype=np.float32), np.diag([scale, scale, scale, 1]) @ image.affine, record)


def nifti_image(values: np.ndarray, grid: Grid, record: dict[str, Any]) -> nibabel.Nifti1Image:
    image = nibabel.Nifti1Image(values, grid.affine)
    image.header.set_xyzt_units("mm")
    image.set_qform(grid.affine, "scanner")
    image.set_sform(grid.affine, "scanner")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", json.dumps(record).encode()))
    return image


def write_nifti(volume: Volume, path: Path) -> None:
    image = nifti_image(volume.values, volume.grid, volume.record)
    image.to_file_map(image.make_file_map({"image": str(path)}))


def read_tiff_stack(path: Path) -> Stored:
    with tifffile.TiffFile(path) as file:
        check_volume_size(path, file.series[0].shape)
        # A stack saved page by page has a series for each.
        values = file.asarray(key=slice(None) if len(file.series) > 1 else None).T
        stated, resolution = file.imagej_metadata or {}, file.pages.first.resolution
    if stated.get("images") == 1:
        values = values[..., None]
    if (mm := MM_PER_UNIT.get(str(stated.get("unit")).casefold())) is None:
        return Stored(values)
    voxel = mm * np.array([1 / resolution[0], 1 / resolution[1], stated.get("spacing", 1)])
    affine = Grid((1, 1, 1), voxel).affine
    affine[:3, 3] = -voxel * [stated.get(f"{axis}origin", 0) for axis in _AXES]
    return Stored(values, affine, str(stated.get("Info", "")))


def imagej_options(grid: Grid, record: dict[str, Any], shown: tuple[float, float]) -> dict[str, Any]:
    """For tifffile: a stack [z, y, x], with its voxel size where ImageJ and Fiji look for it.

    ITK takes only TIFF's own units of resolution, and ImageJ the description's, so both are the centimetre.
    """
    x, y, z = (side / MM_PER_UNIT["cm"] for side in grid.voxel)
    # ImageJ's origin is the index at which a coordinate is 0.
    origin = {f"{axis}origin": float(at) for axis, at in zip(_AXES, -grid.affine[:3, 3] / grid.voxel, strict=True)}
    metadata = {"axes": "ZYX", "unit": "cm", "spacing": z, **origin, "min": shown[0], "max": shown[1]}
    options = {"imagej": True, "dtype": np.float32, "resolution": (1 / x, 1 / y), "resolutionunit": "CENTIMETER"}
    return options | {"metadata": metadata | {"Info": json.dumps(record)}}


def write_tiff_stack(volume: Volume, path: Path) -> None:
    shown = float(volume.values.min()), float(volume.values.max())
    options = imagej_options(volume.grid, volume.record, shown)
    tifffile.imwrite(path, slices_of(volume.values), shape=volume.grid.shape[::-1], **options)


def read_nrrd(path: Path) -> Stored:
    check_volume_size(path, nrrd.read_header(str(path))["sizes"])
    values, header = nrrd.read(str(path))
    if values.ndim != 3 or not header.keys() & {"space directions", "spacings"}:
        return Stored(values)
    affine = np.eye(4)
    affine[:3, :3] = (
        np.transpose(header["space directions"]) if "space directions" in header else np.diag(header["spacings"])
    )
    affine[:3, 3] = header.get("space origin", 0)
    space = header.get("space", "").lower()
    leftward, backward = space.startswith(("left", "la", "lp")), "posterior" in space or space == "lps"
    units = header.get("space units") or header.get("units") or ["mm"] * 3
    mm = np.array([MM_PER_UNIT.get(unit.casefold(), 1.0) for unit in units]) * (1 - 2 * leftward, 1 - 2 * backward, 1)
    return Stored(values, np.diag([*mm, 1]) @ affine, header.get("diffnaf", ""))


def write_nrrd(volume: Volume, path: Path) -> None:
    """By hand, since pynrrd copies all the values to write them."""
    header = {
        "type": "float",
        "dimension": 3,
        "space": "right-anterior-superior",
        "sizes": nrrd.format_number_list(np.array(volume.grid.shape)),
        "space directions": nrrd.format_matrix(np.diag(volume.grid.voxel)),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "raw",
        "space units": '"mm" "mm" "mm"',
        "space origin": nrrd.format_vector(volume.grid.affine[:3, 3]),
    }
    fields = "".join(f"{name}: {value}\n" for name, value in header.items())
    with path.open("wb") as file:
        file.write(f"NRRD0005\n{fields}diffnaf:={json.dumps(volume.record)}\n\n".encode("ascii"))
        file.writelines(image.data for image in slices_of(volume.values))


def read_npy(path: Path) -> Stored:
    stored = np.load(path, mmap_mode="r")
    check_volume_size(path, stored.shape)
    beside = path.with_name(path.name + ".json")
    return Stored(np.array(stored), record=read_text(beside) if beside.is_file() else "")


def write_npy(volume: Volume, path: Path) -> None:
    """Values that do not lie in C order are stored in Fortran's, so that they too are taken along z."""
    with path.open("wb") as file:
        if volume.values.flags.c_contiguous:
            np.save(file, volume.values)
        else:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": True, "shape": volume.grid.shape}
            )
            file.writelines(image.data for image in slices_of(volume.values))
