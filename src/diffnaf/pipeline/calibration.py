"""Calibrate a scan without reconstructing it, or a scanner once for all its later scans."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch
from numpy.typing import ArrayLike

from diffnaf.calibration.alignment import PARTS
from diffnaf.calibration.beads import calibrated_on_beads, checked_beads
from diffnaf.calibration.part_moves import part_moves
from diffnaf.calibration.restoration import scanners_own
from diffnaf.calibration.scanner import calibrated_on_views, calibrated_scanner, is_turntable, usual_unknowns
from diffnaf.calibration.steps import calibrated
from diffnaf.core.errors import InputError
from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Floats
from diffnaf.core.scan import Scan, Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.io.files import check_writable, guarding_inputs, naming
from diffnaf.io.scans import describe, open_scan
from diffnaf.io.tables import read_beads
from diffnaf.io.text import read_text
from diffnaf.preparation.radiographs import Values
from diffnaf.runtime.devices import choose_device, explaining_memory_errors
from diffnaf.runtime.progress import Progress, silent
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)

Place = str | PathLike[str]
_MOST_TURNTABLE_VIEWS = 48


@explaining_memory_errors()
def calibrate(
    scan: Scan,
    unknowns: Iterable[Unknown] | None = None,
    *,
    beads: Place | ArrayLike | None = None,
    device: str | torch.device | None = None,
    progress: Progress = silent,
) -> Scan:
    """The scan with its geometry corrected, as `reconstruct` does first. Its notes say what changed.

    `unknowns` take the place of the scan's own: "sense", "offset", "roll", "height", "sources" or "wobble".
    `beads` are a ball phantom's centres in mm, as rows of x, y and z or a file of them. The result is in their frame.
    """
    scan = scan if unknowns is None else scan.leaving_open(unknowns)
    if beads is not None:
        found = calibrated_on_beads(scan, _centres(beads), is_turntable(scan.geometry, scan.unknowns))
        return scan.placed(found.geometry).noting(*part_moves(scan.geometry, found.hardware), *found.notes)
    settings = Settings(choose_device(device), progress=progress)
    # The corrections help the alignment, and no more of them is kept.
    calibration = calibrated(_problem(scan if scan.unknowns & PARTS else scan.needing(()), settings), settings)
    return scan.placed(calibration.problem.scan.geometry).noting(*calibration.notes)


@guarding_inputs()
@explaining_memory_errors()
def calibrate_scanner(
    scan: Place,
    output: Place,
    *,
    beads: Place | ArrayLike | None = None,
    values: Values | None = None,
    device: str | torch.device | None = None,
    progress: Progress = silent,
) -> Scan:
    """What `diffnaf calibrate` does: write the TOML file that later scans name as their `scanner`.

    `beads` are as for `calibrate`; without them, the views alone are used. Returns the calibrated scan.
    """
    from diffnaf.io.scan_keys import ScanKeys, read_keys  # pydantic is slow to import
    from diffnaf.io.scanner_file import save_scanner

    if (output := Path(output)).suffix.lower() != ".toml" or output.name.lower().endswith("scan.toml"):
        raise InputError(f"Cannot write a scanner to {output}. Give a name such as scanner.toml.")
    centres, settings = None if beads is None else _centres(beads), Settings(choose_device(device), progress=progress)
    source = open_scan(described := describe(Path(scan)), values)
    keys = read_keys(described.path, read_text(described.path)) if described.format == "scan.toml" else ScanKeys()
    check_writable(output)
    if keys.calibrated:  # afresh, so that later scans still know their nominal views
        known = replace(described.known, blur=None, source_scales=None)
        described = replace(described, known=known, unknowns=usual_unknowns(keys.calibrated.axis is not None))
        source = replace(source, description=described, geometry=keys.calibrated.undone(source.geometry))
    turns = is_turntable(source.geometry, described.unknowns)
    stated = source.read(min(source.distinct_views(), _MOST_TURNTABLE_VIEWS) if turns else None)

    if centres is None:
        found = calibrated_on_views(_problem(stated, settings), turns, settings)
    else:
        found = calibrated_on_beads(stated, centres, turns)
    own_spectra = "sources" in stated.unknowns or stated.geometry.has_fixed_panels()
    known, physics = scanners_own(_problem(stated.placed(found.geometry), settings), own_spectra)
    notes = [*part_moves(stated.geometry, found.hardware), *found.notes, *physics]
    notes += ["Each scan wobbles in its own way, so later ones still calibrate that."] * found.wobbles
    rotation = keys.rotation if described.facts.get("layout") in ("circle", "turntable") else None
    scanner = calibrated_scanner(source.geometry, stated.view_numbers, found.steady, turns, rotation)
    save_scanner(output, scanner, known, found.wobbles, keys.scanner, notes)
    for note in notes:
        log.info("%s", note)
    return stated.placed(found.geometry).knowing(known).noting(*notes)


def _problem(scan: Scan, settings: Settings) -> Problem:
    return Problem(scan, field_of_view(scan.geometry), settings)


def _centres(beads: Place | ArrayLike) -> Floats:
    if not isinstance(beads, str | PathLike):
        return checked_beads(beads)
    with naming(Path(beads)):
        return checked_beads(read_beads(Path(beads)))
