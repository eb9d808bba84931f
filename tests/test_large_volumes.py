import json
import tracemalloc

import numpy as np
import pytest
import zarr

from diffnaf import Grid, InputError, Volume, load_volume, save_volume
from diffnaf.io import ome_zarr
from diffnaf.io.films import Film, save_film

GRID = Grid((601, 5, 1), (0.5, 1, 2), (10, -20, 30))


def ramp(x, y, z):
    return x + 10 * y + 100 * z


def on(grid):
    return ramp(*np.ix_(*grid.axes())).astype(np.float32)


@pytest.mark.parametrize("name", ["v.npy", "v.nii", "v.nii.gz", "v.tif", "v.nrrd", "v.dcm", "v.ome.zarr"])
def test_a_mapped_volume_is_written_without_a_copy(name, tmp_path, monkeypatch):
    monkeypatch.setattr(ome_zarr, "_CHUNK", (4, 128, 128))
    grid = Grid((256, 200, 20), (0.5, 1, 2), (10, -20, 30))
    np.save(tmp_path / "zxy.npy", np.ascontiguousarray(on(grid).transpose(2, 0, 1)))
    volume = Volume(np.load(tmp_path / "zxy.npy", mmap_mode="r").transpose(1, 2, 0), grid)
    save_volume(Volume(np.ones((2, 2, 2)), Grid(2)), tmp_path / name)  # for its imports
    tracemalloc.start()
    save_volume(volume, tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volume.values.nbytes / 2
    found = load_volume(tmp_path / name)
    np.testing.assert_allclose(found.values, on(grid), atol=0.2 * (name == "v.dcm"))
    assert found.grid.may_be(grid)


def levels(path):
    """Each one's values, and its voxels' coordinates along each axis, as the specification gives them."""
    ome = json.loads((path / "zarr.json").read_text())["attributes"]["ome"]
    assert ome["version"] == "0.5"
    for dataset in ome["multiscales"][0]["datasets"]:
        values, (scale, shift) = zarr.open_array(path / dataset["path"])[...], dataset["coordinateTransformations"]
        steps = zip(values.shape, scale["scale"], shift["translation"], strict=True)
        yield values, np.ix_(*(first + step * np.arange(count) for count, step, first in steps))


def test_each_level_of_the_pyramid_lies_in_its_place(tmp_path):
    save_volume(Volume(on(GRID), GRID, {"unit": "HU"}), tmp_path / "v.ome.zarr")
    found = list(levels(tmp_path / "v.ome.zarr"))
    assert [values.shape for values, _ in found] == [(1, 5, 601), (1, 2, 300), (1, 1, 150)]
    for values, (z, y, x) in found:
        np.testing.assert_allclose(values, ramp(x, y, z), rtol=1e-6)
    assert load_volume(tmp_path / "v.ome.zarr").record == {"unit": "HU"}


def test_a_series_as_ome_zarr(tmp_path):
    save_film(Film((on(GRID) + 4 * n for n in range(3)), 3, GRID, {}, 0.5, (0, 1)), tmp_path / "f.ome.zarr")
    for values, (t, z, y, x) in levels(tmp_path / "f.ome.zarr"):
        np.testing.assert_allclose(values, ramp(x, y, z) + 8 * t, rtol=1e-6)
    with pytest.raises(InputError, match="not one volume"):
        load_volume(tmp_path / "f.ome.zarr")


def test_ome_zarr_never_replaces_other_work(tmp_path):
    volume = Volume(np.ones((2, 2, 2)), Grid(2))
    save_volume(volume, tmp_path / "labelled.zarr")
    (tmp_path / "labelled.zarr" / "labels").mkdir()
    zarr.create_group(tmp_path / "other.zarr")
    for name in "labelled.zarr", "other.zarr":
        with pytest.raises(InputError, match="not an OME-Zarr that diffnaf wrote"):
            save_volume(volume, tmp_path / name)
