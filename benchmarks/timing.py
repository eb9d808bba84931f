"""What the speed benchmarks share."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import diffnaf
from diffnaf.simulation.phantoms import head

SOURCE_TO_AXIS, SOURCE_TO_DETECTOR, DETECTOR_SIDE = 250.0, 350.0, 200.0
DIFFNAF = [sys.executable, "-m", "diffnaf"]


def half_turn(size: int, views: int, **options: Any) -> diffnaf.Geometry:
    """The scorer's geometry, about a phantom 100 mm wide."""
    return diffnaf.Geometry.circular(
        np.arange(views) * np.pi / views,
        source_to_axis=SOURCE_TO_AXIS,
        source_to_detector=SOURCE_TO_DETECTOR,
        pixel=DETECTOR_SIDE / (2 * size),
        detector_shape=(2 * size, 2 * size),
        **options,
    )


def head_phantom(size: int) -> diffnaf.Volume:
    return head(min(2 * size, 256))


def head_scan(size: int, views: int, pixels: int | None = None) -> diffnaf.Scan:
    phantom = head_phantom(size)
    scan = diffnaf.simulate(phantom, half_turn(pixels // 2 if pixels else size, views))
    return diffnaf.Scan(scan.geometry, scan.line_integrals, grid=phantom.grid.with_size(size))


def write_head_scan(size: int, views: int, folder: Path, pixels: int | None = None) -> None:
    """In R2-Gaussian's layout, which states the grid."""
    scan = head_scan(size, views, pixels)
    frames = [{"file_path": f"{view}.npy", "angle": view * np.pi / views} for view in range(views)]
    for frame, image in zip(frames, scan.line_integrals, strict=True):
        np.save(folder / frame["file_path"], image)
    scanner = {"DSO": SOURCE_TO_AXIS, "DSD": SOURCE_TO_DETECTOR, "nVoxel": scan.grid.shape, "dVoxel": scan.grid.voxel}
    scanner |= {"nDetector": scan.geometry.detector_shape, "sDetector": [DETECTOR_SIDE] * 2}
    (folder / "meta_data.json").write_text(json.dumps({"scanner": scanner, "proj_train": frames}))


def _clock() -> float:
    """Read once the GPU has done what is queued, so that no work is timed with another's."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def best_of(repeats: int, name: str, work: Callable[[], Any]) -> float:
    times = []
    for _ in range(1 + repeats):  # the first compiles, loads and warms up
        start = _clock()
        work()
        times.append(_clock() - start)
    print(f"{name:56}{min(times[1:]):9.4f} s", flush=True)
    return min(times[1:])


def whole_process(*command: Any) -> tuple[float, float, str]:
    """Its seconds, its peak memory in GB (on Linux) and what it printed."""
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, printed
