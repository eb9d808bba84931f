import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile

from diffnaf import Geometry, source_arrays, source_ring
from diffnaf.io.scans import describe, open_scan

PAGE = (Path(__file__).parents[1] / "docs" / "scans.md").read_text("utf-8")
TABLE = PAGE.partition("## Conventions\n\n")[2].partition("\n\n")[0].replace("\N{MINUS SIGN}", "-")
ROWS = {name: cells for name, *cells in (line[2:-2].split(" | ") for line in TABLE.splitlines()[2:])}
SCANNER = {"source_to_axis": 100, "source_to_detector": 150, "pixel": 1, "detector_shape": (4, 4)}
VIEWS = np.ones((2, 4, 4), np.float32)


def opened(path):
    return open_scan(describe(path)).geometry


def from_toml(folder, angles, more=""):
    tifffile.imwrite(folder / "views.tif", VIEWS, photometric="minisblack")
    keys = f'unit = "mm"\nsource_to_axis = 100\nsource_to_detector = 150\npixel = 1\nangles = {angles}\n'
    (folder / "scan.toml").write_text(f'{keys}images = "views.tif"\n{more}')
    return [opened(folder)]


def stationary(folder, angles):
    return [
        *from_toml(folder, angles, 'layout = "ring"'),
        *from_toml(folder, angles, 'layout = "arrays"\nsources = [1, 1]\nsource_spacing = 1'),
        source_ring(angles, **SCANNER),
        source_arrays(angles, sources=(1, 1), source_spacing=1, **SCANNER),
    ]


def research(folder, angles):
    scanner = {"DSO": 100, "DSD": 150, "nDetector": [4, 4], "dDetector": [1, 1], "nVoxel": [4] * 3, "dVoxel": [1] * 3}
    np.save(folder / "view.npy", VIEWS[0])
    frames = [{"file_path": "view.npy", "angle": angle} for angle in angles]
    (folder / "meta_data.json").write_text(json.dumps({"scanner": scanner, "proj_train": frames}))
    (folder / "naf.pickle").write_bytes(pickle.dumps(scanner | {"train": {"angles": angles, "projections": VIEWS}}))
    return [opened(folder), opened(folder / "naf.pickle")]


def rtk(folder, angles):
    (folder / "geometry.xml").write_text(
        "<RTKThreeDCircularGeometry><SourceToIsocenterDistance>100</SourceToIsocenterDistance>"
        "<SourceToDetectorDistance>150</SourceToDetectorDistance>"
        + "".join(f"<Projection><GantryAngle>{angle}</GantryAngle></Projection>" for angle in angles)
        + "</RTKThreeDCircularGeometry>"
    )
    header = b"NDims = 3\nDimSize = 4 4 2\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    (folder / "projections.mha").write_bytes(header + VIEWS.tobytes())
    return [opened(folder)]


GEOMETRIES = {
    "`Geometry.circular`": lambda _, angles: [Geometry.circular(angles, **SCANNER)],
    "`scan.toml`, circle": from_toml,
    '`scan.toml`, `rotation = "clockwise"`': lambda *given: from_toml(*given, 'rotation = "clockwise"'),
    '`scan.toml`, `axis = "horizontal"`': lambda *given: from_toml(*given, 'axis = "horizontal"'),
    "`scan.toml`, ring or arrays; `source_ring`, `source_arrays`": stationary,
    "R2-Gaussian, NAF": research,
    "RTK": rtk,
}


@pytest.mark.parametrize("name", sorted(ROWS | GEOMETRIES))
def test_the_table_of_conventions_is_true(name, tmp_path):
    unit, axis, *directions = ROWS[name]
    expected = [int(f"{sign}1") * np.eye(3)["xyz".index(along)] for sign, along in directions]
    for geometry in GEOMETRIES[name](tmp_path, [0, {"degrees": 90, "radians": np.pi / 2}[unit]]):
        found = [*geometry.source / 100, geometry.column_step[0], geometry.row_step[0]]
        np.testing.assert_allclose(found, expected, atol=1e-9)
        assert "xyz"[geometry.axis_about((0, 0, 0))] == axis


def test_the_angles_of_a_scan_toml_convert_as_the_page_says(tmp_path):
    assert "`radians(-90 - angles)`" in PAGE
    converted = Geometry.circular(np.radians(-90 - np.array([10, 55])), **SCANNER)
    np.testing.assert_allclose(from_toml(tmp_path, [10, 55])[0].vectors, converted.vectors, atol=1e-9)
