"""NRRD, as 3D Slicer and ITK read it."""

import json
from pathlib import Path

import nrrd
import numpy as np

from diffnaf.core.volume import Volume
from diffnaf.io.files import check_volume_size


def read_nrrd(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    check_volume_size(path, nrrd.read_header(str(path))["sizes"])
    values, header = nrrd.read(str(path))
    if values.ndim != 3 or not header.keys() & {"space directions", "spacings"}:
        return values, None
    affine = np.eye(4)
    affine[:3, :3] = (
        np.transpose(header["space directions"]) if "space directions" in header else np.diag(header["spacings"])
    )
    affine[:3, 3] = header.get("space origin", 0)
    space = header.get("space", "").lower()
    leftward, backward = space.startswith(("left", "la", "lp")), "posterior" in space or space == "lps"
    return values, np.diag([1 - 2 * leftward, 1 - 2 * backward, 1, 1]) @ affine


def write_nrrd(volume: Volume, path: Path) -> None:
    header = {
        "space": "right-anterior-superior",
        "space directions": np.diag(volume.grid.voxel),
        "space origin": volume.grid.affine[:3, 3],
        "space units": ["mm"] * 3,
        "kinds": ["domain"] * 3,
        "encoding": "raw",
        "diffnaf": json.dumps(volume.record),
    }
    with path.open("wb") as file:
        nrrd.write(file, volume.values, header)
