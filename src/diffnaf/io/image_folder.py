"""A folder of numbered images with a vectors.txt."""

import logging
import re
from os import PathLike
from pathlib import Path

import numpy as np
import tifffile

from diffnaf.errors import InputError
from diffnaf.geometry import Geometry
from diffnaf.io.files import child, files_in, naming, replacing
from diffnaf.io.images import IMAGE_FILES, read_images
from diffnaf.io.selection import evenly_spread
from diffnaf.io.vectors import read_vectors, write_vectors
from diffnaf.radiographs import Values, guess_values, to_line_integrals
from diffnaf.scan import Images, Scan

log = logging.getLogger(__name__)

_REFERENCE = re.compile(r"(flat|dark)s?([-_ ]?field)?[-_ \d]*", re.IGNORECASE)
_WRITTEN_HERE = "diffnaf line integrals 1"


def read_image_folder(vectors_path: Path, views: int | None, values: Values | None) -> Scan:
    folder, vectors = vectors_path.parent, read_vectors(vectors_path)
    image_folder = child(folder, "views") or folder
    numbered = _numbered_images(image_folder)
    if len(numbered) != len(vectors):
        raise InputError(
            f"{vectors_path} describes {len(vectors)} views, but {image_folder} holds {len(numbered)} numbered TIFF "
            "or PNG images. Give one row for each image."
        )
    chosen = evenly_spread(len(vectors), views)
    images = read_images([numbered[index] for index in chosen])
    with naming(vectors_path):
        geometry = Geometry(vectors, images.shape[1:])[chosen]

    flat, dark = (_reference(kind, {folder, image_folder}, images.shape[1:]) for kind in ("flat", "dark"))
    if values is None:
        values = "intensity" if flat is not None else _declared_values(numbered[0]) or guess_values(images)
        if values is None:
            raise InputError(
                f"Cannot tell what the float images in {image_folder} hold. Say which with --values intensity, "
                "--values transmission or --values line-integral."
            )
        if images.dtype.kind == "f":
            log.info("Taking the float images as %s values.", values)
    with naming(image_folder):
        return Scan(geometry, to_line_integrals(images, values, flat, dark))


def save_scan(scan: Scan, folder: str | PathLike[str]) -> None:
    """Write a new folder of float TIFF line integrals and a vectors.txt, atomically. Masked pixels become NaN."""
    folder = Path(folder)
    check_new_folder(folder)
    with replacing(folder) as draft:
        (draft / "views").mkdir(parents=True)
        write_vectors(scan.geometry, draft / "vectors.txt")
        for index, image in enumerate(np.where(scan.weights > 0, scan.line_integrals, np.nan)):
            tifffile.imwrite(draft / "views" / f"view_{index:04}.tif", image, description=_WRITTEN_HERE, metadata=None)
        if folder.exists():
            folder.rmdir()


def check_new_folder(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and a scan is never written over. Name a new folder.")


def _declared_values(path: Path) -> Values | None:
    """Line integrals, if `save_scan` wrote the image."""
    if path.suffix != ".tif":
        return None
    with tifffile.TiffFile(path) as file:
        return "line-integral" if file.pages.first.description == _WRITTEN_HERE else None


def _numbered_images(folder: Path) -> list[Path]:
    return [
        path
        for path in files_in(folder, IMAGE_FILES)
        if re.search(r"\d", path.stem) and not _REFERENCE.fullmatch(path.stem)
    ]


def _reference(kind: str, folders: set[Path], shape: tuple[int, ...]) -> Images | None:
    """The mean of the flat or the dark images, if there are any."""
    paths = [
        path
        for folder in sorted(folders)
        for path in files_in(folder, IMAGE_FILES)
        if (match := _REFERENCE.fullmatch(path.stem)) and match[1].lower() == kind
    ]
    if not paths:
        return None
    images = read_images(paths)
    if images.shape[1:] != shape:
        raise InputError(f"{paths[0]} has shape {images.shape[1:]}, but the views have {shape}. Give one that matches.")
    return images.mean(0, dtype=np.float32)
