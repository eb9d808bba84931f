"""NIfTI, in its own frame: right, anterior, superior."""

import json
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from diffnaf.core.volume import Volume
from diffnaf.io.files import check_volume_size

_MM_PER_UNIT = {"meter": 1e3, "micron": 1e-3}


def read_nifti(path: Path) -> tuple[np.ndarray, np.ndarray]:
    image: Any = nibabel.load(path)
    check_volume_size(path, image.shape)
    scale = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    image = nibabel.squeeze_image(image)
    return image.get_fdata(dtype=np.float32), np.diag([scale, scale, scale, 1]) @ image.affine


def write_nifti(volume: Volume, path: Path) -> None:
    image = nibabel.Nifti1Image(volume.values, volume.grid.affine)
    image.header.set_xyzt_units("mm")
    image.set_qform(volume.grid.affine, "scanner")
    image.set_sform(volume.grid.affine, "scanner")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", json.dumps(volume.record).encode()))
    image.to_file_map(image.make_file_map({"image": str(path)}))
