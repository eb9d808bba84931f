"""A stack [z, y, x] in one TIFF, with its voxel size where ImageJ and Fiji look for it."""

import json
from pathlib import Path

import numpy as np
import tifffile

from diffnaf.core.grid import Grid
from diffnaf.core.volume import Volume
from diffnaf.io.files import check_volume_size

_MM_PER_UNIT = {"cm": 10, "mm": 1, "um": 1e-3, "micron": 1e-3, "\\u00b5m": 1e-3}
_AXES = "xyz"


def read_tiff_stack(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    with tifffile.TiffFile(path) as file:
        check_volume_size(path, file.series[0].shape)
        # A stack saved page by page has a series for each.
        values = file.asarray(key=slice(None) if len(file.series) > 1 else None).T
        stated, resolution = file.imagej_metadata or {}, file.pages.first.resolution
    if stated.get("images") == 1:
        values = values[..., None]
    if (mm := _MM_PER_UNIT.get(str(stated.get("unit")).lower())) is None:
        return values, None
    voxel = mm * np.array([1 / resolution[0], 1 / resolution[1], stated.get("spacing", 1)])
    affine = Grid((1, 1, 1), voxel).affine
    affine[:3, 3] = -voxel * [stated.get(f"{axis}origin", 0) for axis in _AXES]
    return values, affine


def write_tiff_stack(volume: Volume, path: Path) -> None:
    x, y, z = voxel = volume.grid.voxel
    # ImageJ's origin is the index at which a coordinate is 0.
    origin = {f"{axis}origin": float(at) for axis, at in zip(_AXES, -volume.grid.affine[:3, 3] / voxel, strict=True)}
    shown = {"min": float(volume.values.min()), "max": float(volume.values.max())}
    metadata = {"axes": "ZYX", "unit": "mm", "spacing": z, **origin, **shown, "Info": json.dumps(volume.record)}
    tifffile.imwrite(path, volume.values.T, imagej=True, resolution=(1 / x, 1 / y), metadata=metadata)
