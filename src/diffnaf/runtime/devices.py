"""Choose between the CPU and a GPU, and keep track of the GPU's memory and queue."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from diffnaf.core.errors import InputError
from diffnaf.runtime.memory import free_host_memory

log = logging.getLogger(__name__)

# Torch's allocator, the driver, cuBLAS, cuDNN, cuFFT and the kernels' launcher share these words but no exception.
_GPU_IS_FULL = re.compile(r"CUDA.*out.of.memory|\bCU[A-Z_]+_ALLOC(ATION)?_FAILED", re.IGNORECASE)
_LONGEST_CAUSE = 300


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a CUDA GPU on which a trial kernel runs, or else the CPU."""
    if name in (None, "auto"):
        if torch.cuda.is_available():
            if not (fault := _fault_of(gpu := torch.device("cuda"))):
                return gpu
            log.info("Using the CPU, since the GPU cannot be used. %s", fault)
        return torch.device("cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index.isdecimal() or str(name) == kind):
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"Torch finds no device '{name}'. Use `device` cpu.")
    if kind == "cuda" and (fault := _fault_of(torch.device(str(name)))):
        raise InputError(f"Device '{name}' cannot be used. {fault} Or use `device` cpu.")
    return torch.device(str(name))


def free_memory(device: torch.device) -> int:
    """In bytes. The driver counts the blocks that torch has cached as used, but they are ours to use again."""
    if device.type != "cuda":
        return free_host_memory()
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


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
        if _gpu_is_full(error):
            raise MemoryError(
                "The GPU ran out of memory. Use a smaller `size` or fewer `views`, close other programs that use the "
                "GPU, or use `device` cpu."
            ) from error
        raise


def _gpu_is_full(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_GPU_IS_FULL.search(str(error)))


def _fault_of(gpu: torch.device) -> str | None:
    """Why our kernels do not run there, and the cure."""
    try:
        from diffnaf.runtime.cuda import run_trial

        run_trial(gpu)
    except Exception as error:  # the compiler, its libraries and the driver each fail in their own way
        if _gpu_is_full(error):
            return "Its memory is full. Close other programs that use it."
        cause = " ".join(str(error).replace("`", "'").split())[:_LONGEST_CAUSE].rstrip(".")
        return (
            f"A trial kernel failed ({type(error).__name__}: {cause}). Install diffnaf's cuda12 or cuda13 extra, to "
            f"match torch's CUDA version ({torch.version.cuda}), and an NVIDIA driver that supports that version."
        )
    return None
