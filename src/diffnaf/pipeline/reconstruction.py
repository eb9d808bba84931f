"""From a scan to a volume, by any method."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from diffnaf.calibration.angles import misstated_angles
from diffnaf.calibration.hardening import with_hardening_corrected
from diffnaf.calibration.mismatch import judge_mismatch, unexplained_share
from diffnaf.calibration.steps import Calibration, calibrated
from diffnaf.core.default_box import box_after_calibration, default_box
from diffnaf.core.errors import GeometryError
from diffnaf.core.field_of_view import check_placement
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import binning_for
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.inverse.problem import Problem
from diffnaf.io.priors import GivenPrior
from diffnaf.methods.catalogue import METHODS, Method
from diffnaf.methods.prior.method import with_prior
from diffnaf.methods.result import Result
from diffnaf.pipeline.checkpoints import Checkpoints, fingerprint, scan_hash
from diffnaf.pipeline.job import Job
from diffnaf.pipeline.record import make_record
from diffnaf.runtime.devices import explaining_memory_errors
from diffnaf.runtime.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reconstruction:
    """A volume with all that led to it. `unexplained` is the geometry check's share, and `times` are in seconds."""

    volume: Volume
    problem: Problem
    method: Method
    settings: Settings
    result: Result
    calibration: Calibration
    unexplained: float
    times: dict[str, float]
    given: Scan  # before calibration

    def difference(self) -> Volume:
        """The volume less the prior in its place."""
        assert self.result.prior
        return replace(self.volume, values=self.volume.values - self.problem.cropped_array(self.result.prior.values))


@explaining_memory_errors()
def run_job(
    scan: Scan, job: Job, on_refusal: Callable[[Reconstruction], object] | None = None, box: Grid | None = None
) -> Reconstruction:
    """Views that the geometry cannot explain are refused. `on_refusal` is first shown a quick TV volume of them.

    `box` is the scan's default box, if that is known already.
    """
    settings, scan = job.settings(), scan.needing(job.corrections_for(scan))
    box = (box or default_box(scan)) if job.needs_box(scan.grid) else None
    wanted = job.grid_for(scan.geometry, scan.grid, box)
    # Refusals come before the work.
    check_placement(scan.geometry, wanted)
    for name in {job.name, "tv" if on_refusal else job.name}:
        METHODS[name].require_room(
            scan.geometry.binned(binning_for(scan.geometry, wanted)), wanted, wanted, settings.device
        )

    calibration = calibrated(Problem(scan, wanted, settings), settings)
    problem = calibration.problem
    if box and (moved := box_after_calibration(box, scan.geometry, problem.scan)) != box:
        problem = Problem(problem.scan, job.grid_for(problem.scan.geometry, None, moved), settings)
    if job.beam_hardening is not None:
        problem = with_hardening_corrected(problem, job.beam_hardening)
    unexplained, fault = unexplained_share(problem), misstated_angles(problem, scan.geometry)
    if fault:
        calibration = replace(calibration, doubts=(*calibration.doubts, fault))

    def solved(job: Job, settings: Settings) -> Reconstruction:
        noted = problem.with_scan(problem.scan.noting(*judge_mismatch(unexplained, job.force, fault)))
        for note in noted.scan.notes[len(problem.scan.notes) :]:
            log.info("%s", note)
        times = {"Calibration and checks": settings.budget.elapsed()}
        result = _solve(noted, job, settings)
        times["Reconstruction"] = settings.budget.elapsed() - sum(times.values())
        volume = Volume(
            noted.cropped_array(result.values),
            noted.wanted,
            make_record(scan, noted, calibration.physics, result, job, settings),
        )
        return Reconstruction(volume, noted, METHODS[job.name], settings, result, calibration, unexplained, times, scan)

    for note in problem.scan.notes[len(scan.notes) :]:
        log.info("%s", note)
    try:
        return solved(job, settings)
    except GeometryError:
        if on_refusal:
            look = Job("tv", fast=True, force=True, device=job.device, progress=job.progress)
            on_refusal(solved(look, look.settings()))
        raise


def _solve(problem: Problem, job: Job, settings: Settings) -> Result:
    method, wanted, device = METHODS[job.name], problem.wanted, settings.device
    log.info("Reconstructing %d views by %s on the %s: %s.", len(problem.scan), job.name, device.type.upper(), wanted)
    check_placement(problem.scan.geometry, wanted)
    method.require_room(problem.views.geometry, wanted, problem.working_grid if method.fits else wanted, device)
    if job.checkpoints is not None and method.fits:
        key = fingerprint(scan_hash(problem.fine.scan), settings.weights, problem.fine.grid, device.type, job.choices())
        settings = replace(settings, keep=Checkpoints(Path(job.checkpoints), key, device))
    settings.budget.crop = problem.crop
    settings.budget.show_grid(wanted)
    with torch.enable_grad():
        if isinstance(job.prior, GivenPrior):
            result = with_prior(job.prior.for_grid(wanted), method.run, problem, settings)
        else:
            result = method.run(problem, settings)
    settings.budget.finish(result.values)
    return result
