import json

import exact
import imagecodecs
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import tifffile

from diffnaf import Grid, InputError, Volume, as_attenuation, load_volume, save_volume, simulate

VALUES = np.random.default_rng(0).integers(0, 2000, (5, 6, 7)).astype(np.float32)
VOLUME = Volume(VALUES, Grid(VALUES.shape, (0.5, 1, 2), (10, -20, 30)))


@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz", "V.NII.GZ"])
def test_nifti_round_trip(name, tmp_path):
    save_volume(VOLUME, tmp_path / name)
    image = nibabel.load(tmp_path / name)
    assert image.header.get_xyzt_units()[0] == "mm"
    assert image.affine @ (0, 0, 0, 1) == pytest.approx((9, -22.5, 24, 1))
    assert load_volume(tmp_path / name).grid == VOLUME.grid
    assert np.array_equal(load_volume(tmp_path / name).values, VALUES)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_nifti_in_another_orientation_and_unit(tmp_path):
    image = nibabel.Nifti1Image(VALUES, np.diag([1e3, 1e3, 1e3, 1]) @ VOLUME.grid.affine)
    image = image.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "v.nii")
    volume = load_volume(tmp_path / "v.nii")
    assert np.array_equal(volume.values, VALUES)
    np.testing.assert_allclose(volume.grid.affine, VOLUME.grid.affine)


def test_npy_and_tiff_stacks(tmp_path):
    save_volume(VOLUME, tmp_path / "v.npy")
    tifffile.imwrite(tmp_path / "v.tif", VALUES.T)
    (tmp_path / "slices").mkdir()
    for index, image in enumerate(VALUES.T):
        tifffile.imwrite(tmp_path / "slices" / f"{index + 7}.tif", image)
        tifffile.imwrite(tmp_path / "pages.tif", image, append=True)
    for name in "v.npy", "v.tif", "pages.tif", "slices":
        volume = load_volume(tmp_path / name, voxel=0.3)
        assert np.array_equal(volume.values, VALUES)
        assert volume.grid == Grid(VALUES.shape, 0.3)


def test_dicom_series(tmp_path):
    series = pydicom.uid.generate_uid()
    for name, index in enumerate([3, 0, 6, 1, 5, 2, 4]):
        data = pydicom.Dataset()
        data.SOPClassUID, data.SeriesInstanceUID = pydicom.uid.CTImageStorage, series
        data.set_pixel_data(VALUES[::-1, ::-1, index].T.astype(np.uint16), "MONOCHROME2", 16)
        data.ImageOrientationPatient, data.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [-11, 17.5, 24 + 2 * index]
        data.PixelSpacing, data.RescaleSlope, data.RescaleIntercept = [1, 0.5], 1, -1000
        data.save_as(tmp_path / f"IM{name}", enforce_file_format=True)
    volume = load_volume(tmp_path)
    assert np.array_equal(volume.values, VALUES - 1000)
    assert volume.grid == VOLUME.grid
    np.testing.assert_allclose(as_attenuation(volume).values, VALUES * 2e-5, atol=1e-8)

    (tmp_path / "IM0").unlink()
    with pytest.raises(InputError, match="unevenly spaced"):
        load_volume(tmp_path)


CODECS = {
    pydicom.uid.JPEGLosslessSV1: lambda image, bits: imagecodecs.jpeg8_encode(image, lossless=True, bitspersample=bits),
    pydicom.uid.JPEGLossless: lambda image, bits: imagecodecs.ljpeg_encode(image, bitspersample=bits),
    pydicom.uid.JPEGLSLossless: lambda image, _: imagecodecs.jpegls_encode(image),
}


@pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("dtype", "bits", "intercept"), [("u2", 12, -1024), ("i2", 16, 0), ("i2", 12, 0)])
def test_lossless_jpeg_in_dicom(syntax, dtype, bits, intercept, tmp_path):
    for index, image in enumerate((VALUES - 400 - intercept).T.astype(dtype, order="C")):
        data = pydicom.Dataset()
        data.SOPClassUID, data.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
        data.set_pixel_data(image, "MONOCHROME2", bits)
        data.PixelData = pydicom.encaps.encapsulate([CODECS[syntax](image.view("u2") & (2**bits - 1), bits)], 2)
        data.file_meta.TransferSyntaxUID = syntax
        data.ImageOrientationPatient, data.ImagePositionPatient = [-1, 0, 0, 0, -1, 0], [0, 0, index]
        data.PixelSpacing, data.RescaleSlope, data.RescaleIntercept = [1, 1], 1, intercept
        data.save_as(tmp_path / f"{index}.dcm", enforce_file_format=True)
    assert np.array_equal(load_volume(tmp_path).values, VALUES - 400)
    np.testing.assert_allclose(as_attenuation(load_volume(tmp_path)).values, (VALUES + 600) * 2e-5, atol=1e-8)


def block(around, inside, noise):
    values = np.random.default_rng(0).normal(around, noise, (24, 24, 24))
    for number, value in enumerate(inside):
        values[4 + 8 * number : 10 + 8 * number, 8:16, 8:16] += value - around
    return Volume(values, Grid(values.shape))


@pytest.mark.parametrize("volume", [block(40, [-100, 900], 15), block(0, [-60], 0), block(-90, [50], 25)])
def test_hounsfield_units_without_air_are_known_by_their_fat(volume):
    np.testing.assert_allclose(as_attenuation(volume).values, 0.02 + 2e-5 * volume.values, atol=1e-7)


@pytest.mark.parametrize("volume", [block(0, [900], 40), block(0, [-200, 20000], 0), block(30, [200], 0)])
def test_grey_values_are_no_hounsfield_units(volume):
    values = as_attenuation(volume).values
    np.testing.assert_allclose(values / values.max(), volume.values.clip(min=0) / volume.values.max(), atol=1e-6)


@pytest.mark.parametrize("name", ["v.nii", "v.tif", "v.nrrd", "v.dcm", "v.npy"])
def test_hounsfield_units_are_known_where_the_file_states_them(name, tmp_path):
    brain = block(0.0206, [0.021], 0)
    save_volume(brain.in_hounsfield_units(0.02), tmp_path / name)
    np.testing.assert_allclose(as_attenuation(load_volume(tmp_path / name)).values, brain.values, atol=1e-6)


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(file, _):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "v.npy").write_text("earlier")
    monkeypatch.setattr(np, "save", fill_the_disk)
    with pytest.raises(InputError, match="No space left"):
        save_volume(VOLUME, tmp_path / "v.npy")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_simulation_matches_exact_integrals_and_the_dose():
    grid = exact.GRID.with_size(64)
    volume = Volume(exact.values(grid), grid)
    clean, noisy = (simulate(volume, views=4, arc=180, photons=photons) for photons in (None, 1e4))
    assert exact.relative_error(clean.line_integrals, exact.line_integrals(clean.geometry)) < 0.02
    assert np.degrees(np.arctan2(*(clean.geometry.source - grid.centre).T[1::-1])) == pytest.approx([0, 45, 90, 135])
    standardised = (noisy.line_integrals - clean.line_integrals) * np.sqrt(1e4 * np.exp(-clean.line_integrals))
    assert standardised.std() == pytest.approx(1, abs=0.03)


RECORD = {"diffnaf": "1.2", "method": "tv", "notes": ["A \u00b5m, a 'quote' and\na := line"]}


def stored_record(path):
    if path.suffix == ".nii":
        return nibabel.load(path).header.extensions[0].content
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            return file.imagej_metadata["Info"]
    if path.suffix == ".nrrd":
        return nrrd.read_header(str(path))["diffnaf"]
    if path.suffix == ".dcm":
        return pydicom.dcmread(path / "slice_00003.dcm").ImageComments
    return path.with_suffix(".npy.json").read_text()


@pytest.mark.parametrize("name", ["v.nii", "v.tif", "v.nrrd", "v.dcm", "v.npy"])
def test_every_format_keeps_values_place_and_record(name, tmp_path):
    for scale in 1, 1e-5:  # the second replaces the first
        save_volume(Volume(VALUES * np.float32(scale), VOLUME.grid, RECORD), tmp_path / name)
    found = load_volume(tmp_path / name)
    np.testing.assert_allclose(found.values, VALUES * 1e-5, atol=1e-6)
    assert name == "v.npy" or np.allclose(found.grid.affine, VOLUME.grid.affine)
    assert json.loads(stored_record(tmp_path / name)) == RECORD


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["v.nii", "v.tif", "v.nrrd", "v.dcm"])
def test_the_record_of_a_dense_scan_fits_every_format(name, tmp_path):
    record = RECORD | {"geometry": {"vectors": np.random.default_rng(0).random((2000, 12)).tolist()}}
    save_volume(Volume(VALUES, VOLUME.grid, record), tmp_path / name)
    stored = stored_record(tmp_path / name)
    if name == "v.dcm":
        assert json.loads(stored) == RECORD
        stored = pydicom.dcmread(tmp_path / name / "slice_00000.dcm").private_block(0x11, "diffnaf")[1].value
    assert json.loads(stored) == record
    assert load_volume(tmp_path / name).grid.may_be(VOLUME.grid)


def test_a_tiff_states_its_voxels_for_imagej_and_itk(tmp_path):
    save_volume(VOLUME, tmp_path / "v.tif")
    with tifffile.TiffFile(tmp_path / "v.tif") as file:
        assert {"slices=7", "unit=cm", "spacing=0.2"} <= set(file.pages.first.description.splitlines())
        assert (file.pages.first.resolution, file.pages.first.resolutionunit) == ((20, 10), tifffile.RESUNIT.CENTIMETER)
        assert file.pages.first.shape == (6, 5)


def test_hounsfield_units_in_dicom(tmp_path):
    volume = Volume(np.float32([0, 0.019, 0.038]).reshape(3, 1, 1).repeat(2, 2), Grid((3, 1, 2)))
    save_volume(volume.in_hounsfield_units(0.019), tmp_path / "v.dcm")
    image = pydicom.dcmread(tmp_path / "v.dcm" / "slice_00000.dcm")
    assert (image.RescaleType, image.RescaleSlope, image.Modality) == ("HU", 1, "CT")
    assert image.pixel_array.tolist() == [[-1000, 0, 1000]]


def test_a_series_never_replaces_other_files(tmp_path):
    save_volume(VOLUME, tmp_path / "v.dcm")
    (tmp_path / "v.dcm" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a series that diffnaf wrote"):
        save_volume(VOLUME, tmp_path / "v.dcm")
    assert len(list((tmp_path / "v.dcm").iterdir())) == 8
