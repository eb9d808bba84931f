"""Refuse a job that cannot fit, before it starts."""

import psutil

from diffnaf.errors import InputError


def free_host_memory() -> int:
    return psutil.virtual_memory().available


def require_memory(needed: float, job: str, cure: str, available: int | None = None) -> None:
    """`needed` and `available` are in bytes; the latter defaults to the machine's free memory."""
    available = free_host_memory() if available is None else available
    if needed > available:
        raise InputError(
            f"{job} needs about {needed / 1e9:.4g} GB of memory, but {available / 1e9:.3g} GB is free. {cure}"
        )
