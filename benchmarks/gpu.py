"""Run the GPU tests, then time the GPU's work, warm and as a whole process. It needs no data."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from timing import DIFFNAF, best_of, head_scan, whole_process, write_head_scan

import diffnaf
from diffnaf.runtime.devices import choose_device

JOBS = [("fdk", 256, 50), ("diff-naf-plus", 128, 20), ("diff-naf-plus", 256, 50), ("diff-naf", 128, 20)]


def main(device: str, shrink: int) -> None:
    try:
        if choose_device(device).index is not None:
            torch.cuda.set_device(device)  # the clock waits for the current GPU
    except diffnaf.InputError as error:
        sys.exit(str(error))
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", Path(__file__).parents[1] / "tests" / "test_cuda.py"])
    if tests.returncode:
        sys.exit(tests.returncode)
    print("CPU" if device == "cpu" else torch.cuda.get_device_name(device))
    scan = head_scan(256 // shrink, 50)
    projector, volume = diffnaf.Projector(scan.geometry, scan.grid), torch.rand(scan.grid.shape, device=device)
    best_of(10, f"Forward and back, {256 // shrink}³, 50 views", lambda: projector.adjoint(projector(volume)))
    for method, size, views in JOBS:
        scan, name = head_scan(size // shrink, views), f"{method}, {size // shrink}³, {views} views"
        best_of(1, f"{name}, warm", partial(diffnaf.reconstruct, scan, method, device=device))
        with tempfile.TemporaryDirectory() as folder:
            write_head_scan(size // shrink, views, Path(folder))
            options = "-o", f"{folder}/volume.npy", "--method", method, "--device", device
            seconds = whole_process(*DIFFNAF, "reconstruct", folder, *options)[0]
        print(f"{name + ', whole process':56}{seconds:9.4f} s")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--device", default="cuda")
    options.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, to try it on a CPU")
    main(**vars(options.parse_args()))
