"""Work shared among the processes that torchrun starts. A lone process is rank 0 of 1."""

import atexit
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numba
import torch
import torch.distributed as dist
from torch import Tensor

_LONGEST_WAIT = timedelta(days=30)  # for the slowest rank's scans


def join() -> None:
    """Join the other processes, if there are any, and take this one's share of the cores and its own GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _is_shared():
        return
    numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
    atexit.register(lambda: dist.destroy_process_group() if _is_shared() else None)


def rank() -> int:
    return dist.get_rank() if _is_shared() else 0


def rank_count() -> int:
    return dist.get_world_size() if _is_shared() else 1


def local_rank_count() -> int:
    """How many share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if _is_shared() else 1


def own_share(count: int) -> range:
    """This rank's numbers among `count`."""
    return range(rank(), count, rank_count())


def own_block(count: int) -> range:
    """The same, where neighbours are best kept together."""
    return range(count * rank() // rank_count(), count * (rank() + 1) // rank_count())


def gathered(value: Any) -> list[Any]:
    """Every rank's value, once all have come this far."""
    values = [value] * rank_count()
    if _is_shared():
        dist.all_gather_object(values, value)
    return values


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks."""
    if _is_shared():
        flat = torch.cat([tensor.flatten() for tensor in tensors]).div_(rank_count())
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


def _is_shared() -> bool:
    return dist.is_available() and dist.is_initialized()
