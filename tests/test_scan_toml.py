import zlib
from pathlib import Path

import exact
import h5py
import imageio.v3 as imageio
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from diffnaf import Grid, InputError, Known, Scan, load_scan, save_scan
from diffnaf.io.rig import Rig
from diffnaf.io.scan_keys import Calibrated, read_keys
from diffnaf.io.scanner_file import save_scanner

GEOMETRY = exact.turntable(np.arange(6) * 60)
COUNTS = exact.counts(GEOMETRY)
DISTANCES = 'source_to_axis = "12 cm"\nsource_to_detector = "0.2 m"\npixel = "2800 \N{MICRO SIGN}m"\n'
CIRCLE = DISTANCES + "angles = { step = 60 }\n"


def load(folder, text):
    (folder / "scan.toml").write_text(text, "utf-8")
    return load_scan(folder)


def assert_is_the_scan(scan):
    np.testing.assert_allclose(scan.geometry.vectors, GEOMETRY.vectors, atol=1e-6)
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(GEOMETRY), atol=1e-3)


@pytest.fixture
def folder(tmp_path):
    for number, image in enumerate(COUNTS):
        tifffile.imwrite(tmp_path / f"Shot [a] {number + 8}.TIF", image)
    return tmp_path


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["exchange/data"], file["exchange/white"] = COUNTS, np.full((2, 28, 36), 50000)


def write_metaimage(path):
    header = (
        "NDims = 3\nDimSize = 36 28 6\nElementType = MET_USHORT\nCompressedData = True\nElementByteOrderMSB = True\n"
    )
    path.write_text(header + "ElementDataFile = s.zraw\n")
    path.with_suffix(".zraw").write_bytes(zlib.compress(COUNTS.astype(">u2").tobytes()))


def write_pages(path):
    for image in COUNTS:
        tifffile.imwrite(path, image, append=True)


RAW = 'raw_shape = [28, 36]\nraw_type = "big-endian uint16"\nraw_header_bytes = 3\n'
STACKS = {
    "s.tif": (lambda path: tifffile.imwrite(path, COUNTS, compression="zlib"), ""),
    "pages.tif": (write_pages, ""),
    "imagej.tif": (lambda path: tifffile.imwrite(path, COUNTS, imagej=True, truncate=True), ""),
    "*.png": (lambda path: [imageio.imwrite(path.with_name(f"{n}.png"), image) for n, image in enumerate(COUNTS)], ""),
    "s.npy": (lambda path: np.save(path, COUNTS), ""),
    "s.h5:/exchange/data": (write_hdf5, 'flat = "s.h5:exchange/white"'),
    "s.mhd": (write_metaimage, ""),
    "s.raw": (lambda path: path.write_bytes(b"abc" + COUNTS.astype(">u2").tobytes()), RAW),
}


@pytest.mark.parametrize("pattern", STACKS)
def test_every_kind_of_image_file(pattern, tmp_path):
    write, more = STACKS[pattern]
    write(tmp_path / pattern.partition(":")[0])
    assert_is_the_scan(load(tmp_path, f'{CIRCLE}images = "{pattern}"\n{more}'))


@pytest.mark.parametrize(
    "angles",
    [
        "angles = { first = 0, last = 300 }",
        "Angles = { ARC = 360 }",
        "angles = [0, 60, 120, 180, 240, 300]",
        'angles = { step = -60 }\nrotation = "Clockwise"',
        f'angles = {{ step = {np.pi / 3} }}\nangle_unit = "radians"',
        'angles = "angles.csv"\nimages = "shot [a] *.tif"',
    ],
)
def test_ways_to_give_the_angles(angles, folder):
    (folder / "angles.csv").write_text("Angles of scan 3\n\n0,0\n60,0\n120\n180\n240\n3e2\n")
    assert_is_the_scan(load(folder, DISTANCES + angles))


def test_what_is_stated_is_not_calibrated(folder):
    assert load(folder, CIRCLE).unknowns == {"sense", "offset", "roll", "wobble"}
    scan = load(folder, CIRCLE + 'axis_offset = "2 mm"\nroll = 1.5\nlevel_offset = "4 mm"')
    assert scan.unknowns == {"sense"}
    expected = exact.turntable(np.arange(6) * 60, offset=2, roll=1.5, lift=4)
    np.testing.assert_allclose(scan.geometry.vectors, expected.vectors, atol=1e-9)


def test_vectors_in_their_own_unit_from_a_shared_scanner_file(folder):
    (folder / "rig").mkdir()
    np.savetxt(folder / "rig" / "cone_vec.csv", GEOMETRY.vectors.reshape(6, 12) / 10, delimiter=",")
    tifffile.imwrite(folder / "rig" / "bright.tif", np.full((28, 36), 50000, np.uint16))
    (folder / "rig" / "rig.toml").write_text('vectors = "cone_vec.csv"\nunit = "cm"\nflat = "bright.tif"')
    assert_is_the_scan(load(folder, 'scanner = "rig/rig.toml"'))
    assert_is_the_scan(load(folder, f'unit = "mm"\nvectors = {GEOMETRY.vectors.reshape(6, 12).tolist()}'))


def test_a_saved_scan_keeps_its_weights_grid_and_unknowns(tmp_path):
    weights = np.random.default_rng(0).uniform(0, 3, GEOMETRY.shape)
    scan = Scan(GEOMETRY, exact.line_integrals(GEOMETRY), weights, Grid((4, 5, 6), (1, 2, 3), (0, 1, 0)), ["roll"])
    save_scan(scan, tmp_path / "scan")
    opened = load_scan(tmp_path / "scan")
    assert_is_the_scan(opened)
    assert (opened.grid, opened.unknowns) == (scan.grid, {"roll"})
    assert np.array_equal(opened.weights, scan.weights)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CIRCLE.replace("source_to_axis", "sorce_to_axis"), "Did you mean source_to_axis"),
        (CIRCLE + "SDD = 3", "Did you mean source_to_detector"),
        (CIRCLE.replace("step", "stepp"), "angles: .*Did you mean step"),
        (CIRCLE.replace('"12 cm"', "120"), "source_to_axis: State its unit"),
        (CIRCLE.replace("12 cm", "12 ells"), "not a unit of length"),
        (CIRCLE.replace('"12 cm"', "12,5"), "line 1"),
        (DISTANCES, "needs the key angles"),
        (DISTANCES + "angles = [0, 90]", "describes 2 views, but .* holds 6"),
        (CIRCLE + 'beam = "parallel"\nlayout = "ring"', "cannot be parallel"),
        (CIRCLE + 'detector = "curved"', "curved detector"),
        (CIRCLE + 'stagger = "1 mm"', "no meaning in the layout 'circle'"),
        (CIRCLE + 'images = "*.png"', "No file matches"),
        (CIRCLE + "gain = [1, 2]", "each of the 6 views"),
        (CIRCLE + "format_version = 3", "Upgrade"),
        (CIRCLE + 'scanner = "scan.toml"', "cannot name another"),
        (CIRCLE + RAW + 'images = "scan.toml"', "no whole number of images"),
        (CIRCLE + 'images = "huge.npy"', "limit of 8192 x 8192"),
        (CIRCLE + 'axis = "oblique"', "axis: 'oblique' is not one of 'vertical' or 'horizontal'"),
        (CIRCLE + "raw_shape = [28, 36.5]", "raw_shape: Give a whole number, not 36.5"),
        (CIRCLE + "grid_shape = [0, 1, 1]", "grid_shape: Give whole numbers of 1 or more, not 0"),
        (CIRCLE + "grid_shape = [4, 4]", "grid_shape: Give one value or a list of 3, not 2"),
        (CIRCLE + "images = []", "images: The list is empty"),
        (CIRCLE + "flat = 3", "flat: Give text, in quotes"),
        (CIRCLE + "Pixel = 3", "pixel stands twice"),
        (CIRCLE + 'unit = "ell"', "unit: 'ell' is not a unit"),
        (CIRCLE + 'raw_type = "word"', "raw_type: 'word' is not one of uint8"),
        (DISTANCES + "angles = { first = 0 }", "angles: Give one of step, last and arc"),
        (DISTANCES + 'angles = [0, "x"]', "angles: 'x' is not a number"),
        ('unit = "mm"\nvectors = [[1, 2]]', "vectors: Give a list of 12, not 2"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_are_named(text, message, folder):
    np.lib.format.open_memmap(folder / "huge.npy", "w+", np.uint8, (8193, 8192))
    with pytest.raises(InputError, match=message) as refusal:
        load(folder, text)
    assert "scan.toml" in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_scans_own_unit_does_not_rescale_its_scanners_vectors(calibrated, folder):
    rig = Rig(GEOMETRY.vectors)
    if calibrated:
        save_scanner(folder / "rig.toml", Calibrated.of(rig, rig, (28, 36)), Known(), False, None, [])
    else:
        (folder / "rig.toml").write_text(f'unit = "cm"\nvectors = {(rig.vectors.reshape(-1, 12) / 10).tolist()}')
    scan = load(folder, 'scanner = "rig.toml"\nunit = "um"\nblur = 300')
    assert_is_the_scan(scan)
    assert scan.known.blur == pytest.approx(0.3)


@given(
    number=st.floats(1e-3, 1e4),
    unit=st.sampled_from([("mm", 1), ("MM", 1), ("cm", 10), ("m", 1000), ("um", 1e-3), ("in", 25.4)]),
    form=st.sampled_from(['pixel = "{} {}"', "PIXEL = '{}{}'", 'pixel = [" {}  {} "]', 'pixel = "{}"\nunit = "{}"']),
    mark=st.sampled_from(".,"),
)
def test_lengths_as_people_write_them(number, unit, form, mark):
    keys = read_keys(Path("scan.toml"), form.format(repr(number).replace(".", mark), unit[0]))
    assert keys.pixel == pytest.approx((number * unit[1],) * 2)
