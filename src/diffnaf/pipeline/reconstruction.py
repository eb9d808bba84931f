"""From a scan to a volume, by any method."""

import logging
from dataclasses import replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike

from diffnaf.calibration.hardening import with_hardening_corrected
from diffnaf.calibration.mismatch import check_geometry
from diffnaf.calibration.steps import calibrated
from diffnaf.core.errors import GeometryError, InputError
from diffnaf.core.field_of_view import check_placement, choose_grid
from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import binning_for
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.inverse.problem import working_space
from diffnaf.io.files import file_hash
from diffnaf.methods.catalogue import METHODS, Method, method_name
from diffnaf.pipeline.checkpoints import Checkpoints, fingerprint
from diffnaf.report.volume_page import check_report_path, write_report
from diffnaf.runtime.devices import choose_device
from diffnaf.runtime.progress import Budget, Observer, Progress, silent
from diffnaf.runtime.settings import Settings, Variant

log = logging.getLogger(__name__)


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
    weights: str | PathLike[str] | None = None,
    beam_hardening: float | Literal["auto"] | None = None,
    force: bool = False,
    report: str | PathLike[str] | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    checkpoints: str | PathLike[str] | None = None,
    progress: Progress = silent,
    observer: Observer | None = None,
) -> Volume:
    """Attenuation in 1/mm, by "diff-naf-plus" (the default), "tv", "sart", "fdk", or a field.

    The fields are "naf", "intomo", "nerf", "neat" and "sax-nerf"; "diff-" before one adds DRPR. They are fitted for
    `iterations`, for `seconds` in all, or for their authors' `published` budget. `variant` is for ablations.

    `size` is the voxels along the longest side and `voxel` their side in mm. `centre` and `extent` make a region of
    interest, in mm. `grid` takes the place of all four. `fast` leaves out all that uses withheld views, and refines
    less. `rounds` and `weights` are for the methods whose names begin with "diff-".

    The scan's unknowns are calibrated first. A geometry that then cannot explain the views raises `GeometryError`,
    unless `force` is set. A long job keeps its stages in the folder `checkpoints`, and the same call resumes from them.
    `report` is an HTML page to write, with the evidence on the result; it takes about twice as long again.
    `progress` is called with a stage's name, its steps done and its total.
    """
    name, region = method_name(method), (size, voxel, centre, extent)
    if grid is not None and any(part is not None for part in region):
        raise InputError("Give either a grid, or its size, voxel, centre and extent.")
    chosen = METHODS[name]
    budget, refiner = Budget(seconds, observer), Path(weights) if weights else None
    settings = Settings(choose_device(device), iterations, rounds, refiner, seed, fast, progress)
    settings = replace(settings, published=published, variant=variant or Variant(), budget=budget)
    record = _record(name, chosen, settings, {"beam_hardening": beam_hardening, "force": force})

    def grid_for(geometry: Geometry) -> Grid:
        return grid or choose_grid(geometry, scan.grid, *region)

    # Refusals come before the work.
    check_placement(scan.geometry, wanted := grid_for(scan.geometry))
    for each in [chosen] if report is None else [chosen, METHODS["tv"]]:
        each.require_room(scan.geometry.binned(binning_for(scan.geometry, wanted)), wanted, wanted, settings.device)
    if report is not None:
        check_report_path(Path(report))
    try:
        corrected = _corrected(scan, beam_hardening, force, settings)
    except GeometryError:
        if report is not None:  # it shows what is wrong
            reconstruct(scan, "tv", grid=wanted, fast=True, force=True, report=report, device=device, progress=progress)
        raise
    wanted = wanted if corrected.geometry is scan.geometry else grid_for(corrected.geometry)
    record |= {"views": len(scan), "notes": corrected.notes, "grid": vars(wanted)}
    times = {"Calibration and checks": budget.elapsed()}

    log.info("Reconstructing %d views by %s on the %s: %s.", len(scan), name, settings.device.type.upper(), wanted)
    space = working_space(corrected, wanted, chosen, settings)
    budget.crop, keep = space.crop, settings.keep
    if checkpoints is not None and chosen.fits:
        job = fingerprint(space.scan, settings.weights, name, space.grid, record["settings"])
        keep = Checkpoints(Path(checkpoints), job, settings.device)
    with torch.enable_grad():
        values = chosen.run(space.scan, space.grid, replace(settings, keep=keep))
        budget.show_volume("Done", lambda: values, finished=True)
        volume = Volume(space.cropped_array(values), wanted, record)
        if report is not None:
            times["Reconstruction"] = budget.elapsed() - sum(times.values())
            write_report(Path(report), volume, corrected, space, chosen, settings, times)
    return volume


def _corrected(scan: Scan, beam_hardening: float | str | None, force: bool, settings: Settings) -> Scan:
    told, scan = len(scan.notes), calibrated(scan, settings)
    if beam_hardening is not None:
        scan = with_hardening_corrected(scan, beam_hardening, settings.device)
    try:
        return (scan := check_geometry(scan, settings.device, force))
    finally:
        for note in scan.notes[told:]:
            log.info("%s", note)


def _record(name: str, method: Method, settings: Settings, more: dict[str, Any]) -> dict[str, Any]:
    """It names no folder, since a volume may be passed on."""
    weights = method.shipped_weights and (settings.weights or method.shipped_weights)
    choices = {key: getattr(settings, key) for key in ("fast", "iterations", "rounds", "published", "seed")}
    choices |= {"seconds": settings.budget.seconds, "variant": vars(settings.variant)}
    return {
        "diffnaf": version("diffnaf"),
        "method": name,
        "settings": choices | more | {"device": settings.device.type},
        "weights": weights and {"name": weights.name, "sha256": file_hash(weights)},
        "unit": "1/mm",
    }
