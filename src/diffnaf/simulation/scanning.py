"""Scans of known volumes."""

import logging
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from diffnaf.core.arrays import deviation, volume_means
from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Geometry
from diffnaf.core.scan import CORRECTIONS, Images, Scan, Unknown
from diffnaf.core.volume import Volume
from diffnaf.inverse.physics import OPAQUE, Halo, Physics
from diffnaf.projector import Projector
from diffnaf.runtime.devices import choose_device
from diffnaf.runtime.memory import require_memory
from diffnaf.simulation.layouts import layout_around, orbit_around

log = logging.getLogger(__name__)

WATER_PER_MM = 0.02
_RESCALED_PEAK = 3.0
_FAT, _DENSEST = -20, 4000  # HU
_MATTER, _DENSE = 0.1, 1.5  # of the typical attenuation, and of the usual matter's
_REGION = 3  # voxels across


def as_attenuation(volume: Volume) -> Volume:
    """Convert Hounsfield units, and scale down grey values that would stop every photon.

    Hounsfield units are known by the "unit" in the volume's record, by their air, or by matter lighter than water.
    """
    values = volume.values.clip(min=0)
    peak = max(float(values.sum(axis).max()) * volume.grid.voxel[axis] for axis in range(3))
    if volume.record.get("unit") == "HU" or volume.values.min() <= -500 or _has_fat(volume.values):
        log.info("Taking the values as Hounsfield units, with water at %g per mm.", WATER_PER_MM)
        return Volume(WATER_PER_MM * (1 + volume.values / 1000).clip(min=0), volume.grid)
    if peak > OPAQUE:
        log.info("The values are too large to be attenuation per mm: multiplying them by %.4g.", _RESCALED_PEAK / peak)
        values *= _RESCALED_PEAK / peak
    return Volume(values, volume.grid)


def _has_fat(values: np.ndarray) -> bool:
    """Whether whole regions lie below 0, within Hounsfield's range. Grey values do so only in their noise."""
    if values.min() > _FAT or values.max() > _DENSEST:
        return False
    sides = np.minimum(values.shape, _REGION)
    noise = deviation(np.diff(values, axis=int(np.argmax(values.shape)))) / np.sqrt(2)
    return bool(volume_means(values, sides).min() < min(_FAT, -2 * noise))


def simulate(
    volume: Volume,
    geometry: Geometry | None = None,
    *,
    views: int = 20,
    layout: Literal["circle", "ring", "arrays"] = "circle",
    arc: float | None = None,
    panels: int = 4,
    source_error: float = 0.0,
    photons: float | None = 1e5,
    physics: Physics | Literal["random"] | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    exposure: int = 0,
) -> Scan:
    """Scan a volume of attenuation in 1/mm, in a given geometry, or with `views` in a `layout` that sees all of it.

    The layouts are a circle, a ring of source-panel pairs, and arrays of sources that face fixed `panels`. `arc` is
    360 degrees by default, and 180 for arrays. `source_error` misplaces each source by that many mm, which the scan's
    geometry does not record. `photons` is the mean count in a pixel that sees only air; None gives no noise.
    `physics` adds beam hardening, scatter, blur and glare; "random" draws them by the seed. Another `exposure` has
    the same scanner, with other noise.
    """
    if photons is not None and not 1 <= photons <= 1e12:
        raise InputError(f"The dose must be from 1 to 1e12 photons per pixel, not {photons}.")
    if geometry is None:
        pixels = views * np.prod(orbit_around(volume.grid, 1).detector_shape, dtype=float)
        require_memory(48 * pixels, f"Simulating {views} views", "Use fewer views or a smaller volume.")
        geometry = layout_around(volume.grid, layout, views, arc, panels)
    random, actual = np.random.default_rng(seed), geometry
    if source_error:
        errors = random.normal(size=(len(geometry), 3))[geometry.sources()]
        errors *= source_error / np.linalg.norm(errors, axis=1, keepdims=True)
        actual = geometry.with_sources_moved(errors)
    values = torch.tensor(volume.values, dtype=torch.float32, device=choose_device(device))
    unknowns: list[Unknown] = ["sources"] if source_error or layout != "circle" else []
    scanner = random_physics(geometry, random) if physics == "random" else physics or Physics()
    if scanner.scales and len(scanner.scales) != len(geometry):
        raise InputError(f"The physics has {len(scanner.scales)} scales. Give one for each of {len(geometry)} views.")
    projector = Projector(actual, volume.grid)
    random = np.random.default_rng([seed, exposure]) if exposure else random
    dense = projector(dense_part(values)).cpu().numpy() if scanner.dense_hardening else None
    readings = exposed(projector(values).cpu().numpy(), geometry, scanner, photons, random, dense)
    return Scan(geometry, readings, unknowns=unknowns, corrections=CORRECTIONS if physics else ())


def dense_part(values: Tensor) -> Tensor:
    """The second material, such as bone or steel: what stops half as much again as most of the matter does."""
    matter = values[values > _MATTER * values.square().sum() / values.sum()]
    return values * (values > _DENSE * matter.median()) if len(matter) else torch.zeros_like(values)


def random_physics(geometry: Geometry, random: np.random.Generator) -> Physics:
    """Each flaw is present in most scanners."""
    pixel = float(np.median(geometry.pitch))
    side, present = pixel * max(geometry.detector_shape), random.random(4) < 0.75
    bulk, soft, scatter, glare, blur = random.uniform(0, (0.15, 0.35, 0.3, 0.08, 0.8)) * present[[0, 0, 1, 2, 3]]
    physics = Physics(
        (float(bulk), float(soft)),
        (Halo(float(scatter), side * random.uniform(0.05, 0.3)),),
        (Halo(float(glare), side * random.uniform(0.015, 0.08)),),
        float(blur and blur + 0.3) * pixel,
        10 ** random.uniform(-4, -2.7),
    )
    spectra = random.normal(1, random.uniform(0, 0.015), len(geometry))[geometry.sources()]
    return replace(
        physics,
        scales=tuple(spectra.tolist()) if geometry.has_fixed_panels() else (),
        focal_blur=float(present[3] * random.uniform(0, 0.5) * pixel),
        dense_hardening=float(present[0] * random.uniform(0, 0.15)),
    )


def exposed(
    line_integrals: Images,
    geometry: Geometry,
    physics: Physics,
    photons: float | None,
    random: np.random.Generator,
    dense: Images | None = None,
) -> Images:
    """The line integrals that such a scanner reads. `dense` is the second material's part of the true ones."""
    if physics == Physics():
        return line_integrals if photons is None else add_noise(line_integrals, photons, random)
    arriving = physics.arriving(line_integrals, geometry, dense)
    if photons is None:
        return -np.log(physics.detected(arriving, geometry).clip(min=np.exp(-OPAQUE)), dtype=np.float32)
    counts = physics.detected(random.poisson(photons * arriving.clip(min=0)).astype(np.float32), geometry)
    return _from_counts(counts + random.normal(0, np.sqrt(physics.white_noise * photons), counts.shape), photons)


def add_noise(line_integrals: Images, photons: float, random: np.random.Generator) -> Images:
    """Poisson noise."""
    return _from_counts(random.poisson(photons * np.exp(-line_integrals.astype(float))), photons)


def _from_counts(counts: np.ndarray, photons: float) -> Images:
    """A pixel that no photon reaches counts half of one."""
    return np.log(photons / np.maximum(counts, 0.5)).astype(np.float32)
