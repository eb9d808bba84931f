"""Which files are the views, and which angle each one has."""

import shutil

import exact
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from diffnaf import Grid, InputError, Volume, load_scan, save_scan, save_volume
from diffnaf.io.numbering import counted, in_order
from diffnaf.io.tables import read_angles

TURN = np.arange(20) * 18.0
DISTANCES = 'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = 2.8\n'


def write(folder, degrees=TURN, angles="{ step = 18 }", names="v_{:03}.tif", more=""):
    """`names` is a pattern for the image's number and angle, or a list."""
    geometry = exact.turntable(degrees)
    for number, image in enumerate(np.random.default_rng(0).poisson(exact.counts(geometry)).astype(np.uint16)):
        name = names.format(number, angle=degrees[number]) if isinstance(names, str) else names[number]
        tifffile.imwrite(folder / name, image)
    (folder / "scan.toml").write_text(f"{DISTANCES}angles = {angles}\n{more}")


def assert_views_at(scan, degrees):
    """Each image lies with the geometry of its own angle."""
    geometry = exact.turntable(degrees)
    np.testing.assert_allclose(scan.geometry.vectors, geometry.vectors, atol=1e-6)
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(geometry), atol=0.05)


@pytest.mark.parametrize("angles", ["{ step = 18 }", "{ arc = 360 }", "{ last = 342 }", str(TURN.tolist())])
@pytest.mark.parametrize(("names", "more"), [("v{}.tif", ""), ("90kV_{angle:.0f}deg.tif", 'images = "*.tif"')])
def test_missing_files_shift_no_angle(angles, names, more, tmp_path):
    write(tmp_path, angles=angles, names=names, more=more + f"\ngain = {[1] * 20}")
    for number in 5, 11, 12:
        (tmp_path / names.format(number, angle=TURN[number])).unlink()
    scan = load_scan(tmp_path)
    assert_views_at(scan, np.delete(TURN, [5, 11, 12]))
    assert "missing for 3 of 20 views" in " ".join(scan.notes)


def test_a_saved_scan_that_lost_a_view_keeps_its_weights(tmp_path):
    scan = exact.scan(exact.turntable(TURN[:6]))
    scan = type(scan)(scan.geometry, scan.line_integrals, np.arange(1, 7)[:, None, None])
    save_scan(scan, tmp_path / "scan")
    (tmp_path / "scan" / "views" / "view_0002.tif").unlink()
    assert load_scan(tmp_path / "scan").weights[:, 0, 0].tolist() == [1, 2, 4, 5, 6]


def test_numbers_may_skip_where_views_do_not(tmp_path):
    names = [f"IMG_{4100 + number + (number > 8)}.tif" for number in range(20)]
    write(tmp_path, names=names)
    assert_views_at(load_scan(tmp_path), TURN)
    write(tmp_path, angles="{ arc = 360 }", names=names)
    with pytest.raises(InputError, match=r"missing after IMG_4108\.tif, but the views may not be"):
        load_scan(tmp_path)


def test_a_missing_file_beside_a_closing_view(tmp_path):
    write(tmp_path, np.arange(21) * 18.0)
    (tmp_path / "v_007.tif").unlink()
    assert_views_at(load_scan(tmp_path), np.delete(TURN, 7))


def test_an_arc_that_lost_its_end_is_refused(tmp_path):
    write(tmp_path, np.arange(58) * 6.0, "{ arc = 360 }")
    with pytest.raises(InputError, match="missing at the start or the end"):
        load_scan(tmp_path)


@pytest.mark.parametrize("more", ["", 'images = "*.tif"'])
@pytest.mark.parametrize("copy", ["v_004 (1).tif", "v_004 - Copy.tif", "Copy of v_004.tif", "v_4.tif", "v_004_2.tif"])
def test_a_copy_shifts_no_angle(copy, more, tmp_path):
    write(tmp_path, more=more)
    shutil.copy(tmp_path / "v_004.tif", tmp_path / copy)
    assert_views_at(load_scan(tmp_path), TURN)


def test_two_images_of_one_number_are_refused(tmp_path):
    write(tmp_path)
    shutil.copy(tmp_path / "v_009.tif", tmp_path / "v_4.tif")
    with pytest.raises(InputError, match="repeats the number of"):
        load_scan(tmp_path)


def test_several_exposures_of_each_view_are_refused(tmp_path):
    write(tmp_path, TURN.repeat(2), names=[f"v_{view}_{frame}.tif" for view in range(20) for frame in (1, 2)])
    with pytest.raises(InputError, match=r"v_1_1\.tif and v_1_2\.tif repeat one view"):
        load_scan(tmp_path)


@pytest.mark.parametrize(
    ("first", "step", "names"),
    [
        (-81, 18, "at_{angle:.0f}.tif"),
        (-81, 18, "at-{angle:.0f}.tif"),
        (-90, 18, "{angle:+06.1f}deg.tif"),
        (81, -18, "tilt{angle:.0f}.tif"),
        (-162, 18, "a_{angle:.0f}.tif"),
        (0, -18, "a_{angle:.0f}.tif"),
        (-180, 18, "a_{angle:.0f}.tif"),
        (0, 0.75, "a_{angle:g}.tif"),
        (0, 1.5, "a_{angle:.0f}.tif"),
        (0, 7.2, "a_{angle:.0f}.tif"),
        (-81, 18, "{:02}_{angle:.1f}.tif"),
        (0, 18, "scan-3-{}.tif"),
        (0, 18, "scan1.{}.tif"),
        (0, 18, [f"at {t // 60:04}{t % 60:02}.tif" for t in 72035 + 5 * np.arange(10)]),
        (0, 18, [f"12_{t // 60:02}_{t % 60:02}.tif" for t in 35 + 5 * np.arange(10)]),
    ],
)
def test_names_give_the_order(first, step, names, tmp_path):
    degrees = first + step * np.arange(10)
    write(tmp_path, degrees, f"{{ first = {first}, step = {step} }}", names)
    assert_views_at(load_scan(tmp_path), degrees)


@pytest.mark.parametrize(("first", "step"), [(0, 1.5), (0, 7.2), (40, -9)])
def test_a_missing_file_among_names_that_hold_rounded_angles(first, step, tmp_path):
    degrees = np.delete(first + step * np.arange(14), 6)
    write(tmp_path, degrees, f"{{ first = {first}, step = {step} }}", "a_{angle:.0f}.tif")
    assert_views_at(load_scan(tmp_path), degrees)


def test_names_that_take_turns_keep_their_order(tmp_path):
    write(tmp_path, names=[f"{number}{side}.tif" for number in range(10) for side in "ab"], more='images = "*.tif"')
    assert_views_at(load_scan(tmp_path), TURN)


@given(
    kept=st.sets(st.integers(2, 40), max_size=20),
    start=st.integers(0, 30),
    stride=st.sampled_from([1, 2, 5, 0.5, 2.25]),
    name=st.sampled_from(["{:g}.tif", "p_2024-05_{:07.2f}.png", "x{:g}_90kV.tif"]),
)
def test_any_numbered_series_keeps_its_places(kept, start, stride, name, tmp_path_factory):
    places = sorted({0, 1} | kept)
    paths = [tmp_path_factory.getbasetemp() / name.format((start + place) * stride) for place in places]
    assert in_order(paths[::-1]) == paths
    assert counted(paths).tolist() == places


@pytest.mark.parametrize(
    ("count", "angles"), [(21, "{ arc = 360 }"), (21, "{ last = 360 }"), (20, "{ arc = 360 }"), (20, "{ last = 360 }")]
)
def test_the_images_tell_whether_the_turn_is_closed(count, angles, tmp_path):
    write(tmp_path, np.arange(count) * 18.0, angles)
    assert_views_at(load_scan(tmp_path), TURN)


def test_views_beside_a_mirror_plane_are_no_repeat(tmp_path):
    geometry = exact.turntable(np.arange(8) * 45.0 + 22.5)
    write(tmp_path, np.arange(8) * 45.0, "{ first = 22.5, arc = 360 }")
    for number, image in enumerate(exact.counts(geometry, [(0.05, (0, 0, 0), (20, 2, 15), (0, 0, 0))])):
        tifffile.imwrite(tmp_path / f"v_{number:03}.tif", image)
    np.testing.assert_allclose(load_scan(tmp_path).geometry.vectors, geometry.vectors, atol=1e-6)


@pytest.mark.parametrize("more", ["", 'images = "*"', 'images = "*.tif"'])
def test_other_images_beside_the_views_are_named_and_left(more, tmp_path):
    write(tmp_path, more=more)
    for number in range(20):
        Image.new("L", (36, 28)).save(tmp_path / f"v_{number:03}.jpg")
    for number in range(50):
        Image.new("L", (40, 40)).save(tmp_path / f"rec_{number}.png")
    Image.new("RGB", (50, 40)).save(tmp_path / "setup2.png")
    shutil.copy(tmp_path / "v_003.tif", tmp_path / "test_1.tif")
    save_volume(Volume(np.ones((36, 28, 30)), Grid((36, 28, 30))), tmp_path / "out30.tif")
    scan = load_scan(tmp_path)
    assert_views_at(scan, TURN)
    for name in "v_000.jpg to v_019.jpg", "rec_0.png to rec_49.png", "setup2.png", "test_1.tif":
        assert name in " ".join(scan.notes)


def test_thumbnails_do_not_stand_in_for_views_that_lack_one(tmp_path):
    write(tmp_path, TURN[:-1], str(TURN.tolist()))
    for number in range(20):
        Image.new("L", (9, 7)).save(tmp_path / f"thumb{number}.png")
    with pytest.raises(InputError, match=r"20 views, but .* holds 19"):
        load_scan(tmp_path)


def test_a_volume_beside_one_stack_of_views(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", exact.counts(exact.turntable(TURN)))
    save_volume(Volume(np.ones((5, 6, 7)), Grid((5, 6, 7))), tmp_path / "a.tif")
    (tmp_path / "scan.toml").write_text(DISTANCES + 'angles = { step = 18 }\nimages = "*.tif"')
    assert_views_at(load_scan(tmp_path), TURN)


@pytest.mark.parametrize("names", [("a_{}", "b_{}", 10), ("v_{}", "resumed_{}", 18)])
def test_two_series_are_not_guessed_between(names, tmp_path):
    write(tmp_path, names=[names[number >= names[2]].format(number) + ".tif" for number in range(20)])
    with pytest.raises(InputError, match="Several series"):
        load_scan(tmp_path)


ANGLES = [0, 22.5, 45, 90, 180, 270.25]


@given(
    row=st.sampled_from(["{a}", "{a}\xb0", "{a} deg", "{n}\t{a}", "{n},{a}", "{m};{a}\xb0", "{m}: {a}", '"{n}","{a}"']),
    title=st.sampled_from(["", "Angles of scan 3\n", "2024-05-02\n", "# 7\n", "Angle (\xb0)\n", "No. Angle\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"]),
    end=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_angle_files_as_people_save_them(row, title, encoding, end, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "angles.txt"
    path.write_bytes((title + end.join(row.format(n=n, m=n + 1, a=a) for n, a in enumerate(ANGLES))).encode(encoding))
    assert read_angles(path).tolist() == ANGLES


@pytest.mark.parametrize(
    ("text", "angles"),
    [
        ("0,0\n1,15\n2,30\n3,45", [0, 15, 30, 45]),
        ("0,5\n1,5\n2,5\n3,5", [0.5, 1.5, 2.5, 3.5]),
        ("0,00\n1,01\n2,02\n3,03", [0, 1.01, 2.02, 3.03]),
        ("Tilt angle\n0,5\n7,25\n9,5", [0.5, 7.25, 9.5]),
        ("5\n0\n30\n60\n90\n120", [0, 30, 60, 90, 120]),
        ("5\n10\n15\n20\n25\n30", [5, 10, 15, 20, 25, 30]),
        ("-1.5\n-0.75\n0\n0.75\n1.5", [-1.5, -0.75, 0, 0.75, 1.5]),
        ("index;angle\n-;deg\n1;0\n2;7,5", [0, 7.5]),
        ("[0, 30, 60, 90]", [0, 30, 60, 90]),
        ("time,theta [deg],mA\n0.1,0,3\n0.7,12.5,3", [0, 12.5]),
        ("file\tangle\nv1.tif\t0\nv2.tif\t\N{MINUS SIGN}9", [0, -9]),
    ],
)
def test_each_table_of_angles_is_read_its_own_way(text, angles, tmp_path):
    (tmp_path / "angles.txt").write_text(text, "utf-8")
    assert read_angles(tmp_path / "angles.txt").tolist() == angles


@pytest.mark.parametrize("first", ["O.0", "0..0", "0x", "nan", "?0", "inf", "n/a", "#DIV/0!"])
def test_a_damaged_first_angle_is_no_title(first, tmp_path):
    (tmp_path / "angles.txt").write_text(f"{first}\n15\n30\n")
    with pytest.raises(InputError, match=r"angles\.txt, line 1"):
        read_angles(tmp_path / "angles.txt")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_a_scan_toml_in_any_usual_encoding(encoding, tmp_path):
    write(tmp_path, TURN[:6], names="K\xf6pfe{}.tif")
    text = DISTANCES.replace("2.8", '"2800 \xb5m"') + 'angles = { step = 18 }  # \xb0\nimages = "K\xf6pfe*.tif"'
    (tmp_path / "scan.toml").write_text(text, encoding)
    assert_views_at(load_scan(tmp_path), TURN[:6])
