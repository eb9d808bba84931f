"""Refuse a job that cannot fit, before it starts."""

import psutil

from diffnaf.errors import InputError


def require_memory(needed: float, job: str, cure: str, available: int | None = None) -> None:
    """`needed` and `available` are in bytes; the latter defaults to the machine's free memory."""
    available = psutil.virtual_memory().available if available is None else available
    if needed > available:
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, but {available / 1e9:.1f} GB is free. {cure}"
        )
