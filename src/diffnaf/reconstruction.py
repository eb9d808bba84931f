"""From a scan to a volume, by any method."""

import logging
from dataclasses import replace
from importlib.metadata import version
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from diffnaf.calibration.hardening import with_hardening_corrected
from diffnaf.calibration.mismatch import check_geometry
from diffnaf.calibration.steps import calibrated
from diffnaf.checkpoints import Checkpoints, fingerprint
from diffnaf.devices import choose_device
from diffnaf.errors import InputError
from diffnaf.field_of_view import check_placement, choose_grid
from diffnaf.grid import Grid
from diffnaf.io.files import file_hash
from diffnaf.methods import METHODS, Method, method_name
from diffnaf.progress import Progress, silent
from diffnaf.resolution import bin_to_grid, upright
from diffnaf.scan import Scan
from diffnaf.settings import Settings, Variant
from diffnaf.budget import Budget, Observer
from diffnaf.surroundings import without_surroundings, working_grid
from diffnaf.volume import Volume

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

    def place(scan: Scan) -> tuple[Scan, Grid]:
        wanted = grid or choose_grid(scan.geometry, scan.grid, *region)
        check_placement(scan.geometry, wanted)
        binned = bin_to_grid(upright(scan), wanted)
        chosen.require_room(binned, wanted, wanted, settings.device)
        return binned, wanted

    binned, wanted = place(scan)  # refusals come before the work
    if (corrected := _corrected(scan, beam_hardening, force, settings)) is not scan:
        binned, wanted = place(corrected)
    record |= {"views": len(scan), "notes": corrected.notes}
    del corrected
    working, holds_all = working_grid(binned, wanted) if chosen.fits else (wanted, True)
    chosen.require_room(binned, wanted, working, settings.device)
    log.info("Reconstructing %d views by %s on the %s: %s.", len(binned), name, settings.device.type.upper(), wanted)
    if working != wanted:
        log.info("The object reaches beyond that, so the fit works on %s.", working)
    if not holds_all:
        log.info("What lies further out is fitted coarsely, and taken out of the views.")
        binned = without_surroundings(binned, working, settings)

    if checkpoints is not None and chosen.fits:
        job = fingerprint(binned, settings.weights, name, working, record["settings"])
        settings = replace(settings, keep=Checkpoints(Path(checkpoints), job, settings.device))
    margin = np.subtract(working.shape, wanted.shape) // 2
    budget.crop = itemgetter(tuple(map(slice, margin, margin + wanted.shape)))
    with torch.enable_grad():
        values = chosen.run(binned, working, settings)
    budget.show_volume("Done", lambda: values, finished=True)
    return Volume(budget.crop(values).detach().contiguous().cpu().numpy(), wanted, record | {"grid": vars(wanted)})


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
