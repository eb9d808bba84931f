"""Keep the stages of a long reconstruction on disk, so that a killed one can go on."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.scan import Scan
from diffnaf.io.files import clear_drafts, file_hash
from diffnaf.io.tensors import load_tensors, save_tensors

log = logging.getLogger(__name__)

_SUFFIX = ".stage"
_SECONDS_BEFORE_SAVING = 30.0  # a shorter job is quicker to repeat


def fingerprint(scan: str, weights: Path | None, *choices: object) -> str:
    """A hash of all that a result depends on: the scan's hash, the weights, other choices and this program."""
    return hashlib.sha256(repr((program_hash(), weights and file_hash(weights), scan, choices)).encode()).hexdigest()


def scan_hash(scan: Scan) -> str:
    digest = hashlib.sha256(
        repr((scan.geometry.shape, scan.grid, scan.known, sorted(scan.unknowns | scan.corrections))).encode()
    )
    for array in scan.geometry.vectors, scan.line_integrals, scan.weights:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@cache
def program_hash() -> str:
    """The version's number would not tell two checkouts apart."""
    package = Path(__file__).parents[1]
    paths = [path for pattern in ("*.py", "*.safetensors") for path in sorted(package.rglob(pattern))]
    return hashlib.sha256(" ".join(map(file_hash, paths)).encode()).hexdigest()


def stage_path(folder: Path, job: str, stage: str) -> Path:
    return folder / (hashlib.sha256(f"{job} {stage}".encode()).hexdigest()[:32] + _SUFFIX)


class Checkpoints:
    """A `Keep` that stores in a folder. A stage depends on the job and its name alone, so any may be missing."""

    def __init__(self, folder: Path, job: str, device: torch.device, at_once: bool = False) -> None:
        """Short jobs store nothing, unless they are to do so `at_once`."""
        self._folder, self._job, self._device = folder, job, device
        self._began = -np.inf if at_once else time.monotonic()

    def __call__(self, stage: str, make: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        path = stage_path(self._folder, self._job, stage)
        with suppress(InputError):  # absent or damaged, and made again
            stored = load_tensors("stage", path)[0]
            log.info("Resumed: %s.", stage)
            self._began = -np.inf
            return [stored[str(number)].to(self._device) for number in range(len(stored))]
        tensors = make()
        if time.monotonic() - self._began >= _SECONDS_BEFORE_SAVING:
            try:
                save_tensors("stage", {str(n): tensor for n, tensor in enumerate(tensors)}, {"stage": stage}, path)
            except InputError as error:
                log.info("Going on without a checkpoint. %s", error)
        return tensors


def discard(folder: Path) -> None:
    """Delete the stages in a folder, and the folder if nothing else is in it."""
    for path in folder.glob(f"*{_SUFFIX}"):
        path.unlink()
    clear_drafts(folder)
    with suppress(OSError):
        folder.rmdir()
