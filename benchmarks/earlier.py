"""This checkout beside an earlier one, on measured scans, on frames and parts, and in compiling.

Run score_series.py on chest_lidc0028 and score_parts.py on head_vtk at size 64 first, which makes those scans.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SHARED = Path(__file__).parents[2] / "shared"
CASES = Path(tempfile.gettempdir()) / "ct-scanner-cases"
FILMS, PART = ["chest_lidc0028_64_interleaved_1244", "chest_lidc0028_64_same_1244"], "head_vtk_64_part_838"
FRAMES = range(1, 6)


def seconds_of(source: Path, *words, **variables: str) -> float:
    start, variables = time.perf_counter(), os.environ | variables | {"PYTHONPATH": str(source)}
    subprocess.run([sys.executable, "-m", "diffnaf", *map(str, words)], env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def commands(source: Path, only: list[str], out: Path) -> None:
    small = "reconstruct", CASES / FILMS[0] / "frame00", "--size", 48, "--fast", "-o", out / "v.npy"
    cache = {"NUMBA_CACHE_DIR": str(out / "kernels")}
    first, second = (seconds_of(source, *small, **cache) for _ in range(2))
    print(f"  Compiling: {first - second:.1f} s", flush=True)
    for name, options in {
        "glass_fuse": ["--method", "fdk", "--size", 96],
        "lab_cylinder": ["--views", 20, "--report", out / "report.html"],
    }.items():
        if name in only:
            seconds = seconds_of(source, "reconstruct", SHARED / "real" / name, "-o", out / "v.npy", *options, **cache)
            print(f"  {name}: {seconds:.1f} s", flush=True)


def warm() -> None:
    """With whichever diffnaf is on the path. One that cannot follow frames or use a prior takes each scan alone."""
    sys.path.insert(0, str(SHARED / "bench"))
    from scanner import psnr

    import diffnaf

    def timed(name: str, work, scans: list, truths: list) -> None:
        start = time.perf_counter()
        volumes = [work(scan).values for scan in scans]
        seconds = (time.perf_counter() - start) / len(scans)
        scores = [psnr(v * np.vdot(v, t) / np.vdot(v, v), t) for v, t in zip(volumes, truths, strict=True)]
        print(f"  {name}: {seconds:.2f} s, {np.mean(scores):.2f} dB", flush=True)

    def alone(scan, **options):
        return diffnaf.reconstruct(scan, fast=True, **options)

    is_new = hasattr(diffnaf, "LiveReconstruction")
    for film in FILMS:
        first, *scans = (diffnaf.load_scan(CASES / film / f"frame{number:02}") for number in (0, *FRAMES))
        work = diffnaf.LiveReconstruction(first, fast=True) if is_new else alone
        work(first)
        timed(film, work, scans, list(np.load(CASES / "truth" / f"{film}.npy")[0][FRAMES]))
    options = {"prior": diffnaf.load_volume(CASES / f"{PART}_twin.nii.gz")} if is_new else {}
    truth = np.load(CASES / "truth" / f"{PART}.npy")[0]
    timed(PART, lambda scan: alone(scan, **options), [diffnaf.load_scan(CASES / PART)], [truth])


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("earlier", type=Path, nargs="?", help="its checkout")
    options.add_argument("--only", nargs="*", default=["glass_fuse", "lab_cylinder", "warm"])
    arguments = options.parse_args()
    if arguments.earlier is None:
        sys.exit(warm())
    for checkout in arguments.earlier, Path(__file__).parents[1]:
        print(checkout.resolve().name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            commands(checkout / "src", arguments.only, Path(folder))
            if "warm" in arguments.only:
                variables = {"PYTHONPATH": str(checkout / "src"), "NUMBA_CACHE_DIR": f"{folder}/kernels"}
                subprocess.run([sys.executable, __file__], env=os.environ | variables, check=True)
