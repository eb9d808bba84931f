"""The frames of a series, each read when it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from diffnaf.core.default_box import box_around, default_box
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan, Unknown, evenly_spread
from diffnaf.io.scans import Source, describe, open_scan
from diffnaf.pipeline.framing import binning_at, stated_box
from diffnaf.pipeline.job import Job
from diffnaf.preparation.radiographs import Values


@dataclass(frozen=True)
class StoredFrame:
    """`read` gives the scan, in pixels that are fine enough for a grid. `time` is in seconds, if it is stated."""

    geometry: Geometry
    declared: Grid | None
    box: Callable[[], Grid]
    read: Callable[[Grid], Scan]
    time: float | None = None


def open_frames(
    places: Sequence[Path | Scan], views: int | None, values: Values | None, unknowns: frozenset[Unknown] | None
) -> list[StoredFrame]:
    """Each place is a frame, or holds several."""
    frames = []
    for place in places:
        if isinstance(place, Scan):
            frames.append(_in_memory(place[evenly_spread(len(place), views)], unknowns))
        else:
            frames += [_on_disk(part, views) for part in open_scan(describe(place), values, unknowns).frames()]
    if len(frames) < 2:
        raise InputError(
            "A series needs two frames or more. Give a folder for each, or state frames or times in the scan.toml."
        )
    return frames


def shared_grid(frames: Sequence[StoredFrame], job: Job) -> Grid:
    """The one that they declare, or else one that holds the object in them all."""
    middle = frames[len(frames) // 2]
    if job.grid is None and len({frame.declared for frame in frames}) > 1:
        raise InputError("The frames declare different grids, but a series has one. Declare the same in all, or none.")
    box = box_around([frame.box() for frame in frames]) if job.needs_box(middle.declared) else None
    return job.grid_for(middle.geometry, middle.declared, box)


def _in_memory(scan: Scan, unknowns: frozenset[Unknown] | None) -> StoredFrame:
    scan = scan if unknowns is None else scan.leaving_open(unknowns)
    return StoredFrame(scan.geometry, scan.grid, partial(default_box, scan), lambda _: scan)


def _on_disk(source: Source, views: int | None) -> StoredFrame:
    geometry, times = source.geometry[source.chosen(views)], source.timing[source.chosen(views)].times
    return StoredFrame(
        geometry,
        source.description.grid,
        partial(stated_box, source, views),
        lambda grid: source.read(views, binning_at(geometry, grid)),
        None if times is None else float(np.mean(times)),
    )
