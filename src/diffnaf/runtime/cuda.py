"""Compile CUDA kernels and launch them on torch's tensors. Importing this needs the cuda12 or cuda13 extra."""

from typing import Any

import numpy as np
import torch
from numba_cuda_mlir import cuda
from torch import Tensor

kernel = cuda.jit(cache=True, annotations_as_signatures=False)
_BLOCK = 256
_FEWEST_BLOCKS = 128  # the launcher warns of fewer
_TRIAL_THREADS = 32
_TYPES = {torch.float32: np.dtype(np.float32).str, torch.int64: np.dtype(np.int64).str}


class _DeviceArray:
    """A contiguous tensor's CUDA array interface. Torch's own is built anew at each of the launcher's many readings."""

    def __init__(self, tensor: Tensor) -> None:
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "shape": tuple(tensor.shape),
            "typestr": _TYPES[tensor.dtype],
        }


def launch(function: Any, threads: int, device: torch.device, *arguments: Tensor | int) -> None:
    """Queue at least this many threads on torch's stream, in order with its other work. Tensors are contiguous."""
    # With a tuple or a Python int among them, the launcher would work out all the arguments' types every time.
    passed = [_DeviceArray(argument) if isinstance(argument, Tensor) else np.int64(argument) for argument in arguments]
    with torch.cuda.device(device):  # the launcher pushes a context only where the arrays' is not the current one
        stream = torch.cuda.current_stream(device).cuda_stream
        function[max(-(-threads // _BLOCK), _FEWEST_BLOCKS), _BLOCK, stream](*passed)


def run_trial(device: torch.device) -> None:
    """Raises unless torch, the compiler and the driver all work together on this GPU."""
    total = torch.ones(1, dtype=torch.float32, device=device)
    launch(_count_threads, _TRIAL_THREADS, device, total)
    if total.item() != 1 + _TRIAL_THREADS:
        raise RuntimeError("a trial kernel gave the wrong result")


@kernel
def _count_threads(total: Any) -> None:
    if cuda.grid(1) < _TRIAL_THREADS:
        cuda.atomic.add(total, 0, np.float32(1))
