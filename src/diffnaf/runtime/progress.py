"""How long computations tell their caller where they are, and the time that they may take."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from diffnaf.core.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from diffnaf.core.geometry import Geometry
    from diffnaf.core.grid import Grid

# Called with the stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]
_SHOWINGS = 12  # in a budget of seconds


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def steps(progress: Progress, stage: str, total: int, start: int = 0) -> Iterator[int]:
    """Like `range(start, total)`, reporting each step."""
    progress(stage, start, total)
    for step in range(start, total):
        yield step
        progress(stage, step + 1, total)


def prefixed(progress: Progress, part: str) -> Progress:
    """For the stages of a part of the work."""
    return lambda stage, done, total: progress(f"{part}: {stage}", done, total)


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back the notes of work that is only a part of the whole."""
    package = logging.getLogger("diffnaf")
    level = package.level
    package.setLevel(logging.WARNING)
    try:
        yield
    finally:
        package.setLevel(level)


class Observer:
    """Is shown a reconstruction's progress, in time that is not counted. This one looks at nothing."""

    def on_grid(self, grid: Grid) -> None:
        """That of the volumes which follow."""

    def on_volume(self, seconds: float, stage: str, finished: bool, values: Callable[[], Tensor]) -> None:
        """`values` makes the volume as it stands. `finished` tells whether the stage has ended."""

    def on_views(self, geometry: Geometry, rendered: Tensor, refined: Tensor) -> None:
        """New views, before and after DRPR."""


class Budget:
    """With `seconds`, fields are fitted until the time is up, and not for a number of steps."""

    def __init__(
        self, seconds: float | None = None, observer: Observer | None = None, wait: Callable[[], None] = lambda: None
    ) -> None:
        """`wait` returns once the device has done its queued work."""
        if seconds is not None and not 0 < seconds < 1e9:
            raise InputError(f"`seconds` must be above 0, not {seconds}.")
        self.seconds, self._observer, self._wait = seconds, observer or Observer(), wait
        self.crop: Callable[[Tensor], Tensor] = lambda values: values
        self._began, self._last_shown = time.perf_counter(), 0.0

    def elapsed(self) -> float:
        self._wait()
        return time.perf_counter() - self._began

    def timed_steps(self, progress: Progress, stage: str, portion: float) -> Iterator[tuple[int, float]]:
        """Each step's number and the share done, for this portion of the time that is left; at least one."""
        start, step = self.elapsed(), 0
        length = portion * max((self.seconds or 0) - start, 1e-9)
        while (share := (self.elapsed() - start) / length if step else 0.0) < 1:
            progress(stage, int(100 * share), 100)
            yield step, share
            step += 1

    @staticmethod
    def counted_steps(progress: Progress, stage: str, total: int, part: range) -> Iterator[tuple[int, float]]:
        """The same for some of a number of steps."""
        for step in steps(progress, stage, total, part.start):
            if step == part.stop:
                return
            yield step, step / total

    def show_grid(self, grid: Grid) -> None:
        self._observer.on_grid(grid)

    def show_volume(self, stage: str, values: Callable[[], Tensor], finished: bool = False) -> None:
        if finished or (self.seconds and self.elapsed() - self._last_shown > self.seconds / _SHOWINGS):
            self._last_shown = now = self.elapsed()
            with self._paused():
                self._observer.on_volume(now, stage, finished, lambda: self.crop(values()))

    def finish(self, values: Tensor) -> None:
        """Show the result, and nothing after it."""
        self.show_volume("Done", lambda: values, finished=True)
        self._observer = Observer()

    def show_views(self, geometry: Geometry, rendered: Tensor, refined: Tensor) -> None:
        with self._paused():
            self._observer.on_views(geometry, rendered, refined)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        start = self.elapsed()
        yield
        self._began += self.elapsed() - start
