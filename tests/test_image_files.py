"""What the pixels in a file mean, and which files are flats and darks."""

import exact
import numpy as np
import pytest
import tifffile
from PIL import Image

from diffnaf import InputError
from diffnaf.io.scans import describe, open_scan

GEOMETRY = exact.turntable(np.arange(6) * 60)
COUNTS = exact.counts(GEOMETRY)
BYTES = (COUNTS // 200).astype(np.uint8)
FLAT = (np.linspace(0.8, 1, 36) * np.full((28, 1), 50000)).astype(np.uint16)
DARK = np.full_like(FLAT, 900)


def write(folder, images, name="part_{}.tif", save=tifffile.imwrite, others=()):
    np.savetxt(folder / "vectors.txt", GEOMETRY.vectors.reshape(-1, 12))
    for number, image in enumerate(images):
        save(folder / name.format(number), image)
    for other, image in dict(others).items():
        (folder / other).parent.mkdir(exist_ok=True)
        (tifffile.imwrite if other.endswith(".tif") else picture)(folder / other, image)
    return open_scan(describe(folder))


def pixels(stack):
    return np.stack(list(stack[np.arange(len(stack))]))


def picture(path, image):
    Image.fromarray(image).save(path, quality=100)


def shuffled_palette(path, image):
    greys = np.random.default_rng(int(image.sum())).permutation(256).astype(np.uint8)
    indexed = Image.fromarray(greys.argsort().astype(np.uint8)[image])
    indexed.putpalette(greys.repeat(3).tobytes())
    indexed.save(path)


def with_colours(colours, **more):
    return lambda path, image: tifffile.imwrite(path, image, colormap=(257 * np.array(colours)).astype("u2"), **more)


def min_is_white(path, image):
    tifffile.imwrite(path, image, photometric="miniswhite")


RAMP = np.arange(256)
KINDS = {
    "BMP": (BYTES, "{}.bmp", picture),
    "BMP in colour": (BYTES, "{}.BMP", lambda path, image: picture(path, np.dstack([image] * 3))),
    "PNG palette": (BYTES, "{}.png", shuffled_palette),
    "BMP palette": (BYTES, "{}.bmp", shuffled_palette),
    "TIFF palette": (BYTES, "{}.tif", shuffled_palette),
    "reversed palette": (255 - BYTES, "{}.tif", with_colours([RAMP[::-1]] * 3)),
    "reversed display": (BYTES, "{}.tif", with_colours([RAMP[::-1]] * 3)),
    "false colours": (BYTES, "{}.tif", with_colours([RAMP, RAMP // 2, RAMP[::-1]])),
    "ImageJ's contrast": (BYTES, "{}.tif", with_colours([(2 * RAMP).clip(max=255)] * 3, imagej=True)),
    "MinIsWhite": (65535 - COUNTS, "{}.tif", min_is_white),
    "MinIsWhite in 8 bits": (255 - BYTES, "{}.tif", min_is_white),
    "MinIsWhite for display": (COUNTS, "{}.tif", min_is_white),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_file_gives_the_counts(kind, tmp_path):
    found = pixels(write(tmp_path, *KINDS[kind]).radiographs.images)
    assert np.array_equal(found, BYTES if found.itemsize == 1 else COUNTS)


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg(channels, tmp_path):
    source = write(
        tmp_path, BYTES, "{}.JPEG", lambda path, image: picture(path, np.dstack([image] * channels).squeeze())
    )
    np.testing.assert_allclose(pixels(source.radiographs.images), BYTES, atol=2)


@pytest.mark.parametrize("stored", [lambda counts: counts, lambda counts: 65535 - counts])
def test_a_flat_is_inverted_with_its_views(stored, tmp_path):
    min_is_white(tmp_path / "flat.tif", stored(FLAT))
    assert np.array_equal(pixels(write(tmp_path, stored(COUNTS), save=min_is_white).radiographs.flats), [FLAT])


def test_inverted_images_of_unknown_depth_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"part_0\.tif is inverted"):
        write(tmp_path, 4095 - COUNTS // 16, save=min_is_white)


def test_the_bands_of_a_coarse_palette_are_smoothed(tmp_path):
    slope = np.broadcast_to(60 + 4.0 * np.arange(36), (6, 28, 36))
    indices, greys = (slope // 16).astype(np.uint8), (16 * RAMP + 6).clip(max=255)
    found = pixels(write(tmp_path, indices, save=with_colours([greys] * 3)).radiographs.images)
    assert (found - slope).std() < (greys[indices] - slope).std() / 3


def test_a_photograph_with_a_palette_is_refused(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (3, 256))
    with pytest.raises(InputError, match="in colour"):
        write(tmp_path, BYTES, save=with_colours(colours)).read()


@pytest.mark.parametrize(
    ("flat", "dark"),
    [
        ("white.tif", "black.png"),
        ("FF_0001.tif", "DF_0001.tif"),
        ("flat_mean.tif", "dark_current.tif"),
        ("OpenBeam_90kV_500ms.tif", "darkcurrent2.tif"),
        ("I0.tif", "dc.tif"),
        ("part_flat_1.tif", "part_dark_1.tif"),
        ("Flats/0001.tif", "Darks/0001.tif"),
        ("flat fields/img.tif", "dark_before/part_3.tif"),
        ("ref0000.tif", "offset.tif"),
        ("tuesday_flat.tif", "background.tif"),
    ],
)
def test_flats_and_darks_under_their_usual_names(flat, dark, tmp_path):
    views = (FLAT * (COUNTS / 50000)).round().astype(np.uint16) + DARK
    scan = write(tmp_path, views, others={flat: FLAT + DARK, dark: DARK}).read()
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(GEOMETRY), atol=1e-3)
    assert "not used" not in " ".join(scan.notes)


@pytest.mark.parametrize(
    "name", ["dark_chocolate_{}.tif", "white_oak{}.tif", "Flat washer {}.tif", "air_filter_{}.tif", "white_{}.tif"]
)
def test_a_subjects_name_makes_no_flat_or_dark(name, tmp_path):
    others = {name.format("overview"): COUNTS[2], "ref.tif": COUNTS[0], "flat_std.tif": DARK, "light.png": BYTES[0, :9]}
    source = write(tmp_path, COUNTS, name, others=others)
    assert (len(source.radiographs.images), source.radiographs.flats, source.radiographs.darks) == (6, None, None)
    assert all(other in source.notes[0] for other in others)


def test_a_mean_beside_its_frames_and_beside_corrected_views(tmp_path):
    others = {"ff_1.tif": FLAT - 5, "ff_2.tif": FLAT + 5, "ff_avg.tif": FLAT.astype(np.float32)}
    assert np.array_equal(pixels(write(tmp_path, COUNTS, others=others).radiographs.flats).mean(0), FLAT)
    source = write(tmp_path, (COUNTS / 50000).astype(np.float32))
    assert source.radiographs.flats is None
    assert "ff_avg.tif" in source.notes[0]


@pytest.mark.parametrize(
    ("views", "name", "image"),
    [
        (COUNTS, "flat.png", (FLAT >> 8).astype(np.uint8)),
        (COUNTS, "flat.tif", (FLAT / 65535).astype(np.float32)),
        (COUNTS, "flat.tif", FLAT.astype(np.uint32) << 16),
        (COUNTS, "flat.tif", (FLAT.astype(int) - 65536 + 9000).astype(np.int16)),
        (BYTES, "flat_avg.tif", FLAT),
        (BYTES, "flat.tif", FLAT.astype(np.float32)),
        ((COUNTS / 65535).astype(np.float32), "flat.tif", FLAT),
        (COUNTS, "dark.tif", (DARK >> 8).astype(np.uint8)),
        (COUNTS, "dark.tif", (DARK / 65535).astype(np.float32)),
        (BYTES, "dark.tif", DARK // 9),
    ],
    ids=range(10),
)
def test_a_flat_or_dark_on_another_scale_is_refused_by_name(views, name, image, tmp_path):
    with pytest.raises(InputError, match=f"The {name[:4]} .*{name} is {image.dtype}"):
        write(tmp_path, views, others={name: image})


@pytest.mark.parametrize(("views", "others"), [("u2", "f4"), ("u2", "f8"), ("f4", "u2"), ("u2", "i4"), ("u4", "u2")])
def test_another_number_type_on_the_same_scale_is_used(views, others, tmp_path):
    counts = (FLAT * (COUNTS / 50000)).round() + DARK
    references = {"flat.tif": (FLAT + DARK).astype(others), "dark.tif": DARK.astype(others)}
    scan = write(tmp_path, counts.astype(views), others=references).read()
    np.testing.assert_allclose(scan.line_integrals, exact.line_integrals(GEOMETRY), atol=1e-3)
