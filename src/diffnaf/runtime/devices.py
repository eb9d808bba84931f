"""Choose between the CPU and a GPU."""

import logging

import torch

from diffnaf.core.errors import InputError
from diffnaf.runtime.memory import free_host_memory

log = logging.getLogger(__name__)

_INSTALL = "install diffnaf's cuda12 or cuda13 extra, to match torch.version.cuda"


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a CUDA GPU if one is usable, or else the CPU."""
    if name in (None, "auto"):
        if torch.cuda.is_available():
            if _can_compile_cuda():
                return torch.device("cuda")
            log.info("Using the CPU. To use the GPU, %s.", _INSTALL)
        return torch.device("cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index.isdecimal() or str(name) == kind):
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"Torch finds no device '{name}'. Use `device` cpu.")
    if kind == "cuda" and not _can_compile_cuda():
        raise InputError(f"To use device '{name}', {_INSTALL}.")
    return torch.device(str(name))


def free_memory(device: torch.device) -> int:
    """In bytes."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_host_memory()


def _can_compile_cuda() -> bool:
    from numba import cuda

    return cuda.is_available()
