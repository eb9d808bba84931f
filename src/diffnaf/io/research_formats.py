"""R2-Gaussian's folders and NAF's pickles. Both describe a circle in TIGRE's terms, and hold line integrals."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.io.description import Description
from diffnaf.io.files import naming, reading
from diffnaf.io.images import ImageFiles
from diffnaf.preparation.radiographs import Radiographs, Stack
from diffnaf.runtime.memory import require_memory


def read_r2_gaussian(path: Path, text: str) -> Description:
    """The training views of a meta_data.json. Its unit of length is arbitrary, and is taken as the millimetre."""
    with reading(path, "Give it in R2-Gaussian's layout."):
        meta = json.loads(text)
        scanner, frames = meta["scanner"], meta["proj_train"]
        images = ImageFiles([path.parent / frame["file_path"].replace("\\", "/") for frame in frames])
        if images.shape[1:] != tuple(scanner["nDetector"]):
            raise InputError(f"nDetector is {scanner['nDetector']}, but the views are {images.shape[1:]}. Correct it.")
        pixel = np.divide(scanner["sDetector"], images.shape[1:]) if "sDetector" in scanner else scanner["dDetector"]
        voxel = np.divide(scanner["sVoxel"], scanner["nVoxel"]) if "sVoxel" in scanner else scanner["dVoxel"]
        return _circular_scan("R2-Gaussian", path, scanner, [frame["angle"] for frame in frames], images, pixel, voxel)


def read_naf_pickle(path: Path) -> Description:
    """The training views. They integrate the file's `image` over metres, so the result is `image` / 1000."""
    with reading(path, "Give a pickle in NAF's layout."), naming(path):
        scanner = _load_arrays(path)
        angles, images = np.ravel(scanner["train"]["angles"]), np.asarray(scanner["train"]["projections"])
        if images.ndim != 3 or len(angles) != len(images):
            raise InputError(
                f"It has {len(angles)} angles, but projections of shape {images.shape}. Give one for each."
            )
        # The generator hands TIGRE [rows, columns]. NAF's loader reads [columns, rows], and some files follow that.
        by_rows = tuple(np.asarray(scanner["nDetector"])) == images.shape[1:]
        pixel = np.asarray(scanner["dDetector"])[:: 1 if by_rows else -1]
        return _circular_scan("NAF", path, scanner, angles, images, pixel, scanner["dVoxel"])


def _circular_scan(
    name: str, path: Path, scanner: Mapping[str, Any], angles: ArrayLike, images: Stack, pixel: Any, voxel: Any
) -> Description:
    mode = str(scanner.get("mode", "cone")).strip().lower()
    if mode not in ("cone", "parallel"):
        raise InputError(f"Its mode is '{mode}'. Only cone and parallel beams can be reconstructed.")
    # As in TIGRE, which makes these files. NAF's own loader takes the second the other way.
    sideways, upward = np.asarray(scanner.get("offDetector", (0, 0)), float)[:2]
    panel: dict[str, Any] = {"pixel": tuple(pixel), "detector_shape": images.shape[1:], "offset": (-upward, sideways)}
    if mode == "parallel":
        geometry = Geometry.parallel(angles, **panel)
    else:
        geometry = Geometry.circular(
            angles, source_to_axis=float(scanner["DSO"]), source_to_detector=float(scanner["DSD"]), **panel
        )
    radiographs = Radiographs(images, values="line-integral", prepared=True)
    grid = Grid(scanner["nVoxel"], voxel, scanner.get("offOrigin", 0))
    return Description(name, path, lambda: radiographs, lambda _: geometry, grid=grid)


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "buifU":
            raise InputError(f"It holds an array of {self.dtype}. Save only arrays of numbers.")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Becomes an array through `np.asarray`."""

    def __init__(self, *_: Any) -> None:
        self._values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, raw = state
        self._values = _from_buffer(raw, dtype, shape, "F" if is_fortran else "C")._values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._values.item())


def _from_buffer(raw: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> _Array:
    array, flat = _Array(), np.frombuffer(raw, dtype.dtype)
    array._values = flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)
    return array


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, raw: np.frombuffer(raw, dtype.dtype).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
    ("__builtin__", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get((module.replace("numpy._core", "numpy.core"), name))
        if stand_in is None:
            raise InputError(f"It names {module}.{name}, which could run code. Save only NumPy arrays and plain data.")
        return stand_in


def _load_arrays(path: Path) -> Any:
    """A pickle of plain data and NumPy numbers, without running anything that it names.

    Even NumPy's own constructors are not handed to the file, since a crafted dtype state can corrupt memory. Stand-ins
    collect the type code, shape and bytes, and the arrays are built here.
    """
    require_memory(2 * path.stat().st_size, "Reading it", "Save it without its reference volume and validation views.")
    with path.open("rb") as file:
        return _Unpickler(file).load()
