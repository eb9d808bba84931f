"""A folder of numbered images with a vectors.txt."""

import json
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import tifffile

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.layouts import geometry_facts
from diffnaf.core.scan import Known, Scan, joined
from diffnaf.io.description import Description
from diffnaf.io.files import replacing
from diffnaf.io.images import PREPARED
from diffnaf.io.numbering import Expected
from diffnaf.io.references import with_references
from diffnaf.io.series import numbered_images
from diffnaf.io.tables import beam_in_heading, read_vectors, write_vectors
from diffnaf.preparation.radiographs import Radiographs, Stack

_ANY_SHAPE = (1000, 1000)  # beside a single pixel, a real source could pass for a parallel beam


def read_image_folder(path: Path, text: str) -> Description:
    vectors, beam = read_vectors(path), beam_in_heading(text)

    def find() -> Radiographs:
        return with_references(numbered_images(path.parent, Expected([len(vectors)])), path.parent)

    def place(images: Stack) -> Geometry:
        return Geometry(vectors, (images.shape[1], images.shape[2]), beam)

    described, geometry = Description("vectors.txt", path, find, place), Geometry(vectors, _ANY_SHAPE, beam)
    described = replace(described, facts=geometry_facts(geometry) | {"detector_shape": None})
    return replace(described, unknowns=frozenset(["sources"])) if geometry.has_fixed_panels() else described


def save_scan(scan: Scan | Sequence[Scan], folder: str | PathLike[str]) -> None:
    """Write a new folder of float TIFF line integrals and a vectors.txt, atomically. Masked pixels become NaN.

    Other weights go into masks. A grid, and what is left to calibrate and correct, go into a scan.toml. Several scans
    are the frames of a series.
    """
    folder, scans = Path(folder), [scan] if isinstance(scan, Scan) else scan
    scan, frames = joined(scans), [number for number, frame in enumerate(scans) for _ in range(len(frame))]
    check_new_folder(folder)
    with replacing(folder) as draft:
        (draft / "views").mkdir(parents=True)
        write_vectors(scan.geometry, draft / "vectors.txt")
        for index, image in enumerate(np.where(scan.weights > 0, scan.line_integrals, np.nan)):
            tifffile.imwrite(draft / "views" / f"view_{index:04}.tif", image, description=PREPARED, metadata=None)
        if not np.isin(scan.weights, (0, 1)).all():
            for index, weights in enumerate(scan.weights):
                tifffile.imwrite(draft / "views" / f"mask_{index:04}.tif", weights, compression="zlib")
        is_plain = not (scan.grid or scan.unknowns or scan.corrections or any(frames)) and scan.known == Known()
        if not is_plain or scan.geometry.has_fixed_panels() or scan.geometry.beam == "parallel":
            (draft / "scan.toml").write_text(_settings(scan, frames), "utf-8")
        if folder.exists():
            folder.rmdir()


def check_new_folder(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and a scan is never written over. Name a new folder.")


def _settings(scan: Scan, frames: list[int]) -> str:
    from diffnaf.io.scan_keys import FORMAT_VERSION

    keys = {
        "format_version": FORMAT_VERSION,
        "vectors": "vectors.txt",
        "unit": "mm",
        "calibrate": sorted(scan.unknowns),
    }
    if scan.geometry.beam == "parallel":
        keys["beam"] = "parallel"
    if any(frames):
        keys["frames"] = frames
    if scan.corrections:
        keys["corrections"] = sorted(scan.corrections)
    keys |= {name: value for name, value in vars(scan.known).items() if value is not None}
    if scan.grid:
        keys |= {"grid_shape": scan.grid.shape, "grid_voxel": scan.grid.voxel, "grid_centre": scan.grid.centre}
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
