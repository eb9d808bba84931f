"""How long computations tell their caller where they are."""

from collections.abc import Callable, Iterator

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
