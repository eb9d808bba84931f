"""Files as cameras, editors and other programs leave them."""

import exact
import imagecodecs
import nrrd
import numpy as np
import pytest
import tifffile

from diffnaf import InputError, load_scan, load_volume

DEGREES = np.arange(12) * 30.0
GEOMETRY = exact.turntable(DEGREES)
COUNTS = exact.counts(GEOMETRY)
DISTANCES = 'source_to_axis = "120 mm"\nsource_to_detector = "200 mm"\npixel = "2.8 mm"\n'
SETTINGS = DISTANCES + "angles = { step = 30 }\n"


def write(folder, settings=SETTINGS, name="v{}.tif", save=tifffile.imwrite, images=COUNTS):
    folder.mkdir(exist_ok=True)
    (folder / "scan.toml").write_text(settings, "utf-8")
    for number, image in enumerate(images):
        save(folder / name.format(number), image)
    return folder


def assert_is_the_scan(path):
    scan = load_scan(path)
    np.testing.assert_allclose(scan.geometry.vectors, GEOMETRY.vectors, atol=1e-3)
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(GEOMETRY), atol=1e-3)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_png_of_16_bits_with_colour_or_alpha(channels, tmp_path):
    def save(path, image):
        path.write_bytes(imagecodecs.png_encode(np.dstack([image] * channels)))

    assert_is_the_scan(write(tmp_path, name="v{}.png", save=save))


def test_grey_saved_as_three_colour_planes_is_one_view(tmp_path):
    def save(path, image):
        tifffile.imwrite(path, np.stack([image] * 3), photometric="rgb", planarconfig="separate")

    assert_is_the_scan(write(tmp_path, save=save))


def test_stacks_that_a_camera_split_at_its_size_limit(tmp_path):
    assert_is_the_scan(write(tmp_path, images=np.split(COUNTS, [5, 10])))
    (tmp_path / "v1.tif").rename(tmp_path / "v3.tif")
    tifffile.imwrite(tmp_path / "v4.tif", COUNTS[:5])
    with pytest.raises(InputError, match=r"missing after v0\.tif"):
        load_scan(tmp_path)


def test_angles_in_radians_that_do_not_say_so(tmp_path):
    write(tmp_path, DISTANCES + 'angles = "angles.txt"\n')
    np.savetxt(tmp_path / "angles.txt", np.radians(DEGREES))
    with pytest.raises(InputError, match=r"angles\.txt: .*radians"):
        load_scan(tmp_path)
    np.savetxt(tmp_path / "angles.txt", np.radians(DEGREES), header="theta (rad)", comments="")
    assert_is_the_scan(tmp_path)


def test_vectors_from_a_data_frame_with_its_index(tmp_path):
    (write(tmp_path) / "scan.toml").unlink()
    rows = [[number, *row] for number, row in enumerate(GEOMETRY.vectors.reshape(-1, 12).tolist())]
    (tmp_path / "vectors.txt").write_text("\n".join(",".join(map(str, row)) for row in [["", *range(12)], *rows]))
    assert_is_the_scan(tmp_path)


def test_settings_from_a_windows_or_mac_editor(tmp_path):
    curly = SETTINGS.replace('= "', "= \N{LEFT DOUBLE QUOTATION MARK}").replace('"', "\N{RIGHT DOUBLE QUOTATION MARK}")
    (write(tmp_path, curly.replace(" ", "\xa0")) / "scan.toml").rename(tmp_path / "scan.toml.txt")
    assert_is_the_scan(tmp_path)


def test_a_windows_path_in_double_quotes(tmp_path):
    write(tmp_path / "raw")
    write(tmp_path, SETTINGS + 'images = "raw\\v*.tif"', images=[])
    with pytest.raises(InputError, match="forward slashes"):
        load_scan(tmp_path)


def test_a_name_with_accents_as_macos_stores_it(tmp_path):
    settings = SETTINGS + 'images = "cr\xe2ne_*.tif"'
    assert_is_the_scan(write(tmp_path, settings, "cra\N{COMBINING CIRCUMFLEX ACCENT}ne_{}.tif"))


@pytest.mark.parametrize("length", [0, 300])
def test_a_view_whose_copy_was_cut_short_is_named(length, tmp_path):
    path = write(tmp_path) / "v7.tif"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"Cannot read .*v7\.tif"):
        load_scan(tmp_path)


VALUES = np.arange(5 * 6 * 7, dtype=np.float32).reshape(5, 6, 7)


def test_voxels_in_other_units_than_millimetres(tmp_path):
    nrrd.write(str(tmp_path / "v.nrrd"), VALUES, {"space directions": 20 * np.eye(3), "space units": ["microns"] * 3})
    nrrd.write(str(tmp_path / "cm.nrrd"), VALUES, {"spacings": [0.002] * 3, "units": ["cm"] * 3})
    stated = {"axes": "ZYX", "unit": "nm", "spacing": 2e4}
    tifffile.imwrite(tmp_path / "v.tif", VALUES.T, imagej=True, resolution=(5e-5, 5e-5), metadata=stated)
    for name in "v.nrrd", "cm.nrrd", "v.tif":
        assert load_volume(tmp_path / name).grid.voxel == pytest.approx([0.02] * 3)


def test_a_folder_of_slices_with_a_preview_or_a_gap(tmp_path):
    for number, image in enumerate(VALUES.T):
        tifffile.imwrite(tmp_path / f"bone_rec{number:04}.tif", image)
    tifffile.imwrite(tmp_path / "bone_rec_spr.tif", VALUES.T[0])
    assert np.array_equal(load_volume(tmp_path).values, VALUES)
    (tmp_path / "bone_rec0003.tif").unlink()
    with pytest.raises(InputError, match=r"Slices are missing .*after bone_rec0002\.tif"):
        load_volume(tmp_path)
