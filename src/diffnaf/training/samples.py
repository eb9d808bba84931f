"""Simulated scans, each made when it is first needed and then kept on disk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from torch import Tensor

from diffnaf.io.tensors import load_tensors, save_tensors
from diffnaf.runtime.progress import silent
from diffnaf.runtime.settings import CPU, Settings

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
    _coming: Iterable[Path] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Sample:
        number = self.numbers[index]
        coming = iter(self._coming)
        while not self._path(number).exists() and next(coming, None):
            pass
        return load_tensors(self.kind, self._keep(number))[0]

    def made_ahead(self, workers: int) -> Self:
        """By so many other processes, each on one core, so that a GPU is left to learn."""
        on_cpu = replace(self, settings=Settings(CPU, self.settings.iterations, seed=self.settings.seed))
        jobs = [delayed(on_cpu._keep)(number) for number in self.numbers if not self._path(number).exists()]
        return replace(self, _coming=Parallel(workers, return_as="generator", batch_size=1)(jobs))

    def _keep(self, number: int) -> Path:
        if not (path := self._path(number)).exists():
            random = np.random.default_rng([self.settings.seed, number, *self.folder.name.encode()])
            save_tensors(self.kind, self.make(number, random, replace(self.settings, progress=silent)), {}, path)
        return path

    def _path(self, number: int) -> Path:
        return self.folder / f"{number:05}.safetensors"
