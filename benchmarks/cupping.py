"""How much darker the middle of a solid part is than its rim, without the corrections and with them."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import SHARED
from scipy import ndimage

import diffnaf
from diffnaf.core.scan import CORRECTIONS
from diffnaf.simulation.phantoms.canvas import Canvas, Solid


def acrylic_disc(views: int | None) -> diffnaf.Scan:
    discs = SHARED / "real" / "htc2022_discs"
    with tempfile.TemporaryDirectory() as folder:
        text = (discs / "scan.toml").read_text().replace("views/07a", (discs / "views" / "solid_disc").as_posix())
        Path(folder, "scan.toml").write_text(text)
        return diffnaf.load_scan(folder, views)


def aluminium_with_a_steel_pin(views: int) -> diffnaf.Scan:
    """A block 42 mm wide, at 140 kV. Each material has its own photoelectric and Compton parts."""
    block, pin = Solid(1, (0, 0, 0), (0.7, 0.55, 0.7), "box"), Solid(1, (0.25, 0.1, 0), (0.08, 0.08, 0.5), "cylinder")
    bore = Solid(0, (-0.3, 0, 0), (0.12, 0.12, 1), "cylinder")
    aluminium, steel = (
        diffnaf.simulate(Canvas(128).paint(solids).volume(), views=views, photons=None)
        for solids in ([block, bore, replace(pin, attenuation=0)], [pin])
    )
    energies = np.linspace(25, 140, 20, endpoint=False)
    spectrum, laws = (140 - energies) * np.exp(-0.3 * (50 / energies) ** 3), (50 / energies) ** np.c_[[3, 0.25]]
    per_mm = np.array([[0.046, 0.05], [1.38, 0.15]]) @ laws
    paths = 0.6 * np.stack([aluminium.line_integrals, steel.line_integrals], -1)
    counts = np.random.default_rng(0).poisson(3e4 * np.exp(-paths @ per_mm) @ spectrum / spectrum.sum())
    return diffnaf.Scan(aluminium.geometry, np.log(3e4 / counts.clip(min=1)), corrections=CORRECTIONS)


def cupping(values: np.ndarray) -> float:
    """In percent, in the main material of the middle slices: its inner 40 % of depth against its outer quarter."""
    section = values[:, :, values.shape[2] * 3 // 8 : values.shape[2] * 5 // 8 + 1].mean(2)
    smooth = ndimage.gaussian_filter(section, 1)
    usual = np.median(smooth[smooth > 0.3 * np.percentile(smooth, 90)])
    solid = ndimage.binary_opening(smooth > 0.55 * usual, iterations=2)
    plain = ndimage.binary_erosion(solid & (smooth < 1.5 * usual), iterations=3)
    depth = ndimage.distance_transform_edt(ndimage.binary_fill_holes(solid))
    middle, rim = (section[plain & zone].mean() for zone in (depth > 0.6 * depth.max(), depth < 0.25 * depth.max()))
    return 100 * float(1 - middle / rim)


if __name__ == "__main__":
    for name, scan in {
        "Measured acrylic disc, 360 views": acrylic_disc(None),
        "The same, 25 views": acrylic_disc(25),
        "Simulated aluminium with a steel pin, 25 views": aluminium_with_a_steel_pin(25),
    }.items():
        volumes = (diffnaf.reconstruct(scan, size=96, corrections=corrections) for corrections in ((), None))
        print(f"| {name} | " + " | ".join(f"{cupping(volume.values):.1f} %" for volume in volumes) + " |", flush=True)
