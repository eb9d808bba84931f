"""OME-Zarr 0.5: a folder of compressed chunks, with a pyramid of coarser copies for viewers."""

import json
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.arrays import volume_means
from diffnaf.core.errors import InputError
from diffnaf.core.grid import Grid
from diffnaf.io.files import check_replaceable, check_volume_size, protect, replacing_folder
from diffnaf.io.text import MM_PER_UNIT
from diffnaf.io.volume_files import Stored

ZARR = (".zarr",)
_VERSION, _RECORD, _METADATA = "0.5", "diffnaf", "zarr.json"
_CHUNK = (64, 128, 128)  # z, y, x
_COARSEST = 256  # voxels along the longest side
_UNITS = {"nanometer": "nm", "micrometer": "um", "millimeter": "mm", "centimeter": "cm", "meter": "m", "inch": "in"}


def write_ome_zarr(
    frames: Iterable[np.ndarray],
    grid: Grid,
    record: dict[str, Any],
    folder: Path,
    count: int | None = None,
    interval: float | None = None,
) -> None:
    """One array [x, y, z], or a series of `count` that are `interval` seconds apart. It holds one chunk at a time."""
    import zarr

    grids, in_time = _pyramid(grid), [] if count is None else [count]
    axes = [{"name": "t", "type": "time"} | ({"unit": "second"} if interval else {})] * len(in_time)
    axes += [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]

    def dataset(number: int, level: Grid) -> dict[str, Any]:
        scale = {"type": "scale", "scale": [interval or 1.0] * len(in_time) + list(level.voxel[::-1])}
        shift = {"type": "translation", "translation": [0.0] * len(in_time) + level.affine[2::-1, 3].tolist()}
        return {"path": str(number), "coordinateTransformations": [scale, shift]}

    datasets = [dataset(*each) for each in enumerate(grids)]
    pyramid = {"name": folder.name.partition(".")[0], "type": "mean", "axes": axes, "datasets": datasets}
    attributes: dict[str, Any] = {"ome": {"version": _VERSION, "multiscales": [pyramid]}, _RECORD: record}
    with replacing_folder(folder, check_zarr_path) as draft:
        group = zarr.create_group(draft, zarr_format=3, attributes=attributes)
        arrays: list[Any] = [
            group.create_array(
                str(number),
                shape=(*in_time, *level.shape[::-1]),
                chunks=(*[1] * len(in_time), *map(min, _CHUNK, level.shape[::-1])),
                dtype=np.float32,
                dimension_names=[axis["name"] for axis in axes],
            )
            for number, level in enumerate(grids)
        ]
        for frame, values in enumerate(frames):
            at = (frame,) * len(in_time)
            for block in _chunks(grid):
                arrays[0][*at, *block] = values.T[block]
            for finer, coarser, fine, coarse in zip(arrays, arrays[1:], grids, grids[1:], strict=False):
                sides = _halved_sides(fine)
                for block in _chunks(coarse):
                    within = (slice(n * part.start, n * part.stop) for n, part in zip(sides[::-1], block, strict=True))
                    coarser[*at, *block] = volume_means(np.asarray(finer[*at, *within]), sides[::-1])


def _halved_sides(grid: Grid) -> np.ndarray:
    return np.minimum(grid.shape, 2)


def _pyramid(grid: Grid) -> list[Grid]:
    """An odd voxel at the far end is dropped."""
    grids = [grid]
    while max(grids[-1].shape) > _COARSEST:
        sides = _halved_sides(grids[-1])
        shape, voxel = grids[-1].shape // sides, grids[-1].voxel * sides
        grids.append(Grid(shape, voxel, grid.corner + shape * voxel / 2))
    return grids


def _chunks(grid: Grid) -> Iterable[tuple[slice, ...]]:
    """As [z, y, x], with z slowest."""
    sizes = zip(grid.shape[::-1], _CHUNK, strict=True)
    return product(*([slice(at, min(at + step, size)) for at in range(0, size, step)] for size, step in sizes))


def check_zarr_path(folder: Path) -> None:
    def is_ours() -> bool:
        if not (folder / _METADATA).is_file():
            return False
        has_record = _RECORD in json.loads((folder / _METADATA).read_bytes()).get("attributes", ())
        return has_record and all(path.name == _METADATA or path.name.isdecimal() for path in folder.iterdir())

    check_replaceable(folder, is_ours, "an OME-Zarr")


def read_ome_zarr(folder: Path) -> Stored:
    """The finest level, of version 0.4 or 0.5."""
    import zarr

    protect([folder / _METADATA])
    group = zarr.open_group(folder, mode="r")
    attributes: dict[str, Any] = dict(group.attrs)
    pyramid = attributes.get("ome", attributes)["multiscales"][0]
    finest, axes = pyramid["datasets"][0], pyramid["axes"]
    array: Any = group[finest["path"]]
    check_volume_size(folder, array.shape)
    if [axis["name"] for axis in axes[-3:]] != list("zyx") or max(array.shape[:-3], default=1) > 1:
        raise InputError(f"{folder} is not one volume [z, y, x], but has the shape {array.shape}. Save one alone.")
    values, record = np.reshape(array[...], array.shape[-3:]).T, json.dumps(attributes.get(_RECORD, {}))
    if not all(axis.get("unit") in _UNITS for axis in axes[-3:]):
        return Stored(values, None, record)
    affine = np.eye(4)
    for step in [*finest["coordinateTransformations"], *pyramid.get("coordinateTransformations", ())]:
        if step["type"] == "scale":
            affine = np.diag([*step["scale"][:-4:-1], 1]) @ affine
        elif step["type"] == "translation":
            affine[:3, 3] += step["translation"][:-4:-1]
    mm = [MM_PER_UNIT[_UNITS[axis["unit"]]] for axis in axes[:-4:-1]]
    return Stored(values, np.diag([*mm, 1]) @ affine, record)
