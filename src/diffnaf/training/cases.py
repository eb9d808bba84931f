"""The volume refiner's samples: sparse scans, each with its TV start and its truth."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.level import Level
from diffnaf.inverse.tv_fit import weight_for_noise
from diffnaf.inverse.variation import descend
from diffnaf.methods.plus.refiner import RefinerInput
from diffnaf.projector import Projector
from diffnaf.runtime.settings import Settings
from diffnaf.simulation.phantoms import PHANTOMS
from diffnaf.simulation.random_scans import random_scan
from diffnaf.training.measured import open_dense_scan
from diffnaf.training.subjects import Subject
from diffnaf.training.variations import random_slab, restyled, weathered, with_flat_top, with_inserts

SMALLEST_SIZE = 32
_PHANTOM_SHARE = 0.33
_PHANTOMS = {
    "machined": 0.34,
    "shells": 0.2,
    "solids": 0.14,
    "texture": 0.12,
    "lattice": 0.07,
    "foam": 0.07,
    "fibres": 0.06,
}
_WIDTHS = {1.0: 0.53, 0.5: 0.16, 0.75: 0.26, 1.5: 0.04, 2.0: 0.01}  # in units of the usual size
_SLAB = 40
_FLAT_TOP_SHARE = 0.45
_STEEPEST_SLANT = 0.26
_START_ITERATIONS = (18, 40)


def make_case(
    subjects: Sequence[Subject], size: int, random: np.random.Generator, settings: Settings
) -> dict[str, Tensor]:
    """One random scan of a random object, usually `size` voxels across."""
    measured = [subject for subject in subjects if subject.measured]
    if measured and (index := random.integers(len(subjects))) < len(measured):
        raw, _, truth = open_dense_scan(measured[index].path, size, settings.device).sparse_slab(_SLAB, random)
    else:
        raw, truth = _simulated([subject for subject in subjects if not subject.measured], size, random, settings)
    return _case(raw, truth, random, settings)


def _simulated(
    subjects: Sequence[Subject], size: int, random: np.random.Generator, settings: Settings
) -> tuple[Scan, Tensor]:
    across = max(16 * round(size * random.choice(list(_WIDTHS), p=list(_WIDTHS.values())) / 16), SMALLEST_SIZE)
    # Thin slabs give more different scans for the same work.
    grid = Grid((across, across, min(across, 64 if across < size else _SLAB)))
    # A slab stands for any part of a tall object, and most of all its top lies above the sources.
    topmost = random.random() < _FLAT_TOP_SHARE
    slant = _STEEPEST_SLANT * (random.uniform(0.2, 1) if topmost else random.uniform(0, 0.9) ** 1.5)
    fine = _random_object(subjects, grid, topmost, random).to(settings.device)
    return random_scan(fine, grid, slant, random), avg_pool3d(fine[None], 2)[0]


def _case(raw: Scan, truth: Tensor, random: np.random.Generator, settings: Settings) -> dict[str, Tensor]:
    level = Level(raw, Grid(truth.shape), settings.device)
    scan, data, noise = level.matched(), level.data, level.noise
    # The weight that withheld views would choose scatters about the rule's.
    weight = weight_for_noise(noise) * np.exp(
        random.normal(0, 0.4) if random.random() < 0.8 else random.uniform(-2, 1.5)
    )
    iterations = settings.iterations or random.integers(*_START_ITERATIONS)
    # A start that lacks some views teaches it to take in what consistency brings.
    first = data[level.kept] if random.random() < 0.25 else data
    return {
        "truth": truth / level.unit,
        "start": descend(first, weight, range(iterations)).volume,
        "vectors": torch.from_numpy(scan.geometry.vectors),
        "line_integrals": data.measured,
        "numbers": torch.tensor([data.norm, noise, weight]),
    } | ({} if (scan.weights == 1).all() else {"weights": torch.from_numpy(scan.weights)})


def _random_object(subjects: Sequence[Subject], grid: Grid, topmost: bool, random: np.random.Generator) -> Tensor:
    if random.random() < _PHANTOM_SHARE:
        make = PHANTOMS[str(random.choice(list(_PHANTOMS), p=list(_PHANTOMS.values())))]
        values = weathered(make(2 * grid.shape[0], int(random.integers(2**31)), 2 * grid.shape[2]).values, random)
    else:
        subject = subjects[int(random.integers(len(subjects)))].attenuation()
        values = restyled(random_slab(subject, grid, random, random.uniform(0, 0.04)).numpy(), random)
    values = with_flat_top(values, random) if topmost else values
    if not values.any():
        return _random_object(subjects, grid, topmost, random)
    return torch.from_numpy(with_inserts(values, random) if random.random() < 0.4 else values)


def open_case(case: dict[str, Tensor], device: torch.device) -> tuple[RefinerInput, Tensor]:
    """What the refiner is given, and the truth."""
    images, (norm, noise, weight) = case["line_integrals"].cpu().numpy(), case["numbers"].tolist()
    scan = Scan(Geometry(case["vectors"].numpy(), images.shape[1:]), images, case.get("weights", 1.0))
    data = DataTerm(Projector(scan.geometry, Grid(case["truth"].shape)), scan, device, norm)
    return RefinerInput(data, case["start"].to(device), noise, weight), case["truth"].to(device)
