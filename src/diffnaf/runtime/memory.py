"""Refuse a job that cannot fit, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

from diffnaf.core.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_host_memory() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # in a container that figure is the host's; elsewhere there is no limit
        free = min(free, int(_CONTAINER_LIMIT.read_bytes()) - psutil.Process().memory_info().rss)
    return max(free, 0)


def require_memory(needed: float, job: str, cure: str, available: float | None = None) -> None:
    """`needed` and `available` are in bytes; the latter defaults to the machine's free memory."""
    available = free_host_memory() if available is None else available
    if needed > available:
        raise InputError(
            f"{job} needs about {needed / 1e9:.4g} GB of memory, but {available / 1e9:.3g} GB is free. {cure}"
        )
