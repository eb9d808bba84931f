"""What the command shows while it works."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from diffnaf.progress import Progress


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage(), markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def reporting() -> Iterator[Progress]:
    """Print the package's notes, and a progress bar on a terminal. Both use stdout, which leaves stderr to errors."""
    console, logger = Console(), logging.getLogger("diffnaf")
    notes = _Notes(console)
    logger.setLevel(logging.INFO)
    logger.addHandler(notes)
    shown = console.is_terminal and os.environ.get("RANK", "0") == "0"  # under torchrun, bars would garble one another
    bar = rich.progress.Progress(console=console, transient=True, disable=not shown, refresh_per_second=4)
    task = bar.add_task("", visible=False)

    def progress(stage: str, done: int, total: int) -> None:
        show = bar.update if done else bar.reset
        show(task, description=stage, completed=done, total=total, visible=True)

    try:
        with bar:
            yield progress
    finally:
        logger.removeHandler(notes)
