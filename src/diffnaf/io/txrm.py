"""Zeiss's .txrm as a container: an OLE file with a stream for each image, and for each list of numbers."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError

TXRM = (".txrm",)
FLATS = "flats"  # the name of that stack; the views have none
_TYPES: dict[int, np.dtype] = {5: np.dtype("<u2"), 10: np.dtype("<f4")}
_IMAGES_PER_FOLDER = 100


class Txrm:
    """The file stays open until `closing` ends."""

    def __init__(self, path: Path, closing: ExitStack) -> None:
        import olefile

        self._file = closing.enter_context(olefile.OleFileIO(str(path)))

    def numbers(self, *names: str, dtype: str = "<f4") -> np.ndarray:
        """Of the first stream that it has. Empty if it has none."""
        name = next(filter(self._file.exists, names), None)
        return np.frombuffer(b"" if name is None else self._file.openstream(name).read(), dtype)

    def first(self, *names: str, dtype: str = "<f4") -> float:
        if not len(found := self.numbers(*names, dtype=dtype)):
            raise InputError(f"It has no entry {names[0]}. Give a tomography scan's .txrm.")
        return found[0].item()

    def streams(self, stack: str | None) -> list[str]:
        """Those of the views, or of the `FLATS`. A scan that was stopped has fewer than it states."""
        if stack != FLATS:
            names = (f"ImageData{n // _IMAGES_PER_FOLDER + 1}/Image{n + 1}" for n in count())
        elif self._file.exists("ReferenceData/Image"):
            return ["ReferenceData/Image"]
        else:
            names = (f"MultiReferenceData/Image{n}" for n in count(1))
        return list(takewhile(self._file.exists, names))

    def images(self, stack: str | None) -> tuple[Callable[[int], np.ndarray], tuple[int, ...], np.dtype]:
        """A reader of one image by its number, and their shape and type."""
        streams = self.streams(stack)
        shape = [int(self.first(f"ImageInfo/Image{side}", dtype="<u4")) for side in ("Height", "Width")]
        home = streams[0].partition("/")[0] if streams and stack == FLATS else "ImageInfo"
        if (code := int(self.first(f"{home}/DataType", dtype="<u4"))) not in _TYPES:
            raise InputError(f"Its images are of the unknown type {code}. Export them, and write a scan.toml.")

        def read(number: int) -> np.ndarray:
            return self.numbers(streams[number], dtype=_TYPES[code].str).reshape(shape)

        return read, (len(streams), *shape), _TYPES[code]
