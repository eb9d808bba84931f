"""What a ball phantom tells of scanners that are misaligned and flawed as in shared/bench/scanner.py."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from calibration import BALLS
from common import SHARED, psnr
from scipy.spatial.transform import Rotation

import diffnaf
from diffnaf.calibration.bead_fit import shadows
from diffnaf.simulation.phantoms.ball_phantom import bead_centres

sys.path.insert(0, str(SHARED / "bench"))
import scanner

SIZE, DEGREES = 64, np.arange(25) * 14.4
CIRCLE = "source_to_axis = 300\nsource_to_detector = 450\npixel = 1.875\n"


def misaligned(layout: str, seed: int, degrees: np.ndarray = DEGREES, run: int = 0) -> diffnaf.Geometry:
    """In the frame of a phantom that is off by some mm and degrees, and turned any way. Each run wobbles anew."""
    random = np.random.default_rng(seed)
    turn = Rotation.from_euler("xyz", [*random.normal(0, 3, 2), random.uniform(0, 360)], degrees=True).as_matrix()
    shift = random.normal(0, 3, 3)
    if layout == "circle":
        views, columns = scanner.misaligned_circle(SIZE, degrees, np.random.default_rng([seed, run])), 2 * SIZE
    else:
        views, columns = scanner.misaligned_arrays(SIZE, random), 13 * SIZE // 4
    return diffnaf.Geometry(views @ turn.T, (2 * SIZE, columns)).shifted(shift)


def expose(folder: Path, cube: np.ndarray, true: diffnaf.Geometry) -> None:
    paths, sources = scanner.paths(cube, true.vectors, true.detector_shape), len(true) * true.has_fixed_panels() or 1
    scanner.expose(folder, paths * scanner.LONGEST_RAY / paths.max(), scanner.FLAWS, np.random.default_rng(0), sources)


def calibrated(folder: Path, layout: str, seed: int) -> diffnaf.Scan:
    """Writes the folder's scanner.toml."""
    expose(scan := folder / "beads", diffnaf.phantom("beads", 3 * SIZE, seed).values, misaligned(layout, seed))
    if layout == "circle":
        scanner.describe(scan, SIZE, CIRCLE + "angles = { step = 14.4 }")
    else:
        scanner.describe_vectors(scan, SIZE, scanner.arrays(SIZE))
    return diffnaf.calibrate_scanner(scan, folder / "scanner.toml", beads=bead_centres(seed))


def reprojection(folder: Path, layout: str) -> None:
    points = np.random.default_rng(0).uniform(-50, 50, (1000, 3))
    for seed in range(4):
        scan = calibrated(folder, layout, seed)
        errors = shadows(scan.geometry, points) - shadows(misaligned(layout, seed), points)
        print(f"{layout} {seed}: {np.sqrt(np.square(errors).sum(2).mean()):.3f} pixels from the truth.", end=" ")
        print(*(note for note in scan.notes if "reprojection" in note or "left in" in note), flush=True)


def later(folder: Path, layout: str) -> None:
    """A turntable's later scan has other angles. Both results have the file's physics."""
    for seed, name in enumerate(["walnut", "mouse_head_balb", "stag_beetle"]):
        calibrated(folder, layout, seed)
        cube = scanner.load_object(SHARED / "volumes" / "validate" / f"{name}.nii.gz", SIZE)
        expose(folder / name, cube, true := misaligned(layout, seed, 5 + 15 * np.arange(24), run=1))
        angles = "angles = { first = 5, step = 15 }" * (layout == "circle")
        scanner.describe(folder / name, SIZE, f'scanner = "../scanner.toml"\n{angles}')
        scan, truth = diffnaf.load_scan(folder / name), scanner.halved(cube)
        for kind, each in ("true geometry", scan.placed(true)), ("scanner's file", scan):
            values = diffnaf.reconstruct(each).values
            values *= (values * truth).sum() / np.square(values).sum()  # hardening leaves the scale open
            print(f"{layout}, {name}, {kind}: {psnr(values, truth, 1):.2f} dB", flush=True)


def balls() -> None:
    """The published centres were fitted to these same views, in a geometry whose offset is 0.168 mm."""
    scan = diffnaf.load_scan(SHARED / "real" / "nikon_balls" / "balls_ivan 2.xtekct", binning=4)
    print(*diffnaf.calibrate(scan, beads=BALLS).notes[len(scan.notes) :], sep="\n")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--only", nargs="+", default=["reprojection", "later", "balls"])
    options.add_argument("--layouts", nargs="+", default=["circle", "arrays"])
    chosen = options.parse_args()
    for part in chosen.only:
        for layout in chosen.layouts if part != "balls" else ():
            with tempfile.TemporaryDirectory() as work:
                {"reprojection": reprojection, "later": later}[part](Path(work), layout)
        if part == "balls":
            balls()
