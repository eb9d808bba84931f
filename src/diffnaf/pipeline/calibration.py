"""Calibrate a scan without reconstructing it."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from diffnaf.calibration.alignment import PARTS
from diffnaf.calibration.steps import calibrated
from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.scan import Scan, Unknown
from diffnaf.inverse.problem import Problem
from diffnaf.runtime.devices import choose_device, explaining_memory_errors
from diffnaf.runtime.progress import Progress, silent
from diffnaf.runtime.settings import Settings


@explaining_memory_errors()
def calibrate(
    scan: Scan,
    unknowns: Iterable[Unknown] | None = None,
    *,
    device: str | torch.device | None = None,
    progress: Progress = silent,
) -> Scan:
    """The scan with its geometry corrected, as `reconstruct` does first. Its notes say what changed.

    `unknowns` take the place of the scan's own: "sense", "offset", "roll", "height", "sources" or "wobble".
    """
    scan = scan if unknowns is None else replace(scan, unknowns=frozenset(unknowns))
    settings = Settings(choose_device(device), progress=progress)
    # The corrections help the alignment, and no more of them is kept.
    problem = Problem(scan if scan.unknowns & PARTS else scan.needing(()), field_of_view(scan.geometry), settings)
    calibration = calibrated(problem, settings)
    return scan.placed(calibration.problem.scan.geometry).noting(*calibration.notes)
