"""A whole study: guard, run what is missing, and report."""

import logging
import platform
from functools import lru_cache
from os import PathLike
from pathlib import Path

import torch

from diffnaf.api import reconstruct
from diffnaf.core.errors import InputError
from diffnaf.io.files import check_writable, file_hash, guarding_inputs
from diffnaf.pipeline.checkpoints import program_hash, scan_hash
from diffnaf.runtime.devices import choose_device
from diffnaf.runtime.progress import Progress, quiet, silent
from diffnaf.runtime.ranks import gathered, join, rank, rank_count
from diffnaf.study.cases import Case, make_case
from diffnaf.study.figures import draw_figures
from diffnaf.study.measuring import measure
from diffnaf.study.plan import Run, read_plan
from diffnaf.study.records import Record, digest, load_record, save_record
from diffnaf.study.refiners import find_leaks, weights_of
from diffnaf.study.tables import write_csv, write_tables
from diffnaf.training.subjects import content_hash

log = logging.getLogger(__name__)


@guarding_inputs()
def run_study(
    path: str | PathLike[str],
    output: str | PathLike[str],
    *,
    device: str | torch.device | None = None,
    progress: Progress = silent,
) -> dict[Run, Record]:
    """Run a study's TOML file, and write its tables and figures into a folder. The same call resumes."""
    join()
    plan, output, chosen = read_plan(Path(path)), Path(output), choose_device(device)
    check_writable(output / "table.md")
    weights, hardware = weights_of(plan, output, chosen, progress), _hardware(chosen)
    leaks = sorted(set(find_leaks(plan, {file for file in weights.values() if file})))
    if leaks and not plan.leaky:
        raise InputError(f"{leaks[0]} That would flatter it. Use another subject, or mark the study with leaky = true.")

    @lru_cache(maxsize=1)
    def open_case(subject: str, views: int) -> Case:
        with quiet():
            case = make_case(plan, subject, views, chosen)
            # So that no run's time holds the loading of kernels.
            reconstruct(case.scan.placed(case.scan.geometry), size=16, fast=True, device=chosen)
        return case

    runs, own = list(plan.runs()), {}
    for number, run in enumerate(runs):
        # Turned by one for each case, so that no process always has the slow methods.
        if (number // len(plan.methods) + number % len(plan.methods)) % rank_count() != rank():
            continue
        case, options, refiner = open_case(run.subject, run.views), plan.options(run.method), weights[run.method]
        inputs = scan_hash(case.scan), content_hash(case.truth.values), case.truth.grid, refiner and file_hash(refiner)
        job = digest(program_hash(), hardware, inputs, sorted(options.items()), run.seed, plan.data_range)
        if (record := load_record(kept := output / "runs" / f"{job}.json")) is None:
            with quiet():
                record = measure(
                    case, plan.data_range, chosen, weights=refiner, seed=run.seed, progress=progress, **options
                )
            save_record(record, kept)
        own[run] = record
        log.info(
            "%d of %d: %s on %s, %d views: %.2f dB",
            number + 1,
            len(runs),
            run.method,
            run.subject,
            run.views,
            record.psnr,
        )

    everyones = {run: record for part in gathered(own) for run, record in part.items()}
    results = {run: everyones[run] for run in runs}
    if rank() == 0:
        write_csv(plan, results, output)
        write_tables(plan, results, [f"Hardware: {hardware}.", *leaks], draw_figures(plan, results, output), output)
    return results


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} thread(s) for each run"
