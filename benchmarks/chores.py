"""Time what surrounds a reconstruction: starting, reading, simulating, writing, training and the first compile."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from timing import DIFFNAF, best_of, head_scan, whole_process

import diffnaf
from diffnaf.simulation.phantoms import PHANTOMS

SETTINGS = 'unit = "mm"\nsource_to_axis = 250\nsource_to_detector = 350\npixel = 0.1953125\nangles = { arc = 180 }'


def command(name: str, *words) -> None:
    print(f"{name:56}{whole_process(*DIFFNAF, *words)[0]:9.4f} s", flush=True)


def main(folder: Path) -> None:
    scan, volumes, random = folder / "scan", folder / "volumes", np.random.default_rng(0)
    scan.mkdir()
    (scan / "scan.toml").write_text(SETTINGS)
    for view, image in enumerate(head_scan(64, 100).line_integrals):
        counts = random.poisson(2e4 * np.exp(-image.repeat(8, 0).repeat(8, 1)))
        tifffile.imwrite(scan / f"{view}.tif", counts.astype(np.uint16))
    command("--help", "--help")
    command("inspect, 100 images of 1024²", "inspect", scan)
    best_of(1, "Reading and preparing them, binned by 4", partial(diffnaf.load_scan, scan, binning=4))
    best_of(1, "Calibrating the axis", partial(diffnaf.calibrate, diffnaf.load_scan(scan, 20, binning=4)))
    command("simulate head (256³, 20 views)", "simulate", "head", "-o", folder / "head")
    volume = PHANTOMS["texture"](256, 0)
    for ending in "nii.gz", "tif", "nrrd", "dcm":
        best_of(1, f"Writing 256³ as .{ending}", partial(diffnaf.save_volume, volume, folder / f"v.{ending}"))
    for seed in range(2):
        diffnaf.save_volume(PHANTOMS["solids"](128, seed), volumes / f"{seed}.nii")
    command("train, 30 steps on 2 scans", "train", volumes, "-o", folder / "w", "--steps", 30, "--scans", 2)
    small = "reconstruct", folder / "head", "--size", 32, "--fast", "-o", folder / "v.npy"
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    command("The very first run, at 32³", *small)
    command("The second", *small)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
