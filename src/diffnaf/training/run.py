"""A whole training run: simulate, learn, validate, checkpoint and save."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from joblib import cpu_count

from diffnaf.core.errors import InputError
from diffnaf.diffusion.weights import load_weights, save_weights
from diffnaf.io.files import WORK_SUFFIX, check_writable, clear_drafts, file_hash, guarding_inputs
from diffnaf.io.tensors import load_tensors, save_tensors
from diffnaf.runtime.devices import choose_device, explaining_memory_errors
from diffnaf.runtime.memory import require_memory
from diffnaf.runtime.progress import Progress, silent
from diffnaf.runtime.progress import steps as counted
from diffnaf.runtime.ranks import gathered, join, own_share, rank, rank_count
from diffnaf.runtime.settings import Settings, seeded
from diffnaf.training.learner import Learner
from diffnaf.training.samples import Samples
from diffnaf.training.subjects import Subject, split_subjects
from diffnaf.training.view_learner import ViewLearner
from diffnaf.training.volume_learner import VolumeLearner

log = logging.getLogger(__name__)

_LEARNERS: dict[str, type[Learner]] = {"volume": VolumeLearner, "views": ViewLearner}
_STEPS_PER_CHECKPOINT = 250
_STEPS_PER_VALIDATION = 2000
_SCANS_PER_VALIDATION_SCAN = 16
_MOST_VALIDATION_SCANS = 6
_FINE_TUNING_SHARE = 1 / 8  # of the default steps and scans


@guarding_inputs()
@explaining_memory_errors()
def train(
    volumes: str | PathLike[str] | Sequence[Path],
    weights: str | PathLike[str],
    *,
    refiner: str = "volume",
    start: str | PathLike[str] | None = None,
    steps: int | None = None,
    scans: int | None = None,
    batch: int = 1,
    size: int = 128,
    iterations: int | None = None,
    validate: Sequence[str] = (),
    credit: str = "",
    architecture: Mapping[str, bool] | None = None,
    work: Path | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> float:
    """Train a refiner on a folder of volumes and dense scans. Returns its gain in dB on the subjects set aside.

    `refiner` is "volume", for diff-naf-plus, or "views", for diff-naf. `start` is a weights file to fine-tune, or
    "shipped". It simulates `scans` scans about `size` voxels across, fits each for `iterations`, and learns for
    `steps`, with `batch` times the usual crops in each. `validate` names the subjects to set aside; the default is one
    in five. The work is kept in a folder beside `weights`, so that the same call resumes. `credit` is stored in the
    weights.

    For ablations, `architecture` may turn off the view refiner's "drat", "noise_branch" or "diffusion", and several
    runs may share their scans in one `work` folder.
    """
    join()
    weights = Path(weights)
    if refiner not in _LEARNERS:
        raise InputError(f"Unknown refiner '{refiner}'. Use one of {', '.join(_LEARNERS)}.")
    kind, share = _LEARNERS[refiner], 1 if start is None else _FINE_TUNING_SHARE
    steps = round(share * kind.default_steps) if steps is None else steps
    scans = round(share * kind.default_scans) if scans is None else scans
    if min(steps, scans, batch) < 1 or size < kind.smallest_size:
        raise InputError(
            f"Give `steps`, `scans` and `batch` of 1 or more and a `size` of {kind.smallest_size} or more."
        )
    if scans < rank_count():
        raise InputError(f"Each of the {rank_count()} processes needs a scan of its own. Give more `scans`.")
    require_memory(
        kind.bytes_needed(scans, size, batch), f"Training on {scans} scans", "Use a smaller `size` or fewer `scans`."
    )
    settings = Settings(choose_device(device), iterations, seed=seed, progress=progress)
    network, origin = _starting_point(kind, start, seed)
    if architecture:
        if refiner != "views" or start is not None:
            raise InputError("Only a new refiner of views can leave out its DRAT, noise branch or diffusion.")
        with seeded(seed):
            network = type(network)(replace(network.architecture, **architecture))
    training, validation = split_subjects(Path(volumes) if isinstance(volumes, str | PathLike) else volumes, validate)
    check_writable(weights)
    log.info("Training on %d subjects; set aside: %s.", len(training), ", ".join(s.name for s in validation))

    record: dict[str, Any] = {
        "training_subjects": {subject.name: subject.content_hash for subject in training},
        "validation_subjects": {subject.name: subject.content_hash for subject in validation},
        "settings": {"size": size, "iterations": iterations, "seed": seed},
    }
    # Named by what the scans depend on, so that work on other subjects or settings is neither used nor lost.
    work = (work or weights.with_name(weights.name + WORK_SUFFIX)) / _digest(record) / refiner
    record["settings"] |= {"scans": scans, "steps": steps, "batch": batch, "processes": rank_count()}

    def samples(subjects: Sequence[Subject], count: int, name: str) -> Samples:
        return Samples(
            kind.sample_kind, partial(kind.make_sample, subjects, size), own_share(count), work / name, settings
        )

    validation_set = samples(
        validation, min(max(scans // _SCANS_PER_VALIDATION_SCAN, 1), _MOST_VALIDATION_SCANS), "validation"
    )
    suffix = (f"-from-{_digest(origin)}" if origin else "") + (f"-by-{rank_count()}" if rank_count() > 1 else "")
    suffix += f"-times-{batch}" if batch > 1 else ""
    suffix += f"-as-{_digest(dict(architecture))}" if architecture else ""
    for folder in work, *work.glob("*/"):
        clear_drafts(folder)
    training_set, spare_cores = samples(training, scans, "training"), cpu_count() // rank_count() - 1
    if settings.device.type == "cuda" and spare_cores > 1:
        training_set = training_set.made_ahead(spare_cores)
    learner = kind(network, training_set, settings, bool(origin), batch)
    _learn(learner, steps, validation_set, work / f"checkpoint-{scans}-{steps}{suffix}.safetensors")

    gain = _gain(learner, validation_set)
    record |= {"validation_gain_db": gain, "credit": credit, "diffnaf": version("diffnaf"), **origin}
    record["thumbnails"] = {subject.name: subject.thumbnail for subject in training}
    if rank() == 0:
        save_weights(learner.network, record, weights)
    return gain


def _starting_point(kind: type[Learner], start: str | PathLike[str] | None, seed: int) -> tuple[Any, dict[str, Any]]:
    """The network, and for one that is fine-tuned, the record of where it came from."""
    with seeded(seed):
        network = kind.new_network()
    if start is None:
        return network, {}
    path = kind.shipped_weights if start == "shipped" else Path(start)
    network, record = load_weights(path, type(network))
    return network, {"fine_tuned_from": {**record, "sha256": file_hash(path)}}


def _learn(learner: Learner, steps: int, validation_set: Samples, checkpoint: Path) -> None:
    done = 0
    # The first release kept the view refiner's checkpoints one folder up.
    places = [checkpoint, checkpoint.parents[1] / checkpoint.name] if isinstance(learner, ViewLearner) else [checkpoint]
    if found := next(filter(Path.exists, places), None):
        state, saved = load_tensors("checkpoint", found)
        learner.restore(state)
        done = saved["steps_done"]
        log.info("Resuming after step %d.", done)
    for step in counted(learner.settings.progress, "Training", steps, done):
        learner.learn(step, steps)
        done = step + 1
        if (done % _STEPS_PER_CHECKPOINT == 0 or done == steps) and rank() == 0:
            save_tensors("checkpoint", learner.state(), {"steps_done": done}, checkpoint)
        if done % _STEPS_PER_VALIDATION == 0 and done < steps:
            log.info("Step %d: %+.2f dB on validation scans.", done, _gain(learner, validation_set))


def _gain(learner: Learner, validation_set: Samples) -> float:
    return fmean(gain for gains in gathered(learner.gains(validation_set)) for gain in gains)


def _digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:12]
