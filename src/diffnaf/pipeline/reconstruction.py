"""From a scan to a volume, by any method."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from diffnaf.calibration.angles import misstated_angles
from diffnaf.calibration.hardening import with_hardening_corrected
from diffnaf.calibration.mismatch import judge_mismatch, unexplained_share
from diffnaf.calibration.shared import SharedCalibration
from diffnaf.calibration.steps import Calibration, calibrated
from diffnaf.core.default_box import box_after_calibration, default_box
from diffnaf.core.errors import GeometryError
from diffnaf.core.field_of_view import check_placement
from diffnaf.core.grid import Grid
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
from diffnaf.pipeline.slab_plan import Spread, overview_grid, planned_slabs
from diffnaf.pipeline.slabs import Slabbed
from diffnaf.runtime.devices import explaining_memory_errors
from diffnaf.runtime.progress import Budget, quiet
from diffnaf.runtime.settings import Keep, Settings, keep_nothing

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
    overview: "Callable[[], Reconstruction] | None" = None

    def for_report(self) -> "Reconstruction":
        """Itself, or where its evidence would not fit into memory, the same in larger voxels."""
        return self.overview() if self.overview else self

    def difference(self) -> Volume:
        """The volume less the prior in its place."""
        assert self.result.prior
        return replace(self.volume, values=self.volume.values - self.problem.cropped_array(self.result.prior.values))


@explaining_memory_errors()
def run_job(
    scan: Scan,
    job: Job,
    on_refusal: Callable[[Reconstruction], object] | None = None,
    box: Grid | None = None,
    spread: Spread | None = None,
) -> Reconstruction:
    """Views that the geometry cannot explain are refused. `on_refusal` is first shown a quick TV volume of them.

    `box` is the scan's default box, if that is known already.
    """
    settings, scan, spread = job.settings(), scan.needing(job.corrections_for(scan)), spread or Spread()
    box = (box or default_box(scan)) if job.needs_box(scan.grid) else None
    wanted = job.grid_for(scan.geometry, scan.grid, box)
    # Refusals come before the work.
    check_placement(scan.geometry, wanted)
    planned_slabs(job, scan.geometry, wanted, wanted, settings.room(), spread)

    stated = Problem(scan, wanted, settings)
    problem = (calibration := calibrated(stated, settings)).problem
    shared = SharedCalibration(stated, job.beam_hardening, settings, calibration) if spread.other_views else None
    spread = replace(spread, all_views=calibration.axis(spread.all_views)) if spread.all_views else spread
    if box and (moved := box_after_calibration(box, scan.geometry, problem.scan)) != box:
        problem = Problem(problem.scan, job.grid_for(problem.scan.geometry, None, moved), settings)
    if job.beam_hardening is not None:
        problem = with_hardening_corrected(problem, job.beam_hardening)
    unexplained, fault = unexplained_share(problem), misstated_angles(problem, scan.geometry)
    if fault:
        calibration = replace(calibration, doubts=(*calibration.doubts, fault))

    def in_turn(read: Callable[[], Scan]) -> Problem:
        assert shared
        with quiet():
            return shared.applied(Problem(read(), problem.wanted, settings)).problem

    def solved(problem: Problem, job: Job, settings: Settings, spread: Spread) -> Reconstruction:
        noted = problem.with_scan(problem.scan.noting(*judge_mismatch(unexplained, job.force, fault)))
        for note in noted.scan.notes[len(problem.scan.notes) :]:
            log.info("%s", note)
        times = {"Calibration and checks": settings.budget.elapsed()}
        result, of_slabs = _solve(noted, job, settings, spread, [partial(in_turn, each) for each in spread.other_views])
        times["Reconstruction"] = settings.budget.elapsed() - sum(times.values())
        record = make_record(scan, noted, calibration.physics, result, job, settings) | of_slabs
        volume, method = Volume(noted.cropped_array(result.values), noted.wanted, record), METHODS[job.name]
        return Reconstruction(volume, noted, method, settings, result, calibration, unexplained, times, scan)

    def overview(job: Job, is_needed: bool = True) -> Reconstruction:
        """Of the whole at once, with room for the TV fit that a report needs."""
        settings, coarse = job.settings(), problem
        if is_needed:
            grid = overview_grid((METHODS[job.name], METHODS["tv"]), scan.geometry, problem.wanted, settings.room() / 3)
            note = f"This report is on the same views in {grid}, since the volume in {problem.wanted} is too large."
            coarse = Problem(problem.scan.noting(note), grid, settings)
        return solved(
            coarse, replace(job, checkpoints=None, observer=None), replace(settings, budget=Budget()), Spread()
        )

    for note in problem.scan.notes[len(scan.notes) :]:
        log.info("%s", note)
    is_large = bool(on_refusal) and METHODS["tv"].bytes_needed(scan.geometry, problem.working_grid) > settings.room()
    try:
        done = solved(problem, job, settings, spread)
    except GeometryError:
        if on_refusal:
            look = Job("tv", fast=True, force=True, device=job.device, memory=job.memory, progress=job.progress)
            on_refusal(overview(look, is_large))
        raise
    return replace(done, overview=partial(overview, job)) if is_large or "slabs" in done.volume.record else done


def _solve(
    problem: Problem, job: Job, settings: Settings, spread: Spread, others: Sequence[Callable[[], Problem]]
) -> tuple[Result, dict[str, Any]]:
    """The result, and what the record says of any slabs."""
    method, wanted, device, geometry = METHODS[job.name], problem.wanted, settings.device, problem.scan.geometry
    views = len(spread.all_views or geometry)
    log.info("Reconstructing %d views by %s on the %s: %s.", views, job.name, device.type.upper(), wanted)
    check_placement(geometry, wanted)
    slabs = planned_slabs(
        job, geometry, wanted, problem.working_grid if method.fits else wanted, settings.room(), spread
    )
    keep: Keep = keep_nothing
    if job.checkpoints is not None and (method.fits or slabs):
        scans = (scan_hash(each().scan) for each in (lambda: problem, *others))
        key = fingerprint(" ".join(scans), settings.weights, wanted, device.type, job.choices())
        keep = Checkpoints(Path(job.checkpoints), key, device, at_once=bool(slabs) and spread.sharers > 1)
    settings.budget.crop = problem.crop
    settings.budget.show_grid(wanted)
    of_slabs: dict[str, Any] = {}
    with torch.enable_grad():
        if slabs:
            result, of_slabs = Slabbed(
                slabs, [lambda: problem, *others], method, settings, keep, spread.all_views
            ).made(wanted, spread)
        elif isinstance(job.prior, GivenPrior):
            result = with_prior(job.prior.for_grid(wanted), method.run, problem, replace(settings, keep=keep))
        else:
            result = method.run(problem, replace(settings, keep=keep))
    settings.budget.finish(result.values)
    return result, of_slabs
