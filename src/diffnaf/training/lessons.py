"""Simulate the pairs once, and keep them on disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from diffnaf.diffusion.weights import load_tensors, save_tensors
from diffnaf.phantoms import solids
from diffnaf.progress import silent, steps
from diffnaf.settings import Settings
from diffnaf.training.pairs import make_pairs
from diffnaf.training.subjects import Subject

_PHANTOM_ONE_IN = 6


def lessons(subjects: Sequence[Subject], count: int, size: int, folder: Path, settings: Settings) -> list[Tensor]:
    """The pairs of `count` scans of the subjects in turn, and of some random solids. Finished ones are reused."""
    stage = f"Simulating {folder.name} scans"
    return [_lesson(subjects, index, size, folder, settings) for index in steps(settings.progress, stage, count)]


def _lesson(subjects: Sequence[Subject], index: int, size: int, folder: Path, settings: Settings) -> Tensor:
    path = folder / f"{index:05}.safetensors"
    if not path.exists():
        random = np.random.default_rng([settings.seed, index, *folder.name.encode()])
        seed = int(random.integers(2**31))
        phantoms, turn = divmod(index, _PHANTOM_ONE_IN)
        if turn == _PHANTOM_ONE_IN - 1:
            volume = solids(2 * size, seed)
        else:
            volume = subjects[(index - phantoms) % len(subjects)].attenuation()
        pairs = make_pairs(volume, size, random, replace(settings, seed=seed, progress=silent))
        save_tensors("pairs", {"pairs": pairs}, {}, path)
    return load_tensors("pairs", path)[0]["pairs"]
