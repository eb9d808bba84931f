"""The default method beside tv, on validation subjects and phantoms, over the conditions that users bring."""

from dataclasses import dataclass

import numpy as np
from common import halved, measured, parser, psnr, subject, tv_and_default
from scipy.ndimage import gaussian_filter

import diffnaf
from diffnaf.simulation.layouts import arrays_around, orbit_around
from diffnaf.simulation.phantoms import head


@dataclass(frozen=True)
class Case:
    """An `arc` of 0 is a stationary array."""

    subject: str
    size: int = 64
    views: int = 20
    arc: int = 180
    photons: float = 1e5
    flaw: str = ""


CASES = [
    Case("abdomen_hcc006", 128),
    Case("chest_lidc0028", views=10),
    Case("head_vtk", views=120, arc=360, photons=1e6),
    Case("tooth", 96, views=30, arc=360, photons=1e3),
    Case("chest_lidc0028", views=50, photons=1e3),
    Case("abdomen_hcc006", views=30, arc=90),
    Case("head_vtk", arc=120, photons=1e4),
    Case("chest_lidc0028", 96, views=24, arc=0),
    Case("abdomen_hcc006", views=30, flaw="truncated"),
    Case("head_vtk", views=30, flaw="gain errors"),
    Case("chest_lidc0028", views=30, flaw="geometry errors"),
    Case("abdomen_hcc006", views=30, flaw="metal"),
    Case("head_vtk", views=30, flaw="blurred detector"),
    Case("tooth", views=240, arc=360, photons=1e6),
    Case("head_vtk", views=30, photons=100),
    Case("machined:0", 96),
    Case("machined:1", views=15, arc=0, photons=1e4),
    Case("lattice:0", views=25, arc=360),
    Case("foam:0", views=40, photons=1e4),
    Case("fibres:0", views=30, arc=220),
    Case("texture:0", views=50, photons=1e6),
    Case("solids:0", views=12, arc=140),
    Case("shells:0", 128, photons=1e6),
    Case("shells:1", 96, views=30, photons=1e6),
    Case("shells:2", 96, views=15, arc=360, photons=1e6),
    Case("head:0", flaw="hard edges"),
]


def make(case: Case) -> tuple[diffnaf.Scan, diffnaf.Volume]:
    fine, random = subject(case.subject, 2 * case.size), np.random.default_rng(0)
    if case.flaw == "metal":
        x, y, z = np.floor_divide(fine.grid.shape, 2)
        fine.values[x + 9 : x + 14, y : y + 5, z - 12 : z + 12] = fine.values[
            x - 20 : x - 5, y - 9 : y - 5, z : z + 5
        ] = 0.4
    if case.flaw == "hard edges":  # as in the demo: not softened, and seen by fine pixels
        fine = head(2 * case.size)
    truth = halved(fine)
    seen = (fine if case.flaw == "hard edges" else truth).grid
    geometry = orbit_around(seen, case.views, case.arc) if case.arc else arrays_around(seen, case.views, 4)
    if case.flaw == "truncated":
        rows, columns = geometry.detector_shape
        geometry = diffnaf.Geometry(geometry.vectors, (rows, columns // 2))
    vectors = geometry.vectors.copy()
    if case.flaw == "geometry errors":
        vectors[:, :2] += random.normal(0, 0.4 * truth.grid.voxel[0], (case.views, 2, 3))
    values = measured(fine, diffnaf.Geometry(vectors, geometry.detector_shape), case.photons).line_integrals
    if case.flaw == "gain errors":
        values += (
            values.max() / 2 * (random.normal(0, 0.01, (case.views, 1, 1)) + random.normal(0, 0.01, values.shape[1:]))
        )
    if case.flaw == "blurred detector":
        values = gaussian_filter(values, (0, 1, 1))
    return diffnaf.Scan(geometry, values), truth


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", type=int, nargs="+", default=range(len(CASES)), help="numbers of cases, from 0")
    arguments = options.parse_args()
    print("| Object | Size | Views | Arc | Photons | Flaw | `tv` dB | Gain | Share kept |\n" + "|---" * 9 + "|")
    for case in (CASES[number] for number in arguments.only):
        scan, truth = make(case)
        plain, refined, share = tv_and_default(scan, grid=truth.grid, weights=arguments.weights)
        before, after = psnr(plain.values, truth.values), psnr(refined.values, truth.values)
        print(
            f"| {case.subject} | {case.size} | {case.views} | {f'{case.arc}°' if case.arc else 'arrays'} "
            f"| {case.photons:,.0f} | {case.flaw} | {before:.2f} | {after - before:+.2f} | {share:.2f} |",
            flush=True,
        )
