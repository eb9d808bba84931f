"""Open one file of images, in the format that its name tells."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageFile
from scipy.ndimage import gaussian_filter

from diffnaf.core.errors import InputError
from diffnaf.io.metaimage import METAIMAGE, MetaImage
from diffnaf.io.txrm import TXRM, Txrm

TIFF = (".tif", ".tiff")
JPEG = (".jpg", ".jpeg")
IMAGE_FILES = (*TIFF, ".png", ".bmp", *JPEG)
HDF5 = (".h5", ".hdf5", ".hdf", ".nxs", ".nx")
DICOM = (".dcm", ".dicom")
MOST_PIXELS = 8192**2
_FEWEST_BANDS, _NARROWEST_BAND, _SMOOTHINGS = 6, 4, 3  # a mask has fewer bands
_RAMP_STEP = 8  # of 255: the mean change of colour from one entry of a look-up table to the next


@dataclass(frozen=True)
class Raw:
    """How the bytes of a file with no format are laid out."""

    shape: tuple[int, int]
    dtype: np.dtype
    header_bytes: int = 0


@dataclass(frozen=True)
class Opened:
    """`read` decodes the image of a number. `black` is the largest value, in a file that shows it as black."""

    read: Callable[[int], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype
    black: int | None = None
    description: str = ""


def open_images(path: Path, closing: ExitStack, dataset: str | None = None, raw: Raw | None = None) -> Opened:
    """As [image, row, column], in the machine's byte order. The file stays open until `closing` ends.

    `dataset` is a stack within the file. DICOM files often have no ending, and then it is that of DICOM.
    """
    suffix = path.suffix.lower()
    if raw is None and suffix in TIFF:
        opened = _open_tiff(closing.enter_context(tifffile.TiffFile(path)))
    elif raw is None and suffix in IMAGE_FILES:
        opened = _open_picture(path, closing.enter_context(Image.open(path)))
    elif raw is None and suffix in TXRM:
        opened = Opened(*Txrm(path, closing).images(dataset))
    elif raw is None and (suffix in DICOM or dataset in DICOM):
        from diffnaf.io.dicom import open_frames

        opened = Opened(*open_frames(path))
    else:
        array = _open_array(path, closing, dataset, raw)
        opened = Opened(array.__getitem__, array.shape, array.dtype)
        if array.ndim == 2:
            opened = Opened(lambda _: array[:], (1, *array.shape), array.dtype)
    shape, dtype = opened.shape, opened.dtype
    if len(shape) != 3 or not prod(shape) or dtype.kind not in "buif":
        raise InputError(f"{path} holds {dtype} of shape {shape}. Save greyscale images, as [view, row, column].")
    if prod(shape[1:]) > MOST_PIXELS:
        raise InputError(f"{path} has {shape[1]} x {shape[2]} pixels. Bin it to the limit of 8192 x 8192.")
    return replace(opened, read=lambda n: _grey(np.asarray(opened.read(n)), path), dtype=dtype.newbyteorder("="))


def _open_tiff(file: tifffile.TiffFile) -> Opened:
    page, series = file.pages.first, file.series[0]
    pages = [other for other in file.pages if not getattr(other, "is_reduced", False)] or [page]
    dtype, shape = page.dtype or np.dtype(object), (len(pages), page.imagelength, page.imagewidth)
    opened = Opened(lambda number: pages[number].asarray(), shape, dtype, description=page.description)
    if series.ndim == 3 and series.axes.endswith("YX") and len(file.series) == 1 and len(file.pages) == 1:
        # ImageJ's large stacks, and three or four images that were saved as the planes of one.
        planes = file.asarray(out="memmap")
        is_grey = page.photometric == tifffile.PHOTOMETRIC.RGB and (planes[1:3] == planes[0]).all()
        opened = replace(opened, read=planes.__getitem__, shape=(1, *shape[1:]) if is_grey else series.shape)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and dtype.kind == "u":
        return replace(opened, black=2**page.bitspersample - 1)
    # ImageJ's palette only colours the readings on the screen.
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not file.is_imagej:
        eight_bits = dtype.itemsize == 1 and page.colormap.max() > 255  # the format's entries have 16
        return _through_palette(opened, (page.colormap.T >> 8 * eight_bits).astype(dtype))
    return opened


def _open_picture(path: Path, picture: ImageFile.ImageFile) -> Opened:
    shape = (1, picture.height, picture.width)
    if picture.format == "PNG" and picture.mode.startswith("RGB") and ";16" in str(picture.tile[0].args):
        import imagecodecs  # Pillow would drop the lower 8 bits

        return Opened(lambda _: imagecodecs.png_decode(path.read_bytes()), shape, np.dtype(np.uint16))
    opened = Opened(lambda _: np.asarray(picture), shape, np.asarray(Image.new(picture.mode, (1, 1))).dtype)
    if picture.mode == "P":
        return _through_palette(opened, np.array(picture.getpalette(), np.uint8).reshape(-1, 3))
    return opened


def _through_palette(opened: Opened, palette: np.ndarray) -> Opened:
    """`palette` is [entry, 3]. A smooth run of colours only colours the readings; other palettes hold the pixels."""
    top, grey = np.iinfo(palette.dtype).max, (palette == palette[:, :1]).all()
    if grey and np.array_equal(palette[::-1, 0], np.arange(top + 1)):
        return replace(opened, black=top)
    used = np.trim_zeros(palette, "b", axis=0).astype(float)
    if not grey and np.abs(np.diff(used, axis=0)).mean() < _RAMP_STEP / 255 * top and len(used) > 0.9 * top:
        return opened

    def read(number: int) -> np.ndarray:
        entries = opened.read(number).astype(np.intp)
        shown = palette[np.flatnonzero(np.bincount(entries.ravel()))]
        return _without_bands(palette[entries, 0]) if (shown == shown[:, :1]).all() else palette[entries]

    return replace(opened, read=read)


def _without_bands(image: np.ndarray) -> np.ndarray:
    """A palette of a few greys cuts slopes into bands, which would become shells in the volume.

    They are smoothed, but each pixel stays nearest to its own grey, and each band keeps its mean.
    """
    counts = np.bincount(image.ravel())
    greys = np.flatnonzero(counts)
    if len(greys) < _FEWEST_BANDS or np.median(np.diff(greys)) < _NARROWEST_BAND:
        return image
    bands, edges = greys.searchsorted(image), np.r_[greys[0], (greys[1:] + greys[:-1]) / 2, greys[-1]]
    edges[[0, -1]] += edges[[0, -1]] - edges[[1, -2]]
    smooth = image.astype(float)
    for _ in range(_SMOOTHINGS):
        smooth = gaussian_filter(smooth, 1).clip(edges[bands], edges[bands + 1])
        smooth += (greys - np.bincount(bands.ravel(), smooth.ravel()) / counts[greys])[bands]
    return smooth.round().clip(0, np.iinfo(image.dtype).max).astype(image.dtype)


def _open_array(path: Path, closing: ExitStack, dataset: str | None, raw: Raw | None) -> Any:
    suffix = path.suffix.lower()
    if raw is not None:
        return _open_raw(path, raw)
    if suffix == ".npy":
        return np.load(path, mmap_mode="r")
    if suffix in METAIMAGE:
        return MetaImage(path).pixels()
    if suffix in HDF5 or dataset is not None:
        return _open_hdf5(path, dataset, closing)
    raise InputError(
        f"{path} is not TIFF, PNG, JPEG, BMP, .npy, HDF5, .dcm, .txrm or MetaImage. For raw bytes, state raw_shape and "
        "raw_type."
    )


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
