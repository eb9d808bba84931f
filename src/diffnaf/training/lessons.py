"""Simulated scans, each made when it is first needed and then kept on disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from diffnaf.io.tensors import load_tensors, save_tensors
from diffnaf.progress import silent
from diffnaf.settings import Settings

Lesson = dict[str, Tensor]


@dataclass(frozen=True)
class Lessons:
    """`make` takes a lesson's number and its own random generator. `kind` names the files' format.

    `numbers` are those of the lessons that this process learns from.
    """

    kind: str
    make: Callable[[int, np.random.Generator, Settings], Lesson]
    numbers: range
    folder: Path
    settings: Settings

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Lesson]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Lesson:
        number = self.numbers[index]
        path = self.folder / f"{number:05}.safetensors"
        if not path.exists():
            random = np.random.default_rng([self.settings.seed, number, *self.folder.name.encode()])
            save_tensors(self.kind, self.make(number, random, replace(self.settings, progress=silent)), {}, path)
        return load_tensors(self.kind, path)[0]
