"""How long computations tell their caller where they are."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Called with the stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def steps(progress: Progress, stage: str, total: int, start: int = 0) -> Iterator[int]:
    """Like `range(start, total)`, reporting each step."""
    progress(stage, start, total)
    for step in range(start, total):
        yield step
        progress(stage, step + 1, total)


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
