"""The command beside RTK and mbirjax, on the scorer's chest. Run the scorer on it first, which makes the scans."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import SHARED, psnr
from timing import DIFFNAF, whole_process

import diffnaf

CASES = Path(tempfile.gettempdir()) / "ct-benchmark-cases"


def row(name: str, case: str, *command) -> str:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "volume.npy"
        seconds, peak, printed = whole_process(*(str(word).format(scan=CASES / case, out=out) for word in command))
        score = psnr(np.load(out), np.load(CASES / "truth" / f"{case}.npy"), 1)
    print(f"{name:32}{seconds:7.1f} s whole process {peak:5.2f} GB {score:6.2f} dB", flush=True)
    return printed


def ours(case: str, *options) -> None:
    row(" ".join(["diffnaf", *options]), case, *DIFFNAF, "reconstruct", "{scan}", "-o", "{out}", *options)


def beside_rtk(method: str, python: str) -> None:
    case = "chest_256_50"
    sweeps = 2 if method == "sart" else None
    ours(case, "--method", method, *(["--iterations", str(sweeps)] if sweeps else []))
    theirs = float(row(f"RTK {method}", case, python, SHARED / "bench" / "rtk_peer.py", method, "{scan}", "{out}"))
    reconstruct, load_scan, save_volume = diffnaf.reconstruct, diffnaf.load_scan, diffnaf.save_volume  # imports them
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        save_volume(reconstruct(load_scan(CASES / case), method, iterations=sweeps), Path(folder) / "volume.npy")
        seconds = time.perf_counter() - start
    print(
        f"File to file, imports left out: {seconds:.1f} s against {theirs:.1f} s, {theirs / seconds:.1f}x", flush=True
    )


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--only", nargs="+", default=["fdk", "sart", "default"])
    options.add_argument("--rtk", default=sys.executable, help="a Python that has itk-rtk")
    options.add_argument("--mbirjax", default=sys.executable, help="a Python that has mbirjax")
    arguments = options.parse_args()
    for name in arguments.only:
        if name == "default":
            ours("chest_128_20")
            ours("chest_128_20", "--fast")
            row("mbirjax", "chest_128_20", arguments.mbirjax, SHARED / "bench" / "mbirjax_peer.py", "{scan}", "{out}")
        else:
            beside_rtk(name, arguments.rtk)
