"""Read a pickle of plain data and NumPy numbers without running anything that it names.

Even NumPy's own constructors are not handed to the file, since a crafted dtype state can corrupt memory. Stand-ins
collect the type code, shape and bytes, and the arrays are built here.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.runtime.memory import require_memory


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


def load_arrays(path: Path) -> Any:
    require_memory(2 * path.stat().st_size, "Reading it", "Save it without its reference volume and validation views.")
    with path.open("rb") as file:
        return _Unpickler(file).load()
