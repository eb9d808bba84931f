import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import exact
import pytest
import torch

from diffnaf import Projector, reconstruct

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def run_check(name, simulator):
    command = [sys.executable, Path(__file__).with_name("cuda_checks.py"), name]
    done = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": simulator}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_kernels_agree_with_the_cpu_in_the_simulator():
    run_check("simulate", "1")


@pytest.mark.skipif(find_spec("numba_cuda") is None, reason="no CUDA compiler")
def test_kernels_compile_for_a_real_gpu():
    run_check("compile", "0")


@needs_gpu
def test_kernels_agree_with_the_cpu_on_a_gpu():
    projector = Projector(exact.turned(exact.full_turn(9), (50, 10, 0)), exact.GRID)
    volume = torch.from_numpy(exact.values(exact.GRID))
    views = projector(volume)
    assert exact.relative_error(projector(volume.cuda()).cpu(), views) < 1e-4
    assert exact.relative_error(projector.adjoint(views.cuda()).cpu(), projector.adjoint(views)) < 1e-4


@needs_gpu
@pytest.mark.parametrize("method", ["fdk", "sart", "tv", "naf", "diff-naf", "diff-naf-plus"])
def test_methods_run_on_a_gpu(method):
    volume = reconstruct(exact.scan(exact.full_turn(30)), method, grid=exact.GRID, device="cuda")
    exact.assert_shows_phantom(volume.values, volume.grid.affine)
