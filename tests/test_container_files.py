"""NXtomo, Data Exchange, Zeiss, North Star and DICOM, each written from a scanner whose true geometry is known."""

import tracemalloc

import exact
import h5py
import numpy as np
import pydicom
import pytest
import tifffile
from ole import write_ole
from scipy.spatial.transform import Rotation
from test_parallel_beams import PIXEL, assert_has, line_integrals, views

from diffnaf import Geometry, InputError, calibrate, inspect, load_scan

DEGREES = np.arange(6) * 30.0
BEAM = np.linspace(30000, 50000, 32).round()  # uneven, so that only the flats give the line integrals back
VIEWS = views(DEGREES)
COUNTS = np.round(100 + BEAM * np.exp(-line_integrals(VIEWS))).astype(np.uint16)
FLAT, DARK = np.broadcast_to(100 + BEAM, (1, 24, 32)).astype(np.uint16), np.full((1, 24, 32), 100, np.uint16)
FRAMES, KEYS = np.concatenate([DARK, FLAT, COUNTS[:3], 0 * DARK, COUNTS[3:], FLAT]), [2, 1, 0, 0, 0, 3, 0, 0, 0, 1]
CAMERA = "entry/instrument/detector/"
NXTOMO = {
    "entry/definition": "NXtomo",
    CAMERA + "data": FRAMES,
    CAMERA + "image_key": KEYS,
    CAMERA + "x_pixel_size": (PIXEL * 1e3, "\N{MICRO SIGN}m"),
    "entry/sample/rotation_angle": (np.radians([0, 0, 0, 30, 60, 60, 90, 120, 150, 0]), "rad"),
}
EXCHANGE = {
    "exchange/data": COUNTS,
    "exchange/data_white": FLAT,
    "exchange/data_dark": DARK,
    "exchange/theta": DEGREES,
    "measurement/instrument/detector/actual_pixel_size_x": (PIXEL, "millimetres"),
}


def write_hdf5(path, items):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, item in items.items():
            if isinstance(item, h5py.VirtualLayout):
                file.create_virtual_dataset(name, item)
            elif isinstance(item, tuple):
                file.create_dataset(name, data=item[0]).attrs["units"] = item[1]
            elif item is not None:
                file[name] = item
    return path


def assert_is_the_scan(scan, scale=1):
    assert_has(scan.geometry, VIEWS * np.array([1, scale, scale, scale])[:, None])
    np.testing.assert_allclose(scan.line_integrals, line_integrals(VIEWS), atol=2e-3)


def virtual(name):
    layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
    layout[:] = h5py.VirtualSource(name, "frames", FRAMES.shape)
    return layout


LAYOUTS = {
    "NXtomo": NXTOMO,
    "subentry": {name.replace("entry", "entry1/tomo_entry"): item for name, item in NXTOMO.items()},
    "ESRF": NXTOMO
    | {
        CAMERA + "image_key_control": [2, 1, 0, 0, 0, -1, 0, 0, 0, 1],
        CAMERA + "image_key": [2, 1, 0, 0, 0, 0, 0, 0, 0, 1],
        CAMERA + "x_pixel_size": (9, "mm"),
        "entry/sample/x_pixel_size": (PIXEL / 1e3, "m"),
        "entry/instrument/source/distance": (-145, "m"),
    },
    "linked": NXTOMO | {CAMERA + "data": h5py.ExternalLink("raw/frames.h5", "frames")},
    "virtual": NXTOMO | {CAMERA + "data": virtual("raw/frames.h5")},
    "Data Exchange": EXCHANGE,
}


@pytest.mark.parametrize("items", LAYOUTS.values(), ids=LAYOUTS)
def test_beamline_files(items, tmp_path):
    write_hdf5(tmp_path / "raw" / "frames.h5", {"frames": FRAMES})
    write_hdf5(tmp_path / "scan.nx", items)
    assert_is_the_scan(scan := load_scan(tmp_path))
    assert "taken as parallel" in str(scan.notes)
    assert "1 mm" not in str(scan.notes)


def test_a_missing_pixel_size_is_said_and_can_be_stated(tmp_path):
    path = write_hdf5(tmp_path / "scan.nxs", NXTOMO | {CAMERA + "x_pixel_size": 6.5})
    assert_is_the_scan(scan := load_scan(path), 1 / PIXEL)
    assert "taken as 1 mm" in str(scan.notes)
    (tmp_path / "scan.toml").write_text(f'images = "scan.nxs"\nbeam = "parallel"\npixel = "{PIXEL} mm"')
    assert_is_the_scan(load_scan(tmp_path))


def test_nxtomo_with_a_near_source_is_a_cone(tmp_path):
    distances = {"entry/instrument/source/distance": (-12, "cm"), CAMERA + "distance": (80, "mm")}
    path = write_hdf5(tmp_path / "s.nx", NXTOMO | distances | {"entry/sample/x_pixel_size": (2.8 * 0.6, "mm")})
    np.testing.assert_allclose(load_scan(path).geometry.vectors, exact.turntable(DEGREES).vectors, atol=1e-9)


@pytest.mark.parametrize(
    "items",
    [
        {CAMERA + "data": h5py.ExternalLink("../raw/frames.h5", "frames")},
        {CAMERA + "data": virtual("../raw/frames.h5")},
        {CAMERA + "data": h5py.SoftLink("/entry/far/frames"), "entry/far": h5py.ExternalLink("../raw/frames.h5", "/")},
    ],
    ids=["link", "virtual", "soft link"],
)
def test_links_lead_no_further_than_the_scans_folder(items, tmp_path):
    write_hdf5(tmp_path / "raw" / "frames.h5", {"frames": FRAMES})
    path = write_hdf5(tmp_path / "done" / "scan.nx", NXTOMO | items)
    settings = f'beam = "parallel"\npixel = "{PIXEL} mm"\n'
    path.with_name("scan.toml").write_text(settings + f'angles = {{ step = 1 }}\nimages = "scan.nx:/{CAMERA}data"')
    for place in path, path.parent:
        with pytest.raises(InputError, match="outside the scan's folder"):
            load_scan(place)
    (tmp_path / "scan.toml").write_text(settings + 'images = "done/scan.nx"')
    assert_is_the_scan(load_scan(tmp_path))


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (NXTOMO | {CAMERA + "data": virtual("gone.h5")}, "'gone.h5', which is missing"),
        (NXTOMO | {CAMERA + "data": h5py.SoftLink("data")}, "run in a circle"),
        (NXTOMO | {CAMERA + "image_key": KEYS[1:]}, "10 images, but 9 image keys"),
        (NXTOMO | {CAMERA + "image_key": [1] * 10}, "no image as a view"),
        (NXTOMO | {"entry/sample/y_translation": (np.arange(10), "mm")}, "a sample that moves"),
        (NXTOMO | {"other/definition": "NXtomo"}, "several scans.*entry, other"),
        (EXCHANGE | {"exchange/theta": DEGREES[1:]}, "6 images, but 5 angles"),
        ({"images": COUNTS}, "is not a scan"),
    ],
    ids=range(8),
)
def test_faulty_beamline_files(items, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        load_scan(write_hdf5(tmp_path / "s.h5", items))
    assert "s.h5" in str(refusal.value)


def test_a_large_file_is_read_a_view_at_a_time(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("exchange/data", (16000, 64, 64), "u2", chunks=(1, 64, 64), fillvalue=900)
    tracemalloc.start()
    scan, peak = load_scan(tmp_path, 4, values="intensity"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16000 * 64 * 64  # half of the file
    assert "from 0 to 180 degrees" in str(scan.notes)


@pytest.mark.costly(first=0)
def test_the_tooth_has_its_known_centre_of_rotation(real_scans):
    found = calibrate(load_scan(real_scans / "aps_tooth" / "tooth.h5", 24)).geometry
    assert found.beam == "parallel"
    assert found.locate([(0, 0, 0)])[1].mean() == pytest.approx(295, abs=1.5)


def write_txrm(path, images, **entries):
    count, rows, columns = images.shape
    whole = {"NoOfImages": count, "ImageHeight": rows, "ImageWidth": columns, "DataType": 5}
    streams = {f"ImageInfo/{name}": np.array(value, "<u4") for name, value in whole.items()}
    streams |= {f"ImageData{n // 100 + 1}/Image{n + 1}": image for n, image in enumerate(images)}
    streams |= {name.replace("__", "/").replace("_", "-"): np.asarray(value) for name, value in entries.items()}
    write_ole(path, {name: (v.astype("<f4") if v.dtype == float else v).tobytes() for name, v in streams.items()})


def test_zeiss(tmp_path):
    # The scanner moves the object from view to view. The shifts would move each image back.
    shifts, true = (
        np.array([(0, 0), (1, -2), (-1.5, 0.5), (0, 1), (2, 0), (0, 0)]),
        exact.turntable(DEGREES, offset=-5.6),
    )
    true = true.with_panels_moved(shifts[:, :1] * true.column_step + shifts[:, 1:] * true.row_step)
    beam = np.broadcast_to(np.linspace(3e4, 5e4, 36), (28, 36))
    for name in "part.txrm", "part_Drift.txrm":
        write_txrm(
            tmp_path / name,
            exact.counts(true, air=beam),
            ImageInfo__XrayGeometry=np.int32(1),
            ImageInfo__pixelsize=2800 * 0.6,
            ImageInfo__Angles=DEGREES,
            ImageInfo__StoRADistance=[-120.0] * 6,
            ImageInfo__DtoRADistance=[80.0] * 6,
            Alignment__X_Shifts=shifts[:, 0],
            Alignment__Y_Shifts=shifts[:, 1],
            ReconSettings__CenterShift=2.0,
            ReferenceData__Image=beam,
            ReferenceData__DataType=np.uint32(10),
        )
    scan = load_scan(tmp_path)
    np.testing.assert_allclose(scan.geometry.vectors, true.vectors, atol=1e-5)
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(true), atol=2e-3)
    assert scan.unknowns >= {"sense", "offset"}


def test_a_stopped_zeiss_scan_in_a_parallel_beam(tmp_path):
    entries = {"ImageInfo__XrayGeometry": np.int32(0), "ImageInfo__NoOfImages": np.uint32(180)}
    write_txrm(tmp_path / "s.txrm", np.full((102, 4, 4), 900, np.uint16), ImageInfo__Angles=np.arange(180.0), **entries)
    facts = inspect(tmp_path / "s.txrm", values="intensity")
    assert (facts["beam"], facts["views"], facts["last_angle_deg"], facts["pixel_mm"]) == ("parallel", 102, 101, 1)
    assert all(words in str(facts["assumed"]) for words in ("102 of the 180", "taken as 1 mm"))
    (tmp_path / "s.txrm").write_bytes(b"not OLE" * 300)
    with pytest.raises(InputError, match=r"Cannot read .*s\.txrm"):
        load_scan(tmp_path)


NSIPRO = """<NSI Reconstruction Project>
 <Object Radiograph>
  <number>6
  <angleStep>30
  <pitch>2.8 2.8
 </Object Radiograph>
 <Processed>
  <clockwise>{clockwise}
 </Processed>
 <Correction>
  <rotate>{rotate}
  <flipH>{flip}
  <flipV>False
 </Correction>
 <Radiograph>
  <crop>1 1 0 0
 </Radiograph>
 <Result>
  <source>0 0 120
  <reference>-52 41.8 -80
  <normal>0 0 -1
  <horizontal>1 0 0
  <axis>0 1 0
 </Result>
 <CT Project Configuration>
  <Detector>
   <width pixels>{shape[1]}
   <height pixels>{shape[0]}
  </Detector>
 </CT Project Configuration>
</NSI Reconstruction Project>
"""


@pytest.mark.parametrize(("clockwise", "rotate", "flip"), [(False, 0, False), (True, 90, True), (True, 270, False)])
def test_north_star(clockwise, rotate, flip, tmp_path):
    upright = exact.counts(exact.turntable(-DEGREES if clockwise else DEGREES, offset=3, lift=4))
    stored = np.rot90(upright, rotate // 90, (1, 2))[..., :: -1 if flip else 1]
    (tmp_path / "p.nsipro").write_text(
        NSIPRO.format(clockwise=clockwise, rotate=rotate, flip=flip, shape=stored.shape[1:])
    )
    files = {f"Radiographs-p/p-radio{number:05}.tif": image + 100 for number, image in enumerate(stored)}
    files |= {"Corrections/gain0.tif": 0 * stored[0] + 50100, "Corrections/offset.tif": 0 * stored[0] + 100}
    for name, image in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / name, image)
    scan, inside = load_scan(tmp_path), np.s_[:, 1:-1, 1:-1]
    np.testing.assert_allclose(scan.line_integrals[inside], exact.line_integrals(scan.geometry)[inside], atol=2e-3)
    assert np.count_nonzero(scan.weights) == np.count_nonzero(scan.weights[inside]) > 0


def c_arm(degrees, cranial):
    """In right, anterior, superior. At 0 the detector faces the chest, and shows the patient's left on its right."""
    first = [(0, -120, 0), (0, 80, 0), (-2.8, 0, 0), (0, 0, -2.8)]
    turns = [Rotation.from_euler("xz", [cranial, angle], degrees=True) for angle in degrees]
    return Geometry([turn.apply(first) for turn in turns], (28, 36))


def write_dicom(path, images, **attributes):
    data = pydicom.Dataset()
    data.SOPClassUID, data.Modality, data.SeriesInstanceUID = pydicom.uid.XRayAngiographicImageStorage, "XA", "1.2.3"
    usual = {"DistanceSourceToPatient": 120, "DistanceSourceToDetector": 200, "ImagerPixelSpacing": [2.8, 2.8]}
    data.update(usual | {"PixelIntensityRelationship": "LIN"} | attributes)
    data.set_pixel_data(np.ascontiguousarray(images), "MONOCHROME2", 16)
    data.save_as(path, enforce_file_format=True)


def dataset(**attributes):
    (data := pydicom.Dataset()).update(attributes)
    return data


@pytest.mark.parametrize("kind", ["step", "list", "enhanced", "files", "mirrored"])
def test_dicom_projections(kind, tmp_path):
    true, start = c_arm(DEGREES - 20, 10), {"PositionerPrimaryAngle": -20, "PositionerSecondaryAngle": 10}
    images, each = exact.counts(true), [start | {"PositionerPrimaryAngle": angle - 20} for angle in DEGREES]
    if kind == "files":
        for number in range(6):
            write_dicom(tmp_path / f"IM{9 - number}", images[number], InstanceNumber=number + 1, **each[number])
    elif kind == "enhanced":
        groups = [dataset(PositionerPositionSequence=[dataset(**angles)]) for angles in each]
        write_dicom(tmp_path / "run.dcm", images, PerFrameFunctionalGroupsSequence=groups)
    else:
        start |= {"PositionerPrimaryAngleIncrement": DEGREES.tolist() if kind == "list" else 30}
        start |= {"PatientOrientation": ["RP", "F"]} if kind == "mirrored" else {}
        write_dicom(tmp_path / "run.dcm", images[..., :: -1 if kind == "mirrored" else 1], **start)
    scan = load_scan(tmp_path)
    np.testing.assert_allclose(scan.geometry.source, true.source, atol=1e-9)
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(scan.geometry), atol=2e-3)
    assert ("PatientOrientation" in str(scan.notes)) == (kind != "mirrored")


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"PositionerPrimaryAngleIncrement": None}, "one angle"),
        ({"DistanceSourceToPatient": None}, "no DistanceSourceToPatient"),
        ({"PixelIntensityRelationship": "LOG"}, "logarithmic"),
        ({"Modality": "CT"}, "is not a scan"),
    ],
)
def test_faulty_dicom_projections(attributes, message, tmp_path):
    angles = {"PositionerPrimaryAngle": 0, "PositionerPrimaryAngleIncrement": 30}
    write_dicom(tmp_path / "run.dcm", COUNTS, **angles | attributes)
    with pytest.raises(InputError, match=message):
        load_scan(tmp_path)
