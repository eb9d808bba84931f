"""What the quality benchmarks share."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import diffnaf
from diffnaf.core import evaluation
from diffnaf.core.arrays import volume_means
from diffnaf.pipeline.job import Job
from diffnaf.pipeline.reconstruction import run_job
from diffnaf.simulation.phantoms import PHANTOMS

SHARED = Path(__file__).parents[2] / "shared"
PHANTOM_SEED = 2**31  # training draws its seeds from below this


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--weights", type=Path, help="in place of the shipped ones")
    return options


def subject(name: str, size: int) -> diffnaf.Volume:
    """A validation subject or a phantom (as name:seed) in cubic voxels, `size` of them along its longest side."""
    kind, _, seed = name.partition(":")
    if seed:
        volume = PHANTOMS[kind](size, PHANTOM_SEED + int(seed))
        return diffnaf.Volume(ndimage.gaussian_filter(volume.values, 0.7), volume.grid)
    volume = diffnaf.as_attenuation(diffnaf.load_volume(SHARED / "volumes" / "train" / f"{name}.nii.gz"))
    shape = 2 * np.array(volume.grid.with_size(size // 2).shape)
    values = ndimage.zoom(volume.values, shape / volume.grid.shape, order=1, mode="nearest", grid_mode=True)
    return diffnaf.Volume(values, diffnaf.Grid(shape, volume.grid.extent.max() / size))


def halved(volume: diffnaf.Volume) -> diffnaf.Volume:
    """The truth for a reconstruction: scans come from a finer grid than any method works on."""
    values = volume_means(volume.values, (2, 2, 2))
    return diffnaf.Volume(values, volume.grid.with_shape(values.shape))


def measured(volume: diffnaf.Volume, geometry: diffnaf.Geometry, photons: float) -> diffnaf.Scan:
    """A scan at the energy at which the longest ray has a line integral of 2."""
    opacity = 2 / diffnaf.simulate(volume, geometry, photons=None).line_integrals.max()
    scan = diffnaf.simulate(replace(volume, values=volume.values * opacity), geometry, photons=photons)
    return diffnaf.Scan(geometry, scan.line_integrals / opacity)


def tv_and_default(scan: diffnaf.Scan, **options) -> tuple[diffnaf.Volume, diffnaf.Volume, float]:
    """Both results, and the share of the refiner's change that was kept. They share the search for TV's weight."""
    done = run_job(scan, Job(**options))
    plain = diffnaf.Volume(done.problem.cropped_array(done.result.tv.attenuation()), done.volume.grid)
    return plain, done.volume, done.result.kept_share


def psnr(values: np.ndarray, truth: np.ndarray, peak: float | None = None) -> float:
    return evaluation.psnr(values.clip(min=0), truth, peak or truth.max())
