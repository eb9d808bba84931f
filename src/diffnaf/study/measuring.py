"""One run, with its quality over time and its memory."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from diffnaf.api import reconstruct
from diffnaf.core.evaluation import evaluate, psnr, rms
from diffnaf.core.geometry import Geometry
from diffnaf.inverse.tv_fit import WEIGHT_TRIAL, WITHOUT_SOME_VIEWS
from diffnaf.methods.fields.fit import FIRST_FIT
from diffnaf.projector import Projector
from diffnaf.runtime.progress import Observer
from diffnaf.study.cases import Case
from diffnaf.study.records import Record

_SECONDS_BETWEEN_SAMPLES = 0.02
_MOST_PIXELS_ACROSS = 128


class _Scorer(Observer):
    """The only place where the truth meets a run. Nothing flows back."""

    def __init__(self, case: Case, data_range: float) -> None:
        self._case, self._data_range = case, data_range
        self.curve: list[tuple[float, float]] = []
        self.rounds: list[float] = []
        self.view_errors: list[tuple[float, float]] = []
        self.view_images: list[np.ndarray] = []

    def on_volume(self, seconds: float, stage: str, finished: bool, values: Callable[[], Tensor]) -> None:
        if stage.startswith(WEIGHT_TRIAL) or WITHOUT_SOME_VIEWS in stage:  # trials are not the method's own volume
            return
        found, truth = (part[self._case.seen] for part in (values().cpu().numpy(), self._case.truth.values))
        self.curve.append((seconds, psnr(found.clip(min=0), truth, self._data_range)))
        if finished and (stage == FIRST_FIT or stage.startswith("Round ")):
            self.rounds.append(self.curve[-1][1])

    def on_views(self, geometry: Geometry, rendered: Tensor, refined: Tensor) -> None:
        if self._case.withheld is None:  # a measured scan's truth leaves out what lies beyond the grid
            true = Projector(geometry, self._case.truth.grid)(torch.from_numpy(self._case.truth.values)).numpy()
            before, after = (views.cpu().numpy() - true for views in (rendered, refined))
            self.view_errors.append((rms(before), rms(after)))
            self.view_images = self.view_images or [true[0], before[0], after[0]]


def measure(case: Case, data_range: float | None, device: torch.device, **options: Any) -> Record:
    """Negative values are set to 0 first, as is usual."""
    truth = case.truth.values * case.seen
    data_range = data_range or float(np.ptp(truth))
    scorer = _Scorer(case, data_range)
    with _memory_samples(device) as samples:
        values = reconstruct(case.scan, grid=case.truth.grid, device=device, observer=scorer, **options).values
    values = values.clip(min=0)
    shown, middle = values * case.seen, truth.shape[2] // 2
    return Record(
        psnr=scorer.curve[-1][1],
        ssim=evaluate(shown, truth, data_range).ssim,
        data_range=data_range,
        withheld_rmse=case.withheld_error(values),
        seconds=scorer.curve[-1][0],
        peak_gb=max(samples) / 1e9,
        curve=scorer.curve,
        rounds=scorer.rounds,
        view_errors=scorer.view_errors,
        slices=[_small(np.rot90(volume[..., middle])) for volume in (shown, shown - truth)],
        view_images=list(map(_small, scorer.view_images)),
    )


def _small(image: np.ndarray) -> list[list[float]]:
    step = -(-max(image.shape) // _MOST_PIXELS_ACROSS)
    return [[float(f"{value:.3g}") for value in row] for row in image[::step, ::step]]


@contextmanager
def _memory_samples(device: torch.device) -> Iterator[list[int]]:
    """In bytes: this process's memory or, on a GPU, what torch holds there."""
    process, finished = psutil.Process(), threading.Event()
    samples: list[int] = []

    def sample() -> None:
        while True:
            samples.append(torch.cuda.memory_allocated(device) if device.type == "cuda" else process.memory_info().rss)
            if finished.wait(_SECONDS_BETWEEN_SAMPLES):
                return

    watcher = threading.Thread(target=sample)
    watcher.start()
    try:
        yield samples
    finally:
        finished.set()
        watcher.join()
