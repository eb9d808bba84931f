"""What the command shows."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rich.progress
from rich.console import Console

from diffnaf.runtime.progress import Progress

_OPTION = re.compile(r"`([a-z_]+)`")


def with_flags(message: str) -> str:
    """The package's messages name an option as Python does, in backticks. The command spells it as a flag."""
    return _OPTION.sub(lambda option: "--" + option[1].replace("_", "-"), message)


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(with_flags(record.getMessage()), markup=False, highlight=False, emoji=False, soft_wrap=True)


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


def listing(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Nested plain data, as lines for people."""
    for key, value in facts.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from listing(value, indent + "  ")
        elif isinstance(value, list) and value and " " in str(value[0]) and isinstance(value[0], str):
            yield f"{indent}{key}:"
            yield from (f"{indent}  - {_shown(sentence)}" for sentence in value)
        else:
            yield f"{indent}{key}: {_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value)) or "none"
    if isinstance(value, str):  # a file's text must not steer the terminal
        return with_flags(value) if value.isprintable() else repr(value)
    return "unknown" if value is None else f"{round(value, 9) + 0:.8g}"
