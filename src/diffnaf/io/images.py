"""Stacks of single images."""

from collections.abc import Sequence
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import tifffile

from diffnaf.errors import InputError
from diffnaf.io.files import reading
from diffnaf.memory import require_memory

TIFF = (".tif", ".tiff")
IMAGE_FILES = (*TIFF, ".png")
_BYTES_PER_PIXEL = 32  # the stack, and the copies made on its way to line integrals and weights


def read_images(paths: Sequence[Path]) -> np.ndarray:
    """[image, row, column], in the files' own number type, from TIFF, PNG or .npy."""
    stack = None
    for index, path in enumerate(paths):
        with reading(path):
            image = _read_grey(path, len(paths))
        if stack is None:
            stack = np.empty((len(paths), *image.shape), image.dtype)
        if (image.shape, image.dtype) != (stack.shape[1:], stack.dtype):
            raise InputError(
                f"{path} is {image.dtype} of shape {image.shape}, but {paths[0].name} is {stack.dtype} of shape "
                f"{stack.shape[1:]}. Keep only images of one kind in the folder."
            )
        stack[index] = image
    if stack is None:
        raise InputError("No image was chosen. Take at least one view.")
    return stack


def _read_grey(path: Path, count: int) -> np.ndarray:
    def check_size(shape: tuple[int, ...]) -> None:
        job = f"Reading {count} images like {path}"
        require_memory(_BYTES_PER_PIXEL * count * np.prod(shape, dtype=float), job, "Take fewer with --views.")

    if path.suffix.lower() == ".npy":
        image = np.load(path, mmap_mode="r")
        check_size(image.shape)
    elif path.suffix.lower() in TIFF:
        with tifffile.TiffFile(path) as file:
            check_size(file.series[0].shape)
            image = file.asarray()
    else:
        with imageio.imopen(path, "r", plugin="pillow") as picture:
            check_size(picture.properties().shape)
            image = picture.read()
    if image.ndim == 3 and image.shape[2] <= 4 and (image.shape[2] < 3 or (image[..., :3] == image[..., :1]).all()):
        image = image[..., 0]  # grey, saved with alpha or as colour
    if image.ndim != 2 or not image.size or image.dtype.kind not in "uif":
        raise InputError(f"{path} holds {image.dtype} of shape {image.shape}. Save one greyscale image in each file.")
    return image
