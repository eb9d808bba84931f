"""Insert balls into validation subjects: does the default keep them, and does it invent others, beside tv?

A ball's contrast is its mean less that of a shell around it, and is measured on the result less the subject without
inserts. A detection is a peak of that same contrast, in soft tissue, beyond a threshold.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
from common import halved, measured, parser, subject, tv_and_default
from scipy import ndimage, signal

from diffnaf.simulation.layouts import orbit_around
from diffnaf.simulation.scanning import WATER_PER_MM

SCANS = [("abdomen_hcc006", 20), ("head_vtk", 20), ("chest_lidc0028", 50)]
SIZE = 128
DIAMETERS = (3, 5, 8)  # in voxels
CONTRASTS = (-1.0, -0.3, 0.1, 0.3, 1.0)  # of water's attenuation; -1 is a void
THRESHOLDS = (0.05, 0.1, 0.2)
_APART = 13


def contrast_map(values: np.ndarray, diameter: float) -> np.ndarray:
    distance = np.linalg.norm(np.indices((15, 15, 15)) - 7, axis=0)
    ball, shell = distance <= diameter / 2, (distance > diameter / 2 + 0.5) & (distance <= diameter / 2 + 2.5)
    return signal.fftconvolve(values / WATER_PER_MM, ball / ball.sum() - shell / shell.sum(), "same")


def places(tissue: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    chosen: list[np.ndarray] = []
    for place in random.permutation(np.argwhere(ndimage.distance_transform_edt(tissue) > 4.5))[:5000]:
        if len(chosen) < 60 and all(np.linalg.norm(place - other) > _APART for other in chosen):
            chosen.append(place)
    return chosen


def false_detections(error: np.ndarray, where: np.ndarray) -> np.ndarray:
    strength = np.max([np.abs(contrast_map(error, diameter)) for diameter in DIAMETERS], 0)
    peaks = strength[where & (strength == ndimage.maximum_filter(strength, 5))]
    return (peaks[:, None] > THRESHOLDS).sum(0)


if __name__ == "__main__":
    weights, random = parser(__doc__).parse_args().weights, np.random.default_rng(0)
    recovered, invented = defaultdict(list), np.zeros((2, len(THRESHOLDS)), int)
    for name, views in SCANS:
        fine = subject(name, 2 * SIZE)
        healthy = halved(fine).values
        tissue = np.abs(healthy / WATER_PER_MM - 1) < 0.25
        kinds = random.permutation(list(product(DIAMETERS, CONTRASTS)))
        inserts = [(place, *kinds[number % len(kinds)]) for number, place in enumerate(places(tissue, random))]
        values, axes = fine.values.copy(), np.ix_(*map(np.arange, fine.grid.shape))
        for place, diameter, contrast in inserts:
            inside = (
                sum((axis - 2 * middle - 0.5) ** 2 for axis, middle in zip(axes, place, strict=True)) <= diameter**2
            )
            values[inside] = (values[inside] + contrast * WATER_PER_MM).clip(min=0)
        fine = replace(fine, values=values)
        truth = halved(fine)
        scan = measured(fine, orbit_around(truth.grid, views, 180), 1e5)
        results = [volume.values for volume in tv_and_default(scan, grid=truth.grid, weights=weights)[:2]]

        maps = {size: [contrast_map(each - healthy, size) for each in (*results, truth.values)] for size in DIAMETERS}
        for place, diameter, contrast in inserts:
            *found, true = (each[tuple(place)] for each in maps[diameter])
            recovered[diameter, contrast].append(np.divide(found, true))
        elsewhere = ndimage.binary_erosion(tissue) & (ndimage.distance_transform_edt(truth.values == healthy) > 4)
        invented += [false_detections(result - truth.values, elsewhere) for result in results]

    print(f"Recovered contrast in %, tv / default, of {sum(map(len, recovered.values()))} balls")
    print("| Diameter |", *(f"{contrast:+.0%} |" for contrast in CONTRASTS))
    for diameter in DIAMETERS:
        means = (100 * np.mean(recovered[diameter, contrast], 0) for contrast in CONTRASTS)
        print(f"| {diameter} |", *(f"{plain:.0f} / {refined:.0f} |" for plain, refined in means))
    print("All:", 100 * np.mean(np.concatenate(list(recovered.values())), 0))
    for threshold, (plain, refined) in zip(THRESHOLDS, invented.T, strict=True):
        print(f"False detections above {threshold:.0%}: {plain} / {refined}")
