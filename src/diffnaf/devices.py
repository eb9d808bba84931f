"""Choose a device, and refuse jobs that it has no memory for."""

import logging
from importlib.util import find_spec

import torch

from diffnaf.errors import InputError

log = logging.getLogger(__name__)

_INSTALL = "install diffnaf's cuda12 or cuda13 extra, to match torch.version.cuda"


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a CUDA GPU if one is usable, or else the CPU."""
    has_gpu, has_compiler = torch.cuda.is_available(), find_spec("numba_cuda") is not None
    if name in (None, "auto"):
        if has_gpu and not has_compiler:
            log.info("Using the CPU. To use the GPU, %s.", _INSTALL)
        return torch.device("cuda" if has_gpu and has_compiler else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index.isdecimal() or str(name) == kind):
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"Torch finds no device '{name}'. Use --device cpu.")
    if kind == "cuda" and not has_compiler:
        raise InputError(f"To use device '{name}', {_INSTALL}.")
    return torch.device(str(name))


def free_memory(device: torch.device) -> int | None:
    """The bytes free on a GPU; None for the CPU."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None
