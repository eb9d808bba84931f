"""A whole training run: simulate, learn, validate, checkpoint and save."""

import hashlib
import json
import logging
from collections.abc import Sequence
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from diffnaf.devices import choose_device
from diffnaf.diffusion.weights import load_tensors, save_tensors, save_weights
from diffnaf.errors import InputError
from diffnaf.io.files import check_writable
from diffnaf.memory import require_memory
from diffnaf.progress import Progress, silent
from diffnaf.progress import steps as counted
from diffnaf.settings import Settings
from diffnaf.training.learner import Learner
from diffnaf.training.lessons import lessons
from diffnaf.training.subjects import WORK_SUFFIX, split_subjects

log = logging.getLogger(__name__)

_STEPS_PER_CHECKPOINT = 250
_STEPS_PER_VALIDATION = 1000
_SCANS_PER_VALIDATION_SCAN = 16
_SMALLEST_SIZE = 16


def train(
    volumes: str | PathLike[str],
    weights: str | PathLike[str],
    *,
    steps: int = 10000,
    scans: int = 64,
    size: int = 128,
    iterations: int | None = None,
    validate: Sequence[str] = (),
    credit: str = "",
    device: str | torch.device | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> float:
    """Train the refiner on a folder of volumes. Returns its gain in dB on views of the subjects set aside.

    It simulates `scans` scans of up to `size` voxels across, fits each for `iterations`, and learns for `steps`.
    `validate` names the subjects to set aside; the default is one in five. The work is kept in a folder beside
    `weights`, so that the same call resumes. `credit` is stored in the weights.
    """
    weights = Path(weights)
    check_writable(weights)
    if min(steps, scans) < 1 or size < _SMALLEST_SIZE:
        raise InputError(f"Give --steps and --scans of 1 or more and a --size of {_SMALLEST_SIZE} or more.")
    require_memory(
        (40_000 + 300 * scans) * size**2, f"Training on {scans} scans", "Use a smaller --size or fewer --scans."
    )
    settings = Settings(choose_device(device), iterations, seed=seed, progress=progress)
    training, validation = split_subjects(Path(volumes), validate)
    log.info("Training on %d subjects; set aside: %s.", len(training), ", ".join(s.name for s in validation))

    record: dict[str, Any] = {
        "training_subjects": {subject.name: subject.content_hash for subject in training},
        "validation_subjects": {subject.name: subject.content_hash for subject in validation},
        "settings": {"size": size, "iterations": iterations, "seed": seed},
    }
    # Named by what the scans depend on, so that work on other subjects or settings is neither used nor lost.
    work = weights.with_name(weights.name + WORK_SUFFIX) / hashlib.sha256(json.dumps(record).encode()).hexdigest()[:12]
    record["settings"] |= {"scans": scans, "steps": steps}
    study = lessons(training, scans, size, work / "training", settings)
    exam = lessons(validation, max(scans // _SCANS_PER_VALIDATION_SCAN, 1), size, work / "validation", settings)

    learner, checkpoint, done = Learner(seed, settings.device), work / f"checkpoint-{scans}-{steps}.safetensors", 0
    if checkpoint.exists():
        state, saved = load_tensors("checkpoint", checkpoint)
        learner.restore(state)
        done = saved["steps_done"]
        log.info("Resuming after step %d.", done)
    for step in counted(progress, "Training", steps, done):
        learner.learn(study, step, steps)
        if (done := step + 1) % _STEPS_PER_CHECKPOINT == 0 or done == steps:
            save_tensors("checkpoint", learner.state(), {"steps_done": done}, checkpoint)
        if done % _STEPS_PER_VALIDATION == 0 and done < steps:
            log.info("Step %d: %+.2f dB on validation views.", done, learner.gain(exam))

    gain = learner.gain(exam)
    record |= {"validation_gain_db": gain, "credit": credit, "diffnaf": version("diffnaf")}
    save_weights(learner.network, record, weights)
    return gain
