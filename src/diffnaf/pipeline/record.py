"""What a volume says of how it was made. It names no folder, since a volume may be passed on."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from diffnaf.core.deviations import largest_deviations
from diffnaf.core.scan import Scan
from diffnaf.inverse.physics import Physics
from diffnaf.inverse.problem import Problem
from diffnaf.io.files import file_hash
from diffnaf.io.priors import GivenPrior
from diffnaf.methods.catalogue import METHODS
from diffnaf.methods.result import Result
from diffnaf.pipeline.job import Job
from diffnaf.runtime.settings import Settings

_FORMAT_VERSION = 1
_OF_A_SERIES = ("format_version", "diffnaf", "method", "weights", "known", "unit", "water_per_mm", "grid")


def make_record(
    given: Scan, problem: Problem, physics: Physics, result: Result, job: Job, settings: Settings
) -> dict[str, Any]:
    """Plain data, for JSON. `given` is the scan before calibration."""
    shipped, scan, fit = METHODS[job.name].shipped_weights, problem.scan, result.tv
    weights = shipped and (settings.weights or shipped)
    return {
        "format_version": _FORMAT_VERSION,
        "diffnaf": version("diffnaf"),
        "method": job.name,
        "settings": {
            "fast": job.fast,
            "iterations": result.iterations,
            "rounds": result.rounds,
            "published": job.published,
            "tv_weight": job.tv_weight,
            "start": {"name": job.start.name, "sha256": job.start.sha256}
            if isinstance(job.start, GivenPrior)
            else None,
            "seed": job.seed,
            "seconds": job.seconds,
            "variant": vars(settings.variant),
            "calibrate": sorted(given.unknowns),
            "corrections": sorted(given.corrections),
            "beam_hardening": job.beam_hardening,
            "force": job.force,
            "device": settings.device.type,
        },
        "weights": weights and {"name": weights.name, "sha256": file_hash(weights)},
        "known": asdict(given.known),
        "physics": asdict(physics),
        "tv_weight": fit and fit.weight,
        "typical_attenuation": fit and fit.level.unit,
        "kept_share": result.kept_share,
        **_on_the_prior(problem, result, job),
        "unit": "1/mm",
        "grid": vars(problem.wanted),
        "notes": scan.notes,
        "views": len(scan),
        "view_numbers": scan.view_numbers.tolist(),
        "geometry": {
            "detector_shape": scan.geometry.detector_shape,
            "beam": scan.geometry.beam,
            "vectors": [[float(f"{x:.9g}") for x in view] for view in scan.geometry.stated()],
        },
    }


def _on_the_prior(problem: Problem, result: Result, job: Job) -> dict[str, Any]:
    if not (isinstance(job.prior, GivenPrior) and (placed := result.prior)):
        return {}
    difference = problem.cropped_array(result.values - placed.values)
    found = {"used": placed.is_used, "confirmed": placed.confirmed, "pose": placed.pose.tolist()}
    deviations = largest_deviations(difference, problem.wanted, problem.fine.unit)
    return {"prior": {"name": job.prior.name, "sha256": job.prior.sha256, **found, "deviations": deviations}}


def series_record(frames: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What they all share, and a list of what is each frame's own."""
    shared = {key: frames[0][key] for key in _OF_A_SERIES if key in frames[0]}
    return shared | {"frames": [{key: value for key, value in frame.items() if key not in shared} for frame in frames]}
