"""Priors from seven views: an STL model, a hole that was left undrilled, and a prior of another object."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from common import PHANTOM_SEED, SHARED, halved, measured, subject
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

import diffnaf
from diffnaf.simulation.layouts import orbit_around

sys.path.insert(0, str(SHARED / "bench"))
import score_parts
from score_series import ball, places, solid_spots

VIEWS, PHOTONS = 7, 2e4


def scan_of(values: np.ndarray, grid: diffnaf.Grid) -> diffnaf.Scan:
    return measured(diffnaf.Volume(values, grid), orbit_around(grid, VIEWS, pixel=1.6 * grid.voxel[0]), PHOTONS)


def model(size: int, seed: int) -> None:
    """The model is turned any way. It has a bore that the part lacks, and lacks the part's pores and dense inserts."""
    part, random = diffnaf.phantom("machined", 2 * size, PHANTOM_SEED + seed), np.random.default_rng(seed)
    values, voxel = gaussian_filter(part.values, 0.5), 100 / size
    metal = values.clip(max=0.02)
    *spots, bored = solid_spots(metal, 7, 5 * voxel, random)
    taken = metal * sum(map(ball, [2 * size] * 6, spots, voxel * np.array(score_parts.PORE_VOXELS)))
    bore = metal * (np.hypot(*(places(2 * size)[:2] - bored[:2, None, None, None])) < 2.5)
    corners, faces, *_ = marching_cubes(np.pad(metal - bore, 1), 0.01, spacing=part.grid.voxel)
    scan = scan_of(values - taken, part.grid)
    truth, taken, bore = (halved(diffnaf.Volume(each, part.grid)) for each in (values - taken, taken, bore))
    with tempfile.TemporaryDirectory() as folder:
        trimesh.Trimesh(Rotation.random(rng=random).apply(corners), faces).export(path := Path(folder) / "part.stl")
        for prior in None, path:
            found = diffnaf.reconstruct(scan, grid=truth.grid, prior=prior)
            peak, inside = truth.values.max(), bore.values > 0.019
            decibels, pores, false = score_parts.score(found.values / peak, truth.values / peak, taken.values / peak)
            solid = found.values[inside].mean() / truth.values[inside].mean()
            print(f"machined:{seed}, {'STL' if prior else 'no prior'}: {decibels:.2f} dB, pores {pores:.0%}, ", end="")
            print(f"false {false}, the undrilled bore {solid:.0%} solid", flush=True)


def wrong(size: int, name: str, other: str) -> None:
    fine = subject(name, 2 * size)
    scan, truth = scan_of(fine.values, fine.grid), halved(fine)
    twin = subject(other, size)
    twin = diffnaf.Volume(twin.values, diffnaf.Grid(twin.grid.shape, truth.grid.voxel))
    for prior in None, twin:
        found = diffnaf.reconstruct(scan, grid=truth.grid, prior=prior)
        confirmed = f"{other}, {found.record['prior']['confirmed']:.0%} confirmed" if prior else "no prior"
        print(f"{name}, {confirmed}: {diffnaf.evaluate(found, truth).psnr:.2f} dB", flush=True)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--size", type=int, default=96)
    options.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    options.add_argument("--pairs", nargs="*", default=["tooth,head_vtk", "head_vtk,head_visible_male"])
    chosen = options.parse_args()
    for seed in chosen.seeds:
        model(chosen.size, seed)
    for pair in chosen.pairs:
        wrong(chosen.size, *pair.split(","))
