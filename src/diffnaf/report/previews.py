"""A look at a scan before a long run: three slices, and a sweep of the centre of rotation."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from diffnaf.core.circular_scans import require_circle
from diffnaf.core.default_box import default_box
from diffnaf.core.errors import InputError
from diffnaf.core.field_of_view import check_placement, choose_grid
from diffnaf.core.figures import as_png, slices_picture, stacked, tiles_picture
from diffnaf.core.geometry import Geometry, Orbit
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import bin_to_grid, binning_for, upright, upright_geometry
from diffnaf.core.scan import Scan, evenly_spread
from diffnaf.core.volume import Volume
from diffnaf.io.files import guarding_inputs
from diffnaf.io.scans import Source, describe, open_scan
from diffnaf.methods.single_slices import backprojected
from diffnaf.preparation.radiographs import Values
from diffnaf.report.centre_sweep import Sweep, swept
from diffnaf.report.pictures import check_picture_path, save_picture

log = logging.getLogger(__name__)

_VIEWS, _SIZE = 90, 128
_SART_VIEWS, _SART_SIZE, _SART_UPDATES = 48, 64, 100
_LARGEST_SIZE = 1024


@dataclass(frozen=True)
class Preview:
    """`slices` lie across x, y and z, and are each one voxel thick. A series has several `frames`."""

    slices: Sequence[Volume]
    title: str
    sweep: Sweep | None = None
    frames: int = 1

    def picture(self) -> Image.Image:
        pictures = [slices_picture(self.slices, self.title)]
        if sweep := self.sweep:
            pictures.append(tiles_picture(dict(zip(sweep.captions, sweep.slices, strict=True)), sweep.axis))
        return stacked(pictures)

    def _repr_png_(self) -> bytes:
        return as_png(self.picture())


@guarding_inputs()
def preview(
    scan: Scan | str | PathLike[str],
    *,
    picture: str | PathLike[str] | None = None,
    sweep: bool | tuple[float, float] = False,
    height: float | None = None,
    views: int | None = None,
    size: int | None = None,
    values: Values | None = None,
) -> Preview:
    """Three rough slices of a scan, or of a series' first frame, in the geometry as it is stated.

    `picture` is a PNG file to draw them in. `height` places the slice across the axis, in mm. `sweep` repeats that
    slice for 15 centres of rotation: about the stated one, or between two, in mm from the image's middle.
    """
    if size is not None and size > _LARGEST_SIZE:
        raise InputError(f"A preview's `size` may be up to {_LARGEST_SIZE}, not {size}.")
    frames = [scan] if isinstance(scan, Scan) else open_scan(describe(Path(scan)), values).frames()
    if picture is not None:
        check_picture_path(Path(picture))
    source = frames[0]
    stated = source.geometry if isinstance(source, Scan) else source.geometry[source.chosen(None)]
    is_circle = _orbit(stated) is not None
    most_views, usual_size = (_VIEWS, _SIZE) if is_circle else (_SART_VIEWS, _SART_SIZE)
    sample, grid = _sampled(source, stated, min(len(stated), most_views) if views is None else views, size, usual_size)

    orbit = _orbit(sample.geometry)
    axis = int(np.abs(orbit.axis).argmax()) if orbit else sample.geometry.axis_about(grid.centre)
    point = _at_height(grid, axis, height)
    planes = [grid.slices(axis, range(at, at + 1)) for axis, at in enumerate(grid.index_at(point))]
    centres = swept(source, stated, sample, orbit, planes[axis], sweep) if sweep else None
    if orbit:
        found = backprojected(sample, orbit, planes)
        slices = [Volume(each[0], plane, {"unit": "1/mm"}) for each, plane in zip(found, planes, strict=True)]
    else:
        slices = _by_sart(sample, grid).slices(point)

    title = f"{len(sample)} views by {'filtered backprojection' if orbit else 'SART'}, not calibrated: {grid}"
    title = f"Frame 1 of {len(frames)}. {title}" if len(frames) > 1 else title
    log.info("%s.", title)
    look = Preview(slices, title, centres, len(frames))
    if picture is not None:
        save_picture(look.picture(), Path(picture))
    return look


def _orbit(geometry: Geometry) -> Orbit | None:
    with suppress(InputError):
        return require_circle(upright_geometry(geometry))
    return None


def _sampled(source: Scan | Source, stated: Geometry, views: int, size: int | None, usual: int) -> tuple[Scan, Grid]:
    """The grid fills the default volume's box. Unless `size` is given, it is no finer than the pixels."""
    declared = source.grid if isinstance(source, Scan) else source.description.grid
    rough = choose_grid(stated, declared, usual if size is None else size)
    if isinstance(source, Scan):
        sample = bin_to_grid(source[evenly_spread(len(source), views)], rough)
    else:
        sample = source.read(views, binning_for(stated, rough))
    box = declared or default_box(sample)
    if size is None:
        size = int(np.clip(box.extent.max() / stated.pitch_at(box.centre).min(), 1, usual))
    grid = choose_grid(sample.geometry, declared, size, default=box)
    check_placement(sample.geometry, grid)
    return upright(sample), grid


def _at_height(grid: Grid, axis: int, height: float | None) -> np.ndarray:
    point, low, high = np.array(grid.centre), grid.corner[axis], (grid.corner + grid.extent)[axis]
    if height is not None:
        if not low <= height <= high:
            raise InputError(f"`height` must lie in the volume, from {low:.4g} to {high:.4g} mm, not at {height:g}.")
        point[axis] = height
    return point


def _by_sart(scan: Scan, grid: Grid) -> Volume:
    from diffnaf.inverse.problem import Problem  # these load torch
    from diffnaf.methods.catalogue import METHODS
    from diffnaf.runtime.settings import Settings

    settings, sart = Settings(iterations=max(_SART_UPDATES // len(scan), 2)), METHODS["sart"]
    problem = Problem(scan, grid, settings)
    sart.require_room(problem.views.geometry, grid, problem.working_grid, settings.room())
    return Volume(problem.cropped_array(sart.run(problem, settings).values), grid, {"unit": "1/mm"})
