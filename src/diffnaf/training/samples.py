"""Simulated scans, each made when it is first needed and then kept on disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from diffnaf.io.tensors import load_tensors, save_tensors
from diffnaf.runtime.progress import silent
from diffnaf.runtime.settings import Settings

Sample = dict[str, Tensor]


@dataclass(frozen=True)
class Samples:
    """`make` takes a sample's number and its own random generator. `kind` names the files' format.

    `numbers` are those of the samples that this process learns from.
    """

    kind: str
    make: Callable[[int, np.random.Generator, Settings], Sample]
    numbers: range
    folder: Path
    settings: Settings

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Sample:
        number = self.numbers[index]
        path = self.folder / f"{number:05}.safetensors"
        if not path.exists():
            random = np.random.default_rng([self.settings.seed, number, *self.folder.name.encode()])
            save_tensors(self.kind, self.make(number, random, replace(self.settings, progress=silent)), {}, path)
        return load_tensors(self.kind, path)[0]
