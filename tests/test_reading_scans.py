import json
import os
import pickle

import exact
import imageio.v3 as imageio
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from diffnaf import Geometry, Grid, InputError, Scan, load_scan, save_scan
from diffnaf.io.tables import read_vectors


def assert_same(found, expected, tolerance=1e-3):
    np.testing.assert_allclose(found.geometry.vectors, expected.geometry.vectors, atol=1e-5)
    np.testing.assert_allclose(found.line_integrals, expected.line_integrals, atol=tolerance)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"pattern": "Views/Scan_{:03}.TIFF"},
        {"pattern": "{}.png", "save": imageio.imwrite},
        {"save": lambda path, image: tifffile.imwrite(path, image, compression="lzw", byteorder=">")},
    ],
)
def test_integer_images_in_numerical_order(layout, write_folder, sparse_scan):
    folder = write_folder(**layout)
    (folder / "._view3.tif").write_text("left by macOS")
    imageio.imwrite(folder / "preview.png", np.zeros((4, 4), np.uint8))
    assert_same(load_scan(folder), sparse_scan)
    assert_same(load_scan(folder, views=4), sparse_scan[[0, 3, 7, 11]])


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize(
    "encode",
    [lambda p: p, lambda p: np.exp(-p), lambda p: 3210 * np.exp(-p)],
    ids=["integrals", "transmission", "counts"],
)
def test_float_images_are_recognised(encode, noise, write_folder, sparse_scan):
    noisy = sparse_scan.line_integrals + np.random.default_rng(0).normal(0, noise, sparse_scan.geometry.shape)
    assert_same(load_scan(write_folder(encode(noisy).astype(np.float32))), Scan(sparse_scan.geometry, noisy), 0.015)


def test_ambiguous_float_images_need_the_option(write_folder, sparse_scan):
    collimated = np.exp(-sparse_scan.line_integrals)
    collimated[:, :3] = collimated[:, -3:] = collimated[:, :, :3] = collimated[:, :, -3:] = 0
    folder = write_folder(collimated)
    with pytest.raises(InputError, match="`values`"):
        load_scan(folder)
    scan = load_scan(folder, values="transmission")
    assert np.array_equal(scan.weights > 0, collimated > 0)
    np.testing.assert_allclose(scan.line_integrals, sparse_scan.line_integrals * (collimated > 0), atol=1e-5)


def test_flat_and_dark_fields(write_folder, sparse_scan):
    gain = np.random.default_rng(0).uniform(30000, 50000, sparse_scan.geometry.detector_shape)
    folder = write_folder(np.round(900 + gain * np.exp(-sparse_scan.line_integrals)).astype(np.uint16))
    for name, image in ("Flat_1", gain + 890), ("Flat_2", gain + 910), ("dark", np.full_like(gain, 900)):
        tifffile.imwrite(folder / f"{name}.tif", image.round().astype(np.uint16))
    assert_same(load_scan(folder), sparse_scan)


def test_a_saved_scan_opens_as_it_was(tmp_path):
    geometry = exact.stationary()[:3]
    scan = Scan(geometry, np.random.default_rng(0).random(geometry.shape), np.arange(110) != 7)
    save_scan(scan, tmp_path / "scan")
    assert_same(load_scan(tmp_path / "scan"), scan, 0)
    assert np.array_equal(load_scan(tmp_path / "scan").weights, scan.weights)
    with pytest.raises(InputError, match="already exists"):
        save_scan(scan, tmp_path / "scan")


@given(
    table=st.lists(st.lists(st.floats(-1e4, 1e4), min_size=12, max_size=12), min_size=1, max_size=3),
    style=st.sampled_from([(" ", "."), ("\t", ","), (";", ","), (",", "."), (", ", "."), (", ", ","), ('","', ",")]),
    spelling=st.sampled_from(["{!r}", "{:.17E}", "{:+.17g}"]),
    title=st.sampled_from(
        ["", "\ufeff", "# comment\n", "Scan 3 of 2 May 2024\n\n", "sx sy sz dx dy dz ux uy uz vx vy vz\n"]
    ),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n;;;\n"]),
)
def test_vectors_as_people_save_them(tmp_path_factory, table, style, spelling, title, end):
    (separator, mark), path = style, tmp_path_factory.getbasetemp() / "vectors.txt"
    rows = [separator.join(spelling.format(number).replace(".", mark) for number in row) for row in table]
    path.write_bytes((title + end.join(rows)).encode())
    assert read_vectors(path).tolist() == table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 " * 12 + "\n" + "1 " * 11, "line 2: it has 11 numbers"),
        ("1 " * 11 + "x", "line 1: 'x' is not a number"),
        ("1,234 " + "0.5 " * 11, "both points and commas"),
        ("", "no row of 12 numbers"),
    ],
)
def test_bad_vectors_name_the_cause(text, message, tmp_path):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / "vectors.txt")


ANGLES = np.array([0, 0.7, 2.0])


@pytest.fixture
def research_scan():
    """Written out from the formats' description: the source starts on +x, columns grow along +y, rows along -z."""
    views = [
        [(120 * c, 120 * s, 0), (-80 * c - 6 * s, -80 * s + 6 * c, 0), (-1.5 * s, 1.5 * c, 0), (0, 0, -2)]
        for c, s in zip(np.cos(ANGLES), np.sin(ANGLES), strict=True)
    ]
    geometry = Geometry(views, (40, 60))
    return Scan(geometry, exact.line_integrals(geometry), grid=Grid((20, 24, 16), (2, 2, 2.5), (1, 0, -2)))


SCANNER = {
    "mode": "cone",
    "DSO": 120,
    "DSD": 200,
    "offDetector": [6, 0],
    "nVoxel": [20, 24, 16],
    "offOrigin": [1, 0, -2],
}


def test_r2_gaussian_folder(research_scan, tmp_path):
    (tmp_path / "proj_train").mkdir()
    for index, image in enumerate(research_scan.line_integrals):
        np.save(tmp_path / "proj_train" / f"{index}.npy", image)
    meta = {
        "scanner": SCANNER | {"nDetector": [40, 60], "sDetector": [80, 90], "sVoxel": [40, 48, 40]},
        "vol": "absent.npy",
        "proj_train": [{"file_path": f"proj_train\\{index}.npy", "angle": angle} for index, angle in enumerate(ANGLES)],
    }
    (tmp_path / "meta_data.json").write_text(json.dumps(meta), "utf-8-sig")
    assert_same(load_scan(tmp_path), research_scan)
    assert load_scan(tmp_path).grid == research_scan.grid

    del meta["scanner"]["DSO"]
    (tmp_path / "meta_data.json").write_text(json.dumps(meta))
    with pytest.raises(InputError, match=r"meta_data\.json has no entry 'DSO'"):
        load_scan(tmp_path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("order", [1, -1], ids=["columns first", "rows first"])
def test_naf_pickle(protocol, order, research_scan, tmp_path):
    content = SCANNER | {
        "DSO": np.float32(120),
        "nDetector": np.array([60, 40])[::order],
        "dDetector": [1.5, 2][::order],
        "dVoxel": np.array([2, 2, 2.5], ">f8"),
        "train": {"angles": ANGLES, "projections": np.asfortranarray(research_scan.line_integrals)},
        "val": {"angles": np.zeros(0)},
    }
    (tmp_path / "scan.pickle").write_bytes(pickle.dumps(content, protocol))
    assert_same(load_scan(tmp_path / "scan.pickle"), research_scan)
    assert load_scan(tmp_path / "scan.pickle").grid == research_scan.grid


def test_a_square_naf_detector_follows_the_generator(tmp_path):
    train = {"angles": ANGLES, "projections": np.ones((3, 8, 8))}
    content = SCANNER | {"nDetector": [8, 8], "dDetector": [2, 1.5], "dVoxel": [1] * 3, "train": train}
    (tmp_path / "scan.pickle").write_bytes(pickle.dumps(content))
    geometry = load_scan(tmp_path / "scan.pickle").geometry
    np.testing.assert_allclose([geometry.row_step[0], geometry.column_step[0]], [(0, 0, -2), (0, 1.5, 0)])


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, message in (MakesFolder(), "could run code"), (np.array([None]), "array of object"):
        (tmp_path / "scan.pickle").write_bytes(pickle.dumps({"train": content}))
        with pytest.raises(InputError, match=message):
            load_scan(tmp_path / "scan.pickle")
    assert not (tmp_path / "ran").exists()
