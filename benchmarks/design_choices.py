"""The volume refiner's choices and controls, in dB over tv, on validation subjects at 64³ from 16 views."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from common import halved, measured, parser, psnr, subject

import diffnaf
from diffnaf.diffusion.volume_network import VolumeNetwork
from diffnaf.diffusion.weights import load_weights
from diffnaf.inverse.level import Level
from diffnaf.inverse.tv_fit import TvFit
from diffnaf.inverse.variation import descend
from diffnaf.methods.plus.refiner import SHIPPED_WEIGHTS, RefinerInput, refine
from diffnaf.runtime.settings import Settings
from diffnaf.simulation.layouts import orbit_around

SUBJECTS = ["chest_lidc0028", "head_vtk"]


def variants(scan: diffnaf.Scan, grid: diffnaf.Grid, network: VolumeNetwork):
    usual = Settings()
    fit = TvFit(level := Level(scan, grid, usual.device), usual)
    unit, plain = level.unit, fit.volume()
    given = RefinerInput(level.data, plain, level.noise, fit.weight)
    yield "tv", unit * plain
    for steps in 1, 3, 6, 12:
        yield f"{steps} steps", unit * refine(network, given, usual, steps).volume
    for noise_scale in 0.3, 1.0:
        yield (
            f"Noise of {noise_scale} standard deviations",
            unit * refine(network, given, usual, noise_scale=noise_scale).volume,
        )
    for method in "naf", "diff-naf":
        start = torch.from_numpy(diffnaf.reconstruct(scan, method, grid=grid).values) / unit
        yield f"From {method}", unit * refine(network, replace(given, start=start), usual).volume
    yield "Control: an untrained network", unit * refine(VolumeNetwork(network.architecture), given, usual).volume
    yield "Control: tv for 400 steps", unit * descend(level.data, fit.weight, range(400)).volume


if __name__ == "__main__":
    network, scores = (
        load_weights(parser(__doc__).parse_args().weights or SHIPPED_WEIGHTS, VolumeNetwork)[0],
        defaultdict(list),
    )
    for name in SUBJECTS:
        fine = subject(name, 128)
        truth = halved(fine)
        for variant, values in variants(measured(fine, orbit_around(truth.grid, 16, 180), 1e5), truth.grid, network):
            scores[variant].append(psnr(values.numpy(), truth.values))
    for variant, decibels in scores.items():
        gains = np.subtract(decibels, scores["tv"])
        print(f"| {variant} |", *(f"{gain:+.2f} |" for gain in (*gains, gains.mean())))
