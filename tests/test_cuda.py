import logging
import re
import sys
from importlib import import_module

import exact
import numpy as np
import pytest
import torch
from test_projector import GEOMETRIES, SLABS, assert_measures_a_slab, assert_measures_seams, random_case

from diffnaf import Grid, InputError, Projector, reconstruct
from diffnaf.runtime.devices import choose_device, explaining_memory_errors, free_memory, synchronise

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture
def emulate(monkeypatch):
    """Call it to send CPU tensors through the CUDA kernels."""
    if sys.platform != "linux":
        pytest.skip("the dev extra has the CUDA compiler only on Linux")
    return lambda: import_module("cuda_checks").emulate(monkeypatch)


@pytest.fixture
def torch_finds_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_kernels_agree_with_the_cpu(emulate):
    grid, random = Grid((15, 12, 13), (3.1, 3.6, 2.8), (0.5, -1, 0)), torch.Generator().manual_seed(0)
    cases = [random_case(seed) for seed in range(40)] + [
        (Projector(geometry, grid), *(torch.rand(shape, generator=random) for shape in (grid.shape, geometry.shape)))
        for geometry in GEOMETRIES.values()
    ]
    cases += [(projector[[-1, 0, 0]][::-2], volume, views[[0, -1]]) for projector, volume, views in cases[::5]]

    def results():
        return [each for projector, volume, views in cases for each in (projector(volume), projector.adjoint(views))]

    on_cpu, launched = results(), emulate()
    for found, expected in zip(results(), on_cpu, strict=True):
        assert (found - expected).abs().max() <= 1e-4 * expected.max()
    assert len(launched) == 3


def test_kernels_compile_for_an_h100_without_double_precision(emulate):
    launched, projector = emulate(), Projector(exact.full_turn(1), Grid(4))
    projector.adjoint(projector(torch.ones(4, 4, 4)))
    assert set(launched) == {"project_slices", "backproject_slices", "exchange_pixels"}
    for ptx in launched.values():
        assert ".target sm_90" in ptx
        assert "ld.global.u8" not in ptx  # as records are read
        # Conversions between floats and 64-bit integers are as slow as double precision.
        assert not re.findall(r"\.f64|cvt\S*\.f32\.[su]64|cvt\S*\.[su]64\.f32", ptx)


@pytest.mark.parametrize("geometry", SLABS.values(), ids=SLABS)
def test_single_precision_is_enough(emulate, geometry):
    emulate()
    assert_measures_a_slab(geometry)


def test_kernels_measure_rays_on_a_seam(emulate):
    emulate()
    assert_measures_seams()


@pytest.mark.parametrize(("method", "few", "many"), [("sart", 1, 3), ("naf", 2, 8)])
def test_more_steps_upload_no_more_plans(emulate, monkeypatch, method, few, many):
    emulate()
    uploads, tensor = [], torch.tensor

    def counting(data, **options):
        if isinstance(data, np.ndarray) and data.dtype == np.int64 and data.shape[1:] == (3, 3):
            uploads[-1] += 1
        return tensor(data, **options)

    monkeypatch.setattr(torch, "tensor", counting)
    scan = exact.scan(exact.full_turn(12).resampled((10, 13)))
    for iterations in few, many:
        uploads.append(0)
        reconstruct(scan, method, grid=Grid(8, 6.0), iterations=iterations, force=True, device="cpu")
    assert 0 < uploads[0] == uploads[1] < len(scan)


def test_the_trial_kernel_tells_whether_it_ran(emulate, monkeypatch):
    launched, runtime = emulate(), import_module("diffnaf.runtime.cuda")
    runtime.run_trial(torch.device("cpu"))
    assert launched
    monkeypatch.setattr(runtime, "launch", lambda *_: None)
    with pytest.raises(RuntimeError, match="wrong result"):
        runtime.run_trial(torch.device("cpu"))


def test_a_gpu_is_chosen_after_its_trial(emulate, monkeypatch, torch_finds_a_gpu):
    tried = []
    monkeypatch.setattr("diffnaf.runtime.cuda.run_trial", tried.append)
    assert [choose_device(), choose_device("cuda:0")] == tried == [torch.device("cuda"), torch.device("cuda:0")]


def assert_gpu_is_declined(caplog, cause):
    with caplog.at_level(logging.INFO, "diffnaf"):
        assert choose_device("auto") == torch.device("cpu")
    assert re.search(f"Using the CPU.*{cause}", caplog.text)
    with pytest.raises(InputError, match=f"'cuda'.*{cause}"):
        choose_device("cuda")


def test_a_gpu_is_declined_without_the_extra(monkeypatch, caplog, torch_finds_a_gpu):
    monkeypatch.setitem(sys.modules, "numba_cuda_mlir", None)
    monkeypatch.delitem(sys.modules, "diffnaf.runtime.cuda", raising=False)
    assert_gpu_is_declined(caplog, "numba_cuda_mlir.*cuda12 or cuda13 extra")


@pytest.mark.parametrize(
    ("error", "cause"),
    [(OSError("libnvvm.so:\nno such file"), "libnvvm.so: no such file"), (torch.OutOfMemoryError(), "memory is full")],
)
def test_a_gpu_is_declined_if_its_trial_fails(emulate, monkeypatch, caplog, torch_finds_a_gpu, error, cause):
    def fail(_):
        raise error

    monkeypatch.setattr("diffnaf.runtime.cuda.run_trial", fail)
    assert_gpu_is_declined(caplog, cause)


def test_cached_blocks_count_as_free(monkeypatch):
    for name, value in {"mem_get_info": (100, 8000), "memory_reserved": 7000, "memory_allocated": 2000}.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    assert free_memory(torch.device("cuda")) == 5100


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("Failed to load CUDA library from binary data: out of memory"),
        Exception("Failed to launch CUDA kernel: CUDA_ERROR_OUT_OF_MEMORY (out of memory)"),
    ],
)
def test_a_full_gpu_is_explained(error):
    with pytest.raises(MemoryError, match=r"GPU ran out.*`size`"), explaining_memory_errors():
        raise error


@pytest.mark.parametrize("error", [MemoryError("out of memory"), RuntimeError("CUDA error: misaligned address")])
def test_other_errors_pass_unchanged(error):
    with pytest.raises(type(error)) as raised, explaining_memory_errors():
        raise error
    assert raised.value is error


def test_only_a_gpu_is_waited_for(monkeypatch):
    waited = []
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    for name in "cpu", "cuda:1":
        synchronise(torch.device(name))
    assert waited == [torch.device("cuda:1")]


@needs_gpu
def test_kernels_agree_with_the_cpu_on_a_gpu():
    projector = Projector(exact.turned(exact.full_turn(9), (50, 10, 0)), exact.GRID)
    volume = torch.from_numpy(exact.values(exact.GRID))
    views = projector(volume)
    assert exact.relative_error(projector(volume.cuda()).cpu(), views) < 1e-4
    assert exact.relative_error(projector.adjoint(views.cuda()).cpu(), projector.adjoint(views)) < 1e-4
    with torch.cuda.stream(torch.cuda.Stream()):
        assert exact.relative_error(projector[1::3](volume.cuda()).cpu(), views[1::3]) < 1e-4


@needs_gpu
@pytest.mark.parametrize("method", ["fdk", "sart", "tv", "naf", "diff-naf", "diff-naf-plus"])
def test_methods_run_on_a_gpu(method):
    volume = reconstruct(exact.scan(exact.full_turn(30)), method, grid=exact.GRID, device="cuda")
    exact.assert_shows_phantom(volume.values, volume.grid.affine)
