"""What calibration finds on the two measured scans, and what it saves on stationary scanners with misplaced sources."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import SHARED, halved, psnr, subject

import diffnaf

LAB = """
source_to_axis = "308.7 mm"
source_to_detector = "457.7 mm"
pixel = "0.74052 mm"
angles = { step = 1 }
axis = "horizontal"
"""
BALLS = [(-0.47, -0.70, 10.93), (1.42, -15.14, 9.08), (4.77, 8.67, 7.42), (-10.89, -7.35, 3.96)]
BALLS += [(8.11, -6.60, -3.01), (-8.05, 10.65, -5.43)]


def lab() -> None:
    scan = SHARED / "real" / "lab_cylinder"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scan.toml").write_text(f"{LAB}images = '{scan.as_posix()}/views/*.tif'")
        whole, few = diffnaf.load_scan(folder), diffnaf.load_scan(folder, 20)
    print("Known: +0.80 mm, +0.89 degrees")
    for views in whole, few:
        print(len(views), "views:", *diffnaf.calibrate(views).notes[len(views.notes) :], flush=True)
    plain = diffnaf.reconstruct(few.placed(few.geometry))
    rest = diffnaf.load_scan(scan)[np.flatnonzero(np.arange(360) % 18)]
    reference, (x, y, z) = diffnaf.reconstruct(rest, "fdk", grid=plain.grid).values, np.ix_(*plain.grid.axes())
    seen = (np.hypot(x, y) < 35) & (np.abs(z) < 35)
    for name, volume in ("uncalibrated", plain), ("calibrated", diffnaf.reconstruct(few, grid=plain.grid)):
        print(f"20 views, {name}: {1000 * np.sqrt(np.mean((volume.values - reference)[seen] ** 2)):.2f} per metre")


def balls() -> None:
    volume = diffnaf.reconstruct(diffnaf.load_scan(SHARED / "real" / "nikon_balls" / "balls_ivan 2.xtekct", binning=12))
    points = np.stack(np.meshgrid(*volume.grid.axes(), indexing="ij"), -1)
    inside = [(np.linalg.norm(points - ball, axis=-1) < 4.5) & (volume.values > 0.035) for ball in BALLS]
    errors = np.linalg.norm([points[each].mean(0) for each in inside] - np.array(BALLS), axis=1)
    print("The balls' centres are off by", errors.round(3), "mm", flush=True)


def sources() -> None:
    print("| Subject | Layout | True geometry | Uncalibrated | Calibrated |")
    for seed, name in enumerate(["abdomen_hcc006", "chest_lidc0028", "head_vtk", "tooth"]):
        fine = subject(name, 128)
        fine = diffnaf.Volume(
            fine.values * (0.04 / np.percentile(fine.values, 99.9)), diffnaf.Grid(fine.grid.shape, 100 / 128)
        )
        truth = halved(fine)
        for layout in "ring", "arrays":
            right, wrong = (
                diffnaf.simulate(fine, views=24, layout=layout, arc=180, source_error=mm, seed=seed) for mm in (0, 1)
            )
            scans = replace(right, unknowns=frozenset()), replace(wrong, unknowns=frozenset()), wrong
            scores = [psnr(diffnaf.reconstruct(scan, grid=truth.grid).values, truth.values) for scan in scans]
            print(f"| {name} | {layout} | " + " | ".join(f"{score:.2f}" for score in scores) + " |", flush=True)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--only", nargs="+", default=["lab", "balls", "sources"])
    for part in options.parse_args().only:
        {"lab": lab, "balls": balls, "sources": sources}[part]()
