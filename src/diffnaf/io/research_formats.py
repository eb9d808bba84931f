"""R2-Gaussian's folders and NAF's pickles. Both describe a circle in TIGRE's terms, and hold line integrals."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffnaf.errors import InputError
from diffnaf.geometry import Geometry
from diffnaf.grid import Grid
from diffnaf.io.files import naming, reading
from diffnaf.io.images import read_images
from diffnaf.io.safe_pickle import load_arrays
from diffnaf.io.selection import evenly_spread
from diffnaf.scan import Scan


def read_r2_gaussian(path: Path, views: int | None) -> Scan:
    """The training views of a meta_data.json. Its unit of length is arbitrary, and is taken as the millimetre."""
    with reading(path, "Give it in R2-Gaussian's layout."):
        meta = json.loads(path.read_bytes())
        scanner, frames = meta["scanner"], meta["proj_train"]
        frames = [frames[index] for index in evenly_spread(len(frames), views)]
        images = read_images([path.parent / frame["file_path"].replace("\\", "/") for frame in frames])
        with naming(path):
            if images.shape[1:] != tuple(scanner["nDetector"]):
                raise InputError(
                    f"nDetector is {scanner['nDetector']}, but the views are {images.shape[1:]}. Correct it."
                )
            pixel = (
                np.divide(scanner["sDetector"], images.shape[1:]) if "sDetector" in scanner else scanner["dDetector"]
            )
            voxel = np.divide(scanner["sVoxel"], scanner["nVoxel"]) if "sVoxel" in scanner else scanner["dVoxel"]
            return _circular_scan(scanner, [frame["angle"] for frame in frames], images, pixel, voxel)


def read_naf_pickle(path: Path, views: int | None) -> Scan:
    """The training views. They integrate the file's `image` over metres, so the result is `image` / 1000."""
    with reading(path, "Give a pickle in NAF's layout."), naming(path):
        scanner = load_arrays(path)
        angles, images = np.ravel(scanner["train"]["angles"]), np.asarray(scanner["train"]["projections"])
        if images.ndim != 3 or len(angles) != len(images):
            raise InputError(
                f"It has {len(angles)} angles, but projections of shape {images.shape}. Give one for each."
            )
        chosen = evenly_spread(len(images), views)
        # The loader's order is [columns, rows] and the generator's is [rows, columns]; the images tell which.
        by_rows = tuple(np.asarray(scanner["nDetector"])) == images.shape[1:] != images.shape[:0:-1]
        pixel = np.asarray(scanner["dDetector"])[:: 1 if by_rows else -1]
        return _circular_scan(scanner, angles[chosen], images[chosen], pixel, scanner["dVoxel"])


def _circular_scan(scanner: Mapping[str, Any], angles: ArrayLike, images: np.ndarray, pixel: Any, voxel: Any) -> Scan:
    if str(scanner.get("mode", "cone")).lower() != "cone":
        raise InputError(f"Its mode is '{scanner['mode']}'. Only cone-beam scans can be reconstructed.")
    # As in TIGRE, which makes these files. NAF's own loader takes the second the other way.
    sideways, upward = np.asarray(scanner.get("offDetector", (0, 0)), float)[:2]
    geometry = Geometry.circular(
        angles,
        source_to_axis=float(scanner["DSO"]),
        source_to_detector=float(scanner["DSD"]),
        pixel=tuple(pixel),
        detector_shape=images.shape[1:],
        offset=(-upward, sideways),
    )
    return Scan(geometry, images, grid=Grid(scanner["nVoxel"], voxel, scanner.get("offOrigin", 0)))
