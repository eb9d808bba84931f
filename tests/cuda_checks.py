"""Run by test_cuda.py in a process of its own, since numba chooses the simulator when it is imported."""

import sys
from types import SimpleNamespace
from unittest.mock import patch

import exact
import numba
import numpy as np
import torch
from numba import cuda

from diffnaf import Grid, Projector
from diffnaf.projector import cuda as kernels

GEOMETRY = exact.turned(exact.circle([0, 47, 100, 200], offset=(3, -5)), (40, 5, 0)).resampled((6, 7))
PROJECTOR = Projector(GEOMETRY, Grid((5, 6, 4), (9, 8, 7), (1, 2, 3)))
VOLUME, VIEWS = (torch.rand(shape, generator=torch.Generator().manual_seed(0)) for shape in ((5, 6, 4), GEOMETRY.shape))


def run_with(launch):
    def on_host(_, kernel, threads, *arguments):
        launch(kernel, threads, [item.numpy() if isinstance(item, torch.Tensor) else item for item in arguments])

    with (
        patch("diffnaf.projector.operator.kernels_for", kernels.CudaKernels),
        patch.object(kernels.CudaKernels, "_launch", on_host),
    ):
        return PROJECTOR(VOLUME), PROJECTOR.adjoint(VIEWS)


def simulate():
    assert set(PROJECTOR._plan.faces["axis"]) == {0, 1, 2}
    found = run_with(lambda kernel, threads, arguments: kernel[-(-threads // 32), 32](*arguments))
    for result, expected in zip(found, (PROJECTOR(VOLUME), PROJECTOR.adjoint(VIEWS)), strict=True):
        assert expected.max() > 1
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-3)


def compile_for_h100():
    signatures = {}
    run_with(lambda kernel, _, arguments: signatures.update({kernel: tuple(map(numba.typeof, arguments))}))
    assert len(signatures) == 3
    # Compiling the functions that a kernel calls asks the driver which GPU there is.
    with patch("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0))):
        for kernel, signature in signatures.items():
            assert ".entry" in cuda.compile_ptx(kernel.py_func, signature, cc=(9, 0))[0]


if __name__ == "__main__":
    {"simulate": simulate, "compile": compile_for_h100}[sys.argv[1]]()
