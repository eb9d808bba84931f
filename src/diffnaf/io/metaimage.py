"""ITK's MetaImage: a text header with the pixels behind it (.mha) or in a file of their own (.mhd)."""

import zlib
from math import prod
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats
from diffnaf.io.files import naming, reading
from diffnaf.io.text import Entries, to_number
from diffnaf.runtime.memory import require_memory

METAIMAGE = (".mha", ".mhd")
_LONGEST_HEADER = 2**16
_TYPES = {"uchar": "u1", "char": "i1", "ushort": "u2", "short": "i2", "uint": "u4", "int": "i4"}
_TYPES |= {"float": "f4", "double": "f8"}


class MetaImage:
    def __init__(self, path: Path) -> None:
        with reading(path), path.open("rb") as file:
            start = file.read(_LONGEST_HEADER)
        # ElementDataFile is the header's last line.
        self._end = start.find(b"\n", start.lower().find(b"elementdatafile")) + 1 or len(start)
        self._path, self._entries = path, Entries(path, start[: self._end].decode(errors="replace"))
        with naming(path):
            self.shape = tuple(int(size) for size in self._numbers("", "DimSize")[::-1])

    def placement(self) -> tuple[Floats, Floats]:
        """In the image's own two coordinates: its first pixel, and the steps to the next column and row."""
        count = len(self.shape)
        with naming(self._path), reading(self._path):
            spacing = self._numbers("1 1", "ElementSpacing", "ElementSize")[:2]
            axes = self._numbers(" ".join(map(str, np.eye(count).flat)), "TransformMatrix", "Rotation", "Orientation")
            first = self._numbers("0 0", "Offset", "Position", "Origin")[:2]
            return first, axes.reshape(count, count)[:2, :2] * spacing[:, None]

    def pixels(self) -> np.ndarray:
        entries = self._entries
        with naming(self._path):
            kind, name = entries.text("ElementType"), entries.text("ElementDataFile")
            code = _TYPES.get(kind.lower().removeprefix("met_"))
            if code is None or entries.number("ElementNumberOfChannels", default=1) != 1 or name.upper() == "LIST":
                raise InputError(f"Its pixels ({kind}, in {name}) cannot be read. Save one stack of grey values.")
            skipped = int(entries.number("HeaderSize", default=0))
        dtype = np.dtype((">" if self._is("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<") + code)
        size, local = dtype.itemsize * prod(self.shape), name.upper() == "LOCAL"
        source = self._path if local else self._path.parent / name
        with reading(source):
            offset = source.stat().st_size - size if skipped < 0 else self._end if local else skipped
            if not self._is("CompressedData"):
                return np.memmap(source, dtype, "r", offset, self.shape)
            require_memory(2 * size, f"Reading {source}", "Save it uncompressed.")
            unpacked = zlib.decompressobj().decompress(np.memmap(source, "u1", "r", offset).data, max(size, 1))
            return np.frombuffer(unpacked, dtype).reshape(self.shape)

    def _is(self, *keys: str) -> bool:
        return self._entries.text(*keys, default="").lower() == "true"

    def _numbers(self, default: str, *keys: str) -> Floats:
        return np.array([to_number(word) for word in self._entries.text(*keys, default=default or None).split()])
