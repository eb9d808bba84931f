"""Images in one file or many, read one at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
import numpy as np
import tifffile

from diffnaf.core.errors import InputError
from diffnaf.io.files import reading
from diffnaf.io.metaimage import METAIMAGE, MetaImage

TIFF = (".tif", ".tiff")
IMAGE_FILES = (*TIFF, ".png")
HDF5 = (".h5", ".hdf5", ".hdf", ".nxs")
MOST_PIXELS = 8192**2
PREPARED = "diffnaf line integrals 1"  # the description in a TIFF that `save_scan` wrote


@dataclass(frozen=True)
class Raw:
    """How the bytes of a file with no format are laid out."""

    shape: tuple[int, int]
    dtype: np.dtype
    header_bytes: int = 0


class ImageFiles:
    """[image, row, column], in the files' own number type. Indexing with numbers yields those images in turn.

    Every file holds as many images as the first. `dataset` is their place within HDF5 files.
    """

    def __init__(self, paths: Sequence[Path], dataset: str | None = None, raw: Raw | None = None) -> None:
        self.paths, self._dataset, self._raw = paths, dataset, raw
        with reading(paths[0]), ExitStack() as closing:
            self._in_each, self.dtype = self._open(paths[0], closing)[1:]
        self.shape = (len(paths) * self._in_each[0], *self._in_each[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, numbers: Iterable[int]) -> Iterator[np.ndarray]:
        for file, places in groupby((divmod(number, self._in_each[0]) for number in numbers), lambda pair: pair[0]):
            path = self.paths[file]
            with reading(path), ExitStack() as closing:
                images, shape, dtype = self._open(path, closing)
                if (shape, dtype) != (self._in_each, self.dtype):
                    raise InputError(
                        f"{path} is {dtype} of shape {shape}, but {self.paths[0].name} is {self.dtype} of shape "
                        f"{self._in_each}. Keep only images of one kind together."
                    )
                yield from (_grey(np.asarray(images(place)), path) for _, place in places)

    def without(self, paths: Collection[Path]) -> "ImageFiles":
        return ImageFiles([path for path in self.paths if path not in paths], self._dataset, self._raw)

    def are_prepared(self) -> bool:
        if self._raw is not None or self.paths[0].suffix != ".tif":
            return False
        with tifffile.TiffFile(self.paths[0]) as file:
            return file.pages.first.description == PREPARED

    def _open(self, path: Path, closing: ExitStack) -> tuple[Any, tuple[int, ...], np.dtype]:
        """A function from a number to that image, and the shape and type of them all. No pixel is decoded yet."""
        suffix = path.suffix.lower()
        if self._raw is None and suffix in TIFF:
            images, shape, dtype = _open_tiff(closing.enter_context(tifffile.TiffFile(path)))
        elif self._raw is None and suffix == ".png":
            picture = closing.enter_context(imageio.imopen(path, "r", plugin="pillow"))
            properties = picture.properties(index=0)
            images, shape, dtype = lambda _: picture.read(index=0), (1, *properties.shape[:2]), properties.dtype
        else:
            array = self._array(path, closing)
            images, shape, dtype = array.__getitem__, array.shape, array.dtype
            if len(shape) == 2:
                images, shape = lambda _: array[:], (1, *shape)
        if len(shape) != 3 or not prod(shape) or dtype is None or dtype.kind not in "buif":
            raise InputError(f"{path} holds {dtype} of shape {shape}. Save greyscale images, as [view, row, column].")
        if prod(shape[1:]) > MOST_PIXELS:
            raise InputError(f"{path} has {shape[1]} x {shape[2]} pixels. Bin it to the limit of 8192 x 8192.")
        return images, shape, dtype.newbyteorder("=")

    def _array(self, path: Path, closing: ExitStack) -> Any:
        suffix = path.suffix.lower()
        if self._raw is not None:
            return _open_raw(path, self._raw)
        if suffix == ".npy":
            return np.load(path, mmap_mode="r")
        if suffix in METAIMAGE:
            return MetaImage(path).pixels()
        if suffix in HDF5:
            return _open_hdf5(path, self._dataset, closing)
        raise InputError(
            f"{path} is not TIFF, PNG, .npy, HDF5 or MetaImage. For raw bytes, state raw_shape and raw_type."
        )


def _open_tiff(file: tifffile.TiffFile) -> tuple[Any, tuple[int, ...], np.dtype | None]:
    page, series = file.pages.first, file.series[0]
    if series.ndim == 3 and series.axes.endswith("YX") and len(file.series) == 1 and len(file.pages) == 1:
        # ImageJ's large stacks, and three or four images that were saved as the planes of one.
        return file.asarray(out="memmap").__getitem__, series.shape, page.dtype
    pages = [other for other in file.pages if not getattr(other, "is_reduced", False)] or [page]
    return lambda number: pages[number].asarray(), (len(pages), page.imagelength, page.imagewidth), page.dtype


def _open_raw(path: Path, raw: Raw) -> np.ndarray:
    each, stored = raw.dtype.itemsize * prod(raw.shape), path.stat().st_size - raw.header_bytes
    if stored <= 0 or stored % each:
        raise InputError(
            f"{path} has {stored} bytes after its header, which is no whole number of images of {each} bytes. Check "
            "raw_shape, raw_type and raw_header_bytes."
        )
    return np.memmap(path, raw.dtype, "r", raw.header_bytes, (stored // each, *raw.shape))


def _open_hdf5(path: Path, dataset: str | None, closing: ExitStack) -> Any:
    import h5py

    file = closing.enter_context(h5py.File(path, "r"))
    if dataset is not None and isinstance(file.get(dataset), h5py.Dataset):
        return file[dataset]
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if getattr(item, "ndim", 0) in (2, 3) else None)
    if dataset is None and len(names) == 1:
        return file[names[0]]
    raise InputError(f"Name one of the datasets of images in {path}, as '{path.name}:/name': {', '.join(names[:20])}.")


def _grey(image: np.ndarray, path: Path) -> np.ndarray:
    if image.ndim == 3 and image.shape[2] <= 4 and (image.shape[2] < 3 or (image[..., :3] == image[..., :1]).all()):
        return image[..., 0]  # grey, saved with alpha or as colour
    if image.ndim != 2:
        raise InputError(f"{path} is in colour. Save greyscale images.")
    return image
