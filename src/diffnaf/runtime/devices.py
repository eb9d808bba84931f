"""Choose between the CPU and a GPU."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from diffnaf.core.errors import InputError
from diffnaf.runtime.memory import free_host_memory

log = logging.getLogger(__name__)

_INSTALL = "install diffnaf's cuda12 or cuda13 extra, to match torch.version.cuda"
# Torch's allocator, the driver, cuBLAS, cuDNN, cuFFT and the kernels' launcher share these words but no exception.
_GPU_IS_FULL = re.compile(r"CUDA.*out.of.memory|\bCU[A-Z_]+_ALLOC(ATION)?_FAILED", re.IGNORECASE)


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


def synchronise(device: torch.device) -> None:
    """Wait for the device's queued work. Call it before each reading of a clock."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def explaining_memory_errors() -> Iterator[None]:
    """Raise a MemoryError that says what to do when the GPU runs out of memory."""
    try:
        yield
    except Exception as error:
        if isinstance(error, torch.OutOfMemoryError) or _GPU_IS_FULL.search(str(error)):
            raise MemoryError(
                "The GPU ran out of memory. Use a smaller `size` or fewer `views`, close other programs that use the "
                "GPU, or use `device` cpu."
            ) from error
        raise


def _can_compile_cuda() -> bool:
    from numba import cuda

    return cuda.is_available()
