"""The public calls that join the pipeline to the report."""

import logging
import warnings
from collections.abc import Collection, Iterable
from dataclasses import fields
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike

from diffnaf.core.errors import InputError, described
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Correction, Scan, Unknown
from diffnaf.core.volume import Volume, check_water
from diffnaf.io.files import WORK_SUFFIX, check_writable, guarding_inputs, protect
from diffnaf.io.films import check_film_path
from diffnaf.io.volumes import save_volume
from diffnaf.pipeline.batches import Batch, check_difference
from diffnaf.pipeline.checkpoints import discard
from diffnaf.pipeline.frames import open_frames
from diffnaf.pipeline.job import Job
from diffnaf.pipeline.reconstruction import Reconstruction, run_job
from diffnaf.pipeline.series import Series
from diffnaf.preparation.radiographs import Values
from diffnaf.report.series_page import write_series_report
from diffnaf.report.volume_page import check_report_name, write_report
from diffnaf.runtime.devices import explaining_memory_errors
from diffnaf.runtime.progress import Observer, Progress, silent
from diffnaf.runtime.ranks import join, rank
from diffnaf.runtime.settings import Variant

log = logging.getLogger(__name__)

Place = str | PathLike[str]


@guarding_inputs()
def reconstruct(
    scan: Scan,
    method: str | None = None,
    *,
    size: int | None = None,
    voxel: float | None = None,
    centre: ArrayLike | None = None,
    extent: ArrayLike | None = None,
    grid: Grid | None = None,
    fast: bool = False,
    iterations: int | None = None,
    rounds: int | None = None,
    seconds: float | None = None,
    published: bool = False,
    variant: Variant | None = None,
    weights: Place | None = None,
    prior: Volume | Place | None = None,
    tv_weight: float | None = None,
    start: Volume | Place | None = None,
    beam_hardening: float | Literal["auto"] | None = None,
    corrections: Collection[Correction] | None = None,
    force: bool = False,
    report: Place | None = None,
    difference: Place | None = None,
    device: str | torch.device | None = None,
    memory: float | None = None,
    seed: int = 0,
    checkpoints: Place | None = None,
    progress: Progress = silent,
    observer: Observer | None = None,
) -> Volume:
    """Attenuation in 1/mm, by "diff-naf-plus" (the default), "tv", "sart", "fdk", or a field.

    The fields are "naf", "intomo", "nerf", "neat" and "sax-nerf"; "diff-" before one adds DRPR. They are fitted for
    `iterations`, for `seconds` in all, or for their authors' `published` budget. `variant` is for ablations. `rounds`
    and `weights` are for the methods whose names begin with "diff-". One that the method would ignore is an error.

    `size` is the voxels along the longest side and `voxel` their side in mm. `centre` and `extent` make a region of
    interest, in mm. `grid` takes the place of all four. `fast` refines less; in other methods than the default, it
    takes TV's weight from the noise.
    `tv_weight` fixes that weight, and `start` is a volume to begin from. What needs more than `memory` GB, or than is
    free, is reconstructed in slabs.

    The scan's unknowns are calibrated first, and its `corrections` found and made: some of "blur", "hardening" and
    "scatter". A geometry that then cannot explain the views raises `GeometryError`, unless `force` is set.
    `prior` is a good part, as a volume or a file of one, or an STL model. `difference` is a file for what differs.
    A long job keeps its stages in the folder `checkpoints`, and the same call resumes from them.
    `report` is an HTML page to write, with the evidence on the result; if that fails, the volume comes with a warning.
    `progress` is called with a stage's name, its steps done and its total. `observer` is shown each stage's volume.
    """
    given = locals()
    job = Job(**{option.name: given[option.name] for option in fields(Job)})
    check_difference(job, Path(difference) if difference else None)
    if path := Path(report) if report else None:
        check_report_name(path)
        check_writable(path)
    done = run_job(scan, job, partial(write_report, path=path, asked=given) if path else None)
    if difference:
        save_volume(done.difference(), difference)
    try:
        if path:
            write_report(done, path, given)
    except Exception as error:  # the volume is worth more than its report
        warnings.warn(f"The report was not written. {described(error)}", stacklevel=3)
    return done.volume


@guarding_inputs()
def reconstruct_files(
    scans: Place | Iterable[Place],
    output: Place,
    *,
    views: int | None = None,
    values: Values | None = None,
    calibrate: Iterable[Unknown] | None = None,
    water: float | None = None,
    report: Place | None = None,
    difference: Place | None = None,
    **options: Any,
) -> list[Path]:
    """What `diffnaf reconstruct` does: read, reconstruct and write each scan, and resume. Returns the volumes' paths.

    {name} in the outputs stands for each scan's name. A scan that fails is then passed over until the end, and
    finished ones are skipped. `views` and `values` are those of `load_scan`, and `calibrate` takes the place of
    what the files leave open. `water` gives Hounsfield units. Other `options` are those of `reconstruct`.
    """
    join()
    job, unknowns = Job(**options), None if calibrate is None else frozenset(calibrate)
    if report is not None:
        check_report_name(Path(report))
    protect([Path(job.weights)] if job.weights else [])
    report, difference = (fspath(each) if each else None for each in (report, difference))
    asked = {"views": views, "values": values, "calibrate": unknowns, "water": water} | options

    def write(done: Reconstruction, path: Path, own: dict[str, Any]) -> None:
        write_report(done, path, asked | {name: value for name, value in own.items() if value is not None})

    batch = Batch(job, fspath(output), report, write, views, values, unknowns, water, difference)
    return batch.run([Path(scans)] if isinstance(scans, str | PathLike) else [Path(scan) for scan in scans])


@guarding_inputs()
@explaining_memory_errors()
def reconstruct_series(
    frames: Place | Iterable[Place | Scan],
    output: Place,
    *,
    views: int | None = None,
    values: Values | None = None,
    calibrate: Iterable[Unknown] | None = None,
    water: float | None = None,
    report: Place | None = None,
    **options: Any,
) -> Path:
    """Reconstruct a moving object, each frame with the help of those around it. The same call resumes.

    `frames` are scans or their folders, in order, or one folder whose scan.toml states frames or times. `output` is a
    4D NIfTI, an ImageJ hyperstack, or a .npy [frame, x, y, z]. `views` counts within each frame. The rest is as for
    `reconstruct_files`.
    """
    join()
    if any(options.pop(name, None) is not None for name in ("prior", "start", "difference")):
        raise InputError("A series takes no `prior` or `start`, and has no `difference`. Take scans one by one.")
    job, path, unknowns = Job(**options), Path(output), None if calibrate is None else frozenset(calibrate)
    if water is not None:
        check_water(water)
    protect([Path(job.weights)] if job.weights else [])
    places = [frames] if isinstance(frames, str | PathLike | Scan) else list(frames)
    stored = open_frames([each if isinstance(each, Scan) else Path(each) for each in places], views, values, unknowns)
    check_film_path(path)
    if report is not None:
        check_report_name(Path(report))
        check_writable(Path(report))
    series = Series(stored, job, work := path.with_name(path.name + WORK_SUFFIX))
    series.make()
    if rank() == 0:
        series.save(path, water)
        log.info("Wrote %s", path)
        if report is not None:
            asked = {"scans": places, "output": path, "views": views, "values": values, "calibrate": unknowns}
            write_series_report(series, Path(report), asked | {"water": water} | options)
        discard(work)
    return path
