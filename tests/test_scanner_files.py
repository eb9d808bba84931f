import json
import re
import shutil
from contextlib import suppress

import exact
import imageio.v3 as imageio
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from diffnaf import Geometry, InputError, inspect, load_scan, reconstruct
from diffnaf.io.scans import describe, open_scan
from diffnaf.io.tables import read_numbered_angles
from diffnaf.io.text import Entries

KEYS = "source_to_axis_mm source_to_detector_mm pixel_mm detector_shape views angle_step_deg axis_offset_pixels air"
LEGO = 33.97571, 679.5143, 0.4, [1000, 1000], 1570, 0.2299575, -1.387, 58500
BALLS = 69.96471, 917.5093, 0.4, [1000, 1000], 512, 0.7031701, 0, 60000
PILLARS = 137.4977, 867.5092, 0.2, [2000, 2000], 128, 2.8125, 0, 64000
SKYSCAN = 200.709, 270.98833, 0.026730, [896, 1075], 471, 0.4, None, 57000
WAYGATE = 41.52975, 807.1353, 0.2, [2024, 2014], 1300, 0.276923, 28.524, 3250
TESCAN = 149.99997, 599.9994, 0.3, [948, 960], 1440, 0.250174
REAL = {
    "nikon/lego/Lego_alignment test_1.xtekct": LEGO,
    "nikon/lego/_ctdata.txt": LEGO,
    "nikon/balls7/user-balls-7.xtekct": BALLS,
    "nikon/balls7/_ctdata.txt": BALLS,
    "nikon/pillars/pillars.xtekct": PILLARS,
    "nikon/pillars/pillars.ang": PILLARS,
    "nikon/copper2016/settings.xtekct": (76.71925, 1127.464, 0.2, [2000, 2000], 3142, 0.1145767, 0, 60000),
    "bruker/skyscan1173.log": (197.738, 364, 0.049417, [2240, 2240], 1200, 0.2, None, None),
    "bruker/skyscan1272.log": SKYSCAN,
    "bruker/skyscan1272_rec.log": SKYSCAN,
    **{f"waygate/XXX230530_409.{ending}": WAYGATE for ending in ("pca", "pcp", "pcr")},
    "waygate/XXX230530_411.pca": (27.72925, 807.1353, 0.2, [2024, 2014], 1900, 0.189474, 43.873, 2241),
    "waygate/XXX230530_413.pca": (49.359, 807.1353, 0.2, [2024, 2014], 900, 0.4, 22.067, 4420),
    "tescan/Acquisition settings XRE.txt": (*TESCAN, -0.042, None),
    "tescan/data settings xre recon.txt": (*TESCAN, 2.208, None),
    "tescan/scan settings.txt": (*TESCAN, -0.042, None),
    "tescan/data set settings.ini": (*TESCAN[:3], None, None, None, None, None),
    "fips/20201111_walnut_.txt": (210.66, 553.74, 0.05, None, 721, 0.5, None, None),
    "fips/ct_scan_parameters_template.txt": (410.66, 553.74, 0.05, None, 721, 0.5, None, None),
    "rtk/geometry_elekta.xml": (1000, 1536, None, None, 691, -0.53202, None, None),
    "rtk/geometry_varian.xml": (1000, 1500, None, None, 895, 0.40601, None, None),
    "rtk/all_nine_parameters.xml": (302.5, 500, None, None, 6, 60, None, None),
}
RESAVED = {
    "as it is": lambda text: text,
    "CRLF": lambda text: b"\r\n".join(text.splitlines()),
    "CR": lambda text: b"\r".join(text.splitlines()),
    "upper case": bytes.upper,
    "lower case": bytes.lower,
    "blank lines and a mark": lambda text: b"\xef\xbb\xbf\n" + b"\n \n".join(text.splitlines()),
    "decimal commas": lambda text: re.sub(rb"(?<=\d)\.(?=\d)", b",", text),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_real_files_give_their_known_values(resave, real_scans, tmp_path):
    shutil.copytree(real_scans / "metadata", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for name in REAL:
        (tmp_path / name).write_bytes(resave((tmp_path / name).read_bytes()))
    for name, values in REAL.items():
        facts = inspect(tmp_path / name)
        for key, value in zip(KEYS.split(), values, strict=True):
            near = value and pytest.approx(value, rel=2e-5, abs=3e-4 * ("offset" in key))
            assert facts.get(key) == near, (name, key)


def write_metaimage(path, images, more=""):
    sizes = " ".join(map(str, images.shape[::-1]))
    header = (
        f"ObjectType = Image\nNDims = 3\n{more}DimSize = {sizes}\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    )
    path.write_bytes(header.encode() + images.astype("<f4").tobytes())


def test_rtk_agrees_with_its_own_matrices(real_scans, tmp_path):
    text = (real_scans / "metadata" / "rtk" / "all_nine_parameters.xml").read_text()
    (tmp_path / "geometry.xml").write_text(text)
    write_metaimage(tmp_path / "views.mha", np.zeros((6, 8, 10)), "Offset = -7 -3 0\nElementSpacing = 2 1.5 1\n")
    matrices = np.array(" ".join(re.findall("<Matrix>(.*?)</Matrix>", text, re.DOTALL)).split(), float)
    u, v, scale = (matrices.reshape(6, 3, 4) @ [12, -30, 21, 1]).T
    rows, columns, _ = load_scan(tmp_path).geometry.locate([[12, -30, 21]])
    np.testing.assert_allclose([-7 + 2 * columns[:, 0], -3 + 1.5 * rows[:, 0]], [u / scale, v / scale], atol=1e-6)


def off_axis(degrees, shift=1.2, roll=1.5):
    """As CIL reads Nikon: the axis stands to the right of the central ray, and its top leans left."""
    turns = Rotation.from_euler("z", -np.asarray(degrees)[:, None], degrees=True)
    scanner = np.array([(-shift, -120, 0), (-shift, 80, 0), (2.8, 0, 0), (0, 0, -2.8)])
    scanner = Rotation.from_euler("y", roll, degrees=True).apply(scanner)
    return Geometry(scanner @ turns.as_matrix().mT, (28, 36))


STEPS = np.arange(21) * 18.0
NIKON = """[XTekCT]\nName=part\nSrcToObject=120\nSrcToDetector=200\nDetectorPixelsX=36\nDetectorPixelsY=28
DetectorPixelSizeX=2.8\nDetectorPixelSizeY=2.8\nProjections=20\nInitialAngle=0\nAngularStep=18\nWhiteLevel=50000
ObjectOffsetX=1.2\nObjectRoll=1.5"""
SKYSCAN_LOG = """[Acquisition]\nFilename Prefix=part~00\nNumber of Files=  20\nNumber of Rows=28\nNumber of Columns=36
Image Pixel Size (um)=1680\nObject to Source (mm)=120\nCamera to Source (mm)=200\nOptical Axis (line)=18
Rotation Step (deg)=18\nRotation Direction=CC"""
PCA = """[Geometry]\nFDD=200\nFOD=120\nVoxelSizeX=1.68\nCalibValue=1.5\n[CalibValue]\nNumberImages=18
[CT]\nNumberImages=20\nRotationSector=360\n[Image]\nDimX=36\nDimY=28\nFreeRay=50000"""
XRE = """[Acquisition settings]\ntotal projections = 21\n[CT-parameters IN]\nLast angle = "360"\nSOD = "120"
SDD = "200"\nCOR = "19"\nVC = "14"\nPixel size = "2.8\""""
FIPS = """[GENERAL]\nProjectName=part2_\nGeometryType=Cone\nDistanceSourceDetector=20\nDistanceSourceOrigin=12
DistanceUnit=cm\nNumberImages=21\nAngleFirst=0\nAngleInterval=18\nPixelSize=2800\nPixelSizeUnit=um"""
RTK = (
    '<?xml version="1.0"?>\n<!DOCTYPE RTKGEOMETRY>\n<RTKThreeDCircularGeometry version="3">\n'
    "<SourceToIsocenterDistance>120</SourceToIsocenterDistance>\n"
    "<SourceToDetectorDistance>200</SourceToDetectorDistance>\n"
    + "".join(f"<Projection><GantryAngle>{angle}</GantryAngle></Projection>\n" for angle in STEPS[:-1])
    + "</RTKThreeDCircularGeometry>"
)
# The settings, the images' names, and a true geometry that differs from the file's wherever the format leaves it open.
FOLDERS = {
    "part.xtekct": (NIKON, "part_{:04}.tif", off_axis(STEPS)),
    "part~00.log": (SKYSCAN_LOG, "part~00{:08}.tif", exact.turntable(-STEPS[:-1], offset=-3, lift=4.5 * 2.8)),
    "part.pca": (PCA, "part{:05}.tif", exact.turntable(STEPS, offset=-1.5 * 2.8)),
    "Acquisition settings XRE.txt": (XRE, "scan_{:06}.tif", exact.turntable(STEPS, offset=2.8)),
    "part2_.txt": (FIPS, "part2_{:04}.tif", exact.turntable(-STEPS, offset=5, roll=-2)),
}


@pytest.mark.costly(first=2)
@pytest.mark.parametrize("name", FOLDERS)
def test_a_scanners_folder_gives_the_right_volume(name, tmp_path):
    text, pattern, geometry = FOLDERS[name]
    (tmp_path / name).write_text(text)
    dark = 700 * ("XRE" in name)
    for number, image in enumerate(exact.counts(geometry)):
        tifffile.imwrite(tmp_path / pattern.format(number), image + dark)
    for other, level in [("di000000", 700), ("io000000", 50700)] if dark else [("part_bright_90kV_110uA", 9)]:
        tifffile.imwrite(tmp_path / f"{other}.tif", np.full((28, 36), level, np.uint16))
    volume = reconstruct(load_scan(tmp_path))
    exact.assert_right(volume)
    assert ("reversed the rotation" in " ".join(volume.record["notes"])) == (name == "part.pca")


def test_an_rtk_folder_gives_the_right_volume_in_its_own_frame(tmp_path):
    sin, cos = np.sin(np.radians(STEPS[:-1])), np.cos(np.radians(STEPS[:-1]))
    outward, across = np.stack([sin, 0 * sin, cos], 1), np.stack([cos, 0 * sin, -sin], 1)
    geometry = Geometry(np.stack([120 * outward, -80 * outward, 2.8 * across, 0 * across + (0, 2.8, 0)], 1), (30, 36))
    (tmp_path / "geometry.xml").write_text(RTK)
    placement = "Offset = -49 -40.6 0\nElementSpacing = 2.8 2.8 1\n"
    write_metaimage(tmp_path / "projections.mha", exact.line_integrals(geometry), placement)
    write_metaimage(tmp_path / "result.mha", np.zeros((20, 4, 4)))
    exact.assert_right(reconstruct(load_scan(tmp_path)))


@pytest.mark.parametrize(("name", "sign"), [("part.ang", -1), ("_ctdata.txt", 1)])
def test_nikons_measured_angles_are_preferred(name, sign, tmp_path):
    (tmp_path / "part.xtekct").write_text(NIKON)
    measured = STEPS + np.sin(STEPS)
    (tmp_path / name).write_text("Proj\tAngle\n" + "".join(f"{n}:\t{sign * a}\n" for n, a in enumerate(measured, 1)))
    found = describe(tmp_path).place(np.empty((21, 28, 36)))
    np.testing.assert_allclose(found.vectors, off_axis(measured[:-1]).vectors, atol=1e-9)


def write_scan(folder, name, text, pattern, geometry, first=0):
    (folder / pattern).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_text(text)
    for number, image in enumerate(exact.counts(geometry), first):
        tifffile.imwrite(folder / pattern.format(number), image)


def assert_opens_as(path, geometry):
    source = open_scan(describe(path))
    np.testing.assert_allclose(source.geometry.vectors[: source.distinct_views()], geometry.vectors, atol=1e-6)
    assert np.array_equal(list(source.radiographs.images[range(len(geometry))]), exact.counts(geometry))


@pytest.mark.parametrize(
    ("keys", "shift", "roll"),
    [
        ("CentreOfRotationTop=1\nCentreOfRotationBottom=3", 1.2, np.degrees(np.arctan(2 / 78.4))),
        ("CentreOfRotationTop=1\nCentreOfRotationBottom=3\nObjectOffsetX=-9\nObjectRoll=0", -9, 0),
    ],
)
def test_nikons_newer_keys_take_the_place_of_the_older(keys, shift, roll, tmp_path):
    geometry = off_axis(STEPS[:-1], shift, roll)
    write_scan(tmp_path, "part.xtekct", NIKON.partition("ObjectOffsetX")[0] + keys, "part_{:04}.tif", geometry, 1)
    assert_opens_as(tmp_path, geometry)


@pytest.mark.parametrize("stated", ["run 2\\shots", "D:\\CT data\\run 2\\shots\\"])
def test_nikons_input_folder(stated, tmp_path):
    text = f"{NIKON}\nInputFolderName={stated}"
    write_scan(tmp_path, "part.xtekct", text, "run 2/shots/part_{:04}.tif", off_axis(STEPS), 1)
    assert_opens_as(tmp_path, off_axis(STEPS[:-1]))


@pytest.mark.parametrize("lost", [0, 6])
def test_a_closing_image_does_not_make_up_for_a_missing_one(lost, tmp_path):
    write_scan(tmp_path, "part.xtekct", NIKON, "part_{:04}.tif", off_axis(STEPS), 1)
    (tmp_path / f"part_{lost + 1:04}.tif").unlink()
    assert_opens_as(tmp_path, off_axis(np.delete(STEPS[:-1], lost)))


@pytest.mark.parametrize(
    ("name", "text", "images", "sign", "offset"),
    [
        ("part.pca", PCA.replace("=20\n", "=21\n"), 21, -1, 1.5 * 2.8),
        ("XRE.txt", XRE.replace("= 21", "= 20"), 20, 1, 2.8),
        ("XRE.txt", XRE.replace("= 21", "= 20"), 21, 1, 2.8),
    ],
    ids=range(3),
)
def test_the_images_tell_whether_a_makers_count_closes_the_turn(name, text, images, sign, offset, tmp_path):
    write_scan(tmp_path, name, text, "part{:05}.tif", exact.turntable(sign * STEPS[:images], offset=offset))
    assert_opens_as(tmp_path, exact.turntable(sign * STEPS[:-1], offset=offset))


CENTRED_LOG = SKYSCAN_LOG.replace("(line)=18", "(line)=13.5")


@pytest.mark.parametrize("scanner", ["Skyscan1172", "Skyscan1076"])
def test_skyscan_counts_its_arc_file(scanner, tmp_path):
    text, geometry = f"Scanner={scanner}\n" + CENTRED_LOG.replace("  20", "21"), exact.turntable(-STEPS[:-1])
    write_scan(tmp_path, "part.log", text, "part~00{:04}.tif", geometry)
    tifffile.imwrite(tmp_path / "part~00_arc.tif", np.zeros((20, 36), np.uint16))
    assert_opens_as(tmp_path, geometry)
    assert inspect(tmp_path)["views"] == 20


@pytest.mark.parametrize(("stated", "told"), [("CW", "clockwise"), ("CC", "anticlockwise")])
def test_skyscans_direction_is_told_as_it_is_stated(stated, told, tmp_path):
    (tmp_path / "part.log").write_text(SKYSCAN_LOG.replace("=CC", f"={stated}"))
    assert inspect(tmp_path)["rotation"] == told
    sources = describe(tmp_path).place(np.empty((20, 28, 36))).source
    assert (np.cross(sources[0], sources[1])[2] < 0) == (stated == "CW")


@pytest.mark.parametrize("sign", [1, -1])
def test_connected_scans_are_taken_whole(sign, tmp_path):
    parts = [exact.turntable(-STEPS[:-1], (14, 36)).shifted((0, 0, sign * height)) for height in (-13, 0, 13)]
    for number, geometry in enumerate(parts):
        text = (
            SKYSCAN_LOG.replace("Rows=28", "Rows=14").replace("(line)=18", "(line)=6.5").replace("~00", f"~0{number}")
        )
        text += f"\nNumber of connected scans=3\nScanning position={20 + 13 * number:.3f} mm"
        write_scan(tmp_path, f"part~0{number}.log", text, f"part~0{number}{{:08}}.tif", geometry)
    shutil.copy(tmp_path / "part~00.log", tmp_path / "part.log")
    assert_opens_as(tmp_path, Geometry(np.concatenate([part.vectors for part in parts]), (14, 36)))
    assert len(load_scan(tmp_path / "part~01.log")) == 20


def test_rtks_older_angles_and_its_collimator(tmp_path):
    jaws = "<CollimationUInf>10</CollimationUInf><CollimationUSup>1.79769313486232e+308</CollimationUSup>"
    text = RTK.replace("GantryAngle", "Angle").replace("<P", f"{jaws}<CollimationVSup>5</CollimationVSup><P", 1)
    (tmp_path / "geometry.xml").write_text(text)
    write_metaimage(
        tmp_path / "views.mha", np.zeros((20, 28, 36)), "Offset = -49 -37.8 0\nElementSpacing = 2.8 2.8 1\n"
    )
    scan = load_scan(tmp_path, values="line-integral")
    np.testing.assert_allclose(scan.geometry.source[5], (120, 0, 0), atol=1e-9)
    # At the isocentre, pixels lie 1.68 mm apart.
    v, u = 1.68 * (np.indices((28, 36)) - np.array([13.5, 17.5])[:, None, None])
    assert ((scan.weights > 0) == ((u > -10) & (v < 5))).all()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "g.xml",
            RTK.replace("<P", "<RadiusCylindricalDetector>9</RadiusCylindricalDetector><P", 1),
            "curved detector",
        ),
        ("g.xml", RTK[:-40], "Cannot read"),
        ("p.log", SKYSCAN_LOG + "\nScanning Trajectory=SPIRAL", "spiral trajectory"),
        ("p.xtekct", NIKON.replace("SrcToObject=120", ""), "no entry SrcToObject"),
        ("p.xtekct", NIKON.replace("=200", "=1,200.5"), "SrcToDetector: '1,200.5' is not a number"),
        ("p.xtekct", NIKON.replace("=20\n", "=2,000\n"), "no grouping"),
        ("p.xtekct", NIKON.replace("=20\n", "=900000\n"), "from 1 to 20000"),
        ("p.xtekct", NIKON.replace("=200", "=20"), "detector beyond the axis"),
        ("p.xtekct", NIKON + " " * 16_000_000, "larger than 16 MB"),
        ("p.pca", "\0".join(PCA), "Save it as UTF-8"),
        ("p.ang", "1: 0\n2: 5", "Put its .xtekct file beside it"),
    ],
    ids=range(11),
)
def test_refusals_name_the_file_and_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{re.escape(message)}|{message} .*{name}"):
        inspect(tmp_path / name)


def test_two_scans_in_a_folder_are_not_guessed_between(tmp_path):
    for name in "a", "b":
        (tmp_path / f"{name}.xtekct").write_text(NIKON.replace("part", name))
    with pytest.raises(InputError, match=r"a\.xtekct, b\.xtekct"):
        load_scan(tmp_path)


def test_inspect_prints_facts_and_draws(run, tmp_path):
    (tmp_path / "part.xtekct").write_text(NIKON)
    status, printed = run("inspect", tmp_path / "part.xtekct", "--json", "--picture", tmp_path / "layout.png")
    facts = json.loads(printed)
    assert (status, facts["pixel_mm"], facts["detector_shape"], facts["views"]) == (0, 2.8, [28, 36], 20)
    assert "holds 0 numbered" in facts["problem"]
    assert imageio.imread(tmp_path / "layout.png").std() > 10
    assert "source_to_axis_mm: 120\n" in run("inspect", tmp_path)[1]


@given(
    number=st.floats(-1e9, 1e9),
    key=st.sampled_from(["Camera X/Y Ratio", "CAMERAXYRATIO", "camera_x_y_ratio"]),
    line=st.sampled_from(["{}={}", "  {} = {}  ", '{} = "{}"', "{} : {}", "{}=\t{}"]),
    mark=st.sampled_from(".,"),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_entries_as_people_save_them(number, key, line, mark, end):
    lines = ["A title", "[Other]", f"{key}=7", "[System]", line.format(key, repr(number).replace(".", mark))]
    entries = Entries(None, end.join(lines))
    assert (entries.number("system/CameraXYRatio"), entries.number("CameraXYRatio")) == (number, 7)


@given(
    angles=st.lists(st.floats(-720, 720), min_size=1, max_size=5),
    style=st.sampled_from([(":\t", "."), ("\t", ","), (";", ","), (",", "."), (" ", ".")]),
    heading=st.sampled_from(["", "Proj\tAngle(deg)\n", "Projections\tFrames\n512\t1\t354.00\nProjection\tAngle\n"]),
)
def test_angle_lists_as_people_save_them(tmp_path_factory, angles, style, heading):
    path = tmp_path_factory.getbasetemp() / "angles.ang"
    path.write_text(heading + "\n".join(f"{n}{style[0]}{a!r}".replace(".", style[1]) for n, a in enumerate(angles, 1)))
    assert read_numbered_angles(path).tolist() == angles


TOML = 'unit = "mm"\nsource_to_axis = 120\nsource_to_detector = 200\npixel = [2, 3]\nangles = [0, 90]\nroll = 1\n'
SAMPLES = {name: text for name, (text, _, _) in FOLDERS.items()} | {"g.xml": RTK, "scan.toml": TOML}


@pytest.mark.parametrize("name", SAMPLES)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(name, data, tmp_path_factory):
    words = re.split(r"([=<>\n])", SAMPLES[name])
    odd = st.sampled_from(["", "0", "-1", "1e999", "1e-320", "nan", "[]", "{}", "true", '"\\u0000"']) | st.text(
        max_size=6
    )
    words[2 * data.draw(st.integers(0, len(words) // 2))] = data.draw(odd)
    path = tmp_path_factory.mktemp("damaged") / name
    path.write_text("".join(words), "utf-8")
    with suppress(InputError):
        assert inspect(path)["source_to_detector_mm"] != 0
