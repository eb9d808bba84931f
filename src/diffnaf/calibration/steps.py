"""Calibrate what a scan leaves open, from coarse grids to fine."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch

from diffnaf.calibration.moves import axis_move, mirrored_height, reversed_rotation, source_move
from diffnaf.calibration.rough_fit import RoughFit, some_views
from diffnaf.calibration.search import search
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import Scan, Unknown
from diffnaf.runtime.devices import choose_device
from diffnaf.runtime.progress import Progress, silent, steps
from diffnaf.runtime.settings import Settings

_FEWEST_VIEWS = 6
_AXIS_ROUNDS = {20: 14, 40: 24, 80: 6}  # for each size of grid
_SOURCE_ROUNDS = {40: 8, 80: 12}
_CLEARLY_BETTER = 0.97
_CHOICES: dict[Unknown, tuple[Callable[[Geometry], Geometry], str]] = {
    "sense": (reversed_rotation, "rotation direction"),
    "height": (mirrored_height, "side of the middle on which the central plane lands"),
}


def calibrate(
    scan: Scan,
    unknowns: Iterable[Unknown] | None = None,
    *,
    device: str | torch.device | None = None,
    progress: Progress = silent,
) -> Scan:
    """The scan with its geometry corrected, as `reconstruct` does first. Its notes say what changed.

    `unknowns` take the place of the scan's own: "sense", "offset", "roll", "height" or "sources".
    """
    scan = scan if unknowns is None else replace(scan, unknowns=frozenset(unknowns))
    return calibrated(scan, Settings(choose_device(device), progress=progress))


def calibrated(scan: Scan, settings: Settings) -> Scan:
    """The scan with no unknowns left, and a note on each. Its geometry changes only where the views clearly ask."""
    unknowns, scan = scan.unknowns, scan.placed(scan.geometry) if scan.unknowns else scan
    if not unknowns or not scan.line_integrals.any():
        return scan
    if len(scan) < _FEWEST_VIEWS:
        return scan.noting(f"Not calibrated: that needs {_FEWEST_VIEWS} views.")
    if unknowns - {"sources"}:
        scan = _calibrate_axis(scan, unknowns, settings)
    return _calibrate_sources(scan, settings) if "sources" in unknowns else scan


def _calibrate_axis(scan: Scan, unknowns: frozenset[Unknown], settings: Settings) -> Scan:
    views = some_views(len(scan))
    some, whole, notes = scan[views], scan.geometry, dict[Unknown, str]()
    move, amounts = axis_move(whole, "offset" in unknowns, "roll" in unknowns), np.zeros((1, 2))
    sampled, undecided = replace(move, groups=move.groups[views]), [name for name in _CHOICES if name in unknowns]
    for size, rounds in _AXIS_ROUNDS.items():
        fit = RoughFit(some.placed(move.apply(whole, amounts[move.groups])[views]), size, settings.device)
        if unknowns & {"offset", "roll"}:
            amounts = search(fit, whole[views], sampled, amounts, steps(settings.progress, "Calibrating", rounds))
        if size == min(_AXIS_ROUNDS):
            continue
        for name in tuple(undecided):
            change, what = _CHOICES[name]
            ratio = fit.cost_ratio(*(move.apply(each, amounts[move.groups])[views] for each in (change(whole), whole)))
            notes[name] = f"The views do not tell the {what}, so it stays as assumed."
            if not _CLEARLY_BETTER < ratio < 1 / _CLEARLY_BETTER:
                undecided.remove(name)
                whole = change(whole) if ratio < 1 else whole
                notes[name] = f"Calibration {'reversed' if ratio < 1 else 'confirmed'} the {what}."
    if "sense" in undecided:
        notes["sense"] += " If that is wrong, the volume is a mirror image."
    moved = move.apply(whole, amounts[move.groups])
    if amounts.any() and fit.cost_ratio(moved[views], whole[views]) < _CLEARLY_BETTER:
        whole, notes["offset"] = moved, move.describe(amounts)
    elif unknowns & {"offset", "roll"}:
        notes["offset"] = "Calibration found no clearly better offset or roll of the axis, and left them."
    return scan.placed(whole).noting(*notes.values())


def _calibrate_sources(scan: Scan, settings: Settings) -> Scan:
    nominal, move = scan.geometry, source_move(scan.geometry)
    amounts = np.zeros((move.groups.max() + 1, move.parameters))
    for size, rounds in _SOURCE_ROUNDS.items():
        fit = RoughFit(scan, size, settings.device)
        amounts = search(fit, nominal, move, amounts, steps(settings.progress, "Calibrating the sources", rounds))
        moved = move.apply(nominal, amounts[move.groups])
        if fit.is_finest:
            break
    if fit.cost_ratio(moved, nominal) > _CLEARLY_BETTER:
        return scan.noting("Calibration found no clearly better places for the sources, and left them.")
    return scan.placed(moved).noting(move.describe(amounts))
