import exact
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import RigidTransform, Rotation

from diffnaf import Grid, InputError, Volume, load_volume, reconstruct, reconstruct_files, save_scan, save_volume
from diffnaf.core.priors import SurfacePrior

GRID = Grid((26, 24, 20), 2.0)
PORE = (-0.02, (4, -10, -2), (2.6, 2.6, 2.6), (0, 0, 0))
SPECKS = [(0.02, centre, (2.5, 2.5, 2.5), (0, 0, 0)) for centre in np.random.default_rng(1).uniform(-9, 9, (12, 3))]
BORE = (-0.02, (-12, 4, 3), (3, 3, 7), (0, 0, 0))
GOOD = exact.ELLIPSOIDS + SPECKS


def posed(ellipsoids, pose):
    return [
        (value, pose.apply(centre), radii, (pose.rotation * Rotation.from_rotvec(turn)).as_rotvec())
        for value, centre, radii, turn in ellipsoids
    ]


def share_of(feature, difference):
    shape = exact.values(GRID, [feature])
    return np.vdot(difference, shape) / np.vdot(shape, shape)


@pytest.fixture(scope="module")
def part():
    return exact.scan(exact.turntable(np.arange(7) * 360 / 7), [*GOOD, PORE])


def test_a_prior_in_any_pose_shows_a_pore_and_an_undrilled_hole(part, tmp_path):
    pose = RigidTransform.from_components((60, -5, 20), Rotation.from_rotvec((1.0, -2.0, 0.7)))
    own = Grid(36, 1.5, pose.translation)
    twin = Volume(5e4 * exact.values(own, posed([*GOOD, BORE], pose)) - 1000, own)
    paths = {"difference": tmp_path / "difference.nii", "report": tmp_path / "part.html"}
    volume = reconstruct(part, grid=GRID, prior=twin, **paths)

    found, difference = volume.record["prior"], load_volume(paths["difference"]).values
    left = RigidTransform.from_matrix(found["pose"]) * pose
    assert np.abs(left.apply(GRID.corners()) - GRID.corners()).max() < 0.5
    truth = exact.values(GRID, [*GOOD, PORE])
    alone = reconstruct(part, "tv", grid=GRID).values
    assert exact.relative_error(volume.values, truth) < 0.6 * exact.relative_error(alone, truth)
    assert share_of(PORE, difference) > 0.7
    assert share_of(BORE, -difference) > 0.8
    extra, missing = found["deviations"][:2]
    assert extra["contrast"] > 0.7 > -0.5 > missing["contrast"]
    assert np.allclose([extra["centre_mm"], missing["centre_mm"]], [BORE[1], PORE[1]], atol=1.5)
    assert extra["volume_mm3"] == pytest.approx(4 / 3 * np.pi * np.prod(BORE[2]), rel=0.35)
    assert "<td>Missing</td>" in paths["report"].read_text("utf-8")


def test_a_wrong_prior_does_no_harm(part):
    other = exact.values(GRID, [(0.05, (x, 0, -x / 2), (5, 12, 3), (0, 0, x)) for x in (-14, 0, 14)])
    volume = reconstruct(part, "tv", grid=GRID, prior=Volume(other, GRID))
    assert not volume.record["prior"]["used"]
    assert np.array_equal(volume.values, reconstruct(part, "tv", grid=GRID).values)


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.booleans())
def test_a_surface_keeps_its_volume_and_centre(seed, inside_out):
    random = np.random.default_rng(seed)
    sides, pose = (
        random.uniform(8, 20, 3),
        RigidTransform.from_components(random.uniform(-2, 2, 3), Rotation.random(rng=random)),
    )
    triangles = trimesh.creation.box(sides).triangles
    values = SurfacePrior(triangles[:, ::-1] if inside_out else triangles).placed(pose, GRID)
    assert values.sum() * 8 == pytest.approx(sides.prod(), rel=0.01)
    assert np.allclose(np.average(GRID.points(), 0, values.ravel()), pose.translation, atol=0.05)


def test_an_stl_model_serves_a_batch(tmp_path, caplog):
    lobes = [(0.02, (-9, 0, 0), (8, 14, 11), (0, 0, 0)), (0.02, (10, 5, 4), (9, 6, 4), (0, 0, 0))]
    balls = [
        trimesh.creation.icosphere(3).apply_scale(radii).apply_translation(centre) for _, centre, radii, _ in lobes
    ]
    trimesh.util.concatenate(balls).apply_transform(np.eye(4)[[1, 2, 0, 3]]).export(tmp_path / "part.STL", "stl")
    pore = (-0.02, (-9, 3, 1), *PORE[2:])
    save_scan(exact.scan(exact.turntable(np.arange(7) * 360 / 7), [*lobes, pore]), tmp_path / "one")
    options = {"method": "tv", "grid": GRID, "prior": tmp_path / "part.STL", "difference": tmp_path / "{name}.tif"}
    with caplog.at_level("INFO", "diffnaf"):
        for _ in range(2):
            reconstruct_files(tmp_path / "one", tmp_path / "{name}.nii", **options)
    assert caplog.text.count("Skipped") == 1
    difference = load_volume(tmp_path / "one.tif").values
    assert share_of(pore, difference) > 0.7
    assert np.abs(difference - exact.values(GRID, [pore])).max() < 0.008


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--prior open.stl", "gaps"),
        ("--prior text.stl", "encloses nothing"),
        ("--prior absent.stl", "absent.stl"),
        ("--prior flat.nii", "no object"),
        ("--prior twin.nii --method fdk", "no use for --prior"),
        ("--prior twin.nii --views 3", "4 views"),
        ("--prior twin.nii --difference twin.nii", "never replaced"),
        ("--prior twin.nii --difference out.nii", "name of its own"),
        ("--difference d.nii", "from a --prior"),
    ],
)
def test_a_bad_prior_is_explained(part, tmp_path, monkeypatch, run, words, cause):
    monkeypatch.chdir(tmp_path)
    save_scan(part, "scan")
    ball = trimesh.creation.icosphere(1, 10)
    trimesh.Trimesh(ball.vertices, ball.faces[9:]).export("open.stl")
    (tmp_path / "text.stl").write_text("solid\nendsolid\n")
    for name, scale in ("twin.nii", 1), ("flat.nii", 0):
        save_volume(Volume(scale * np.eye(4)[None].repeat(4, 0), Grid(4)), name)
    assert cause in run("reconstruct", "scan", "--size", 12, "-o", "out.nii", *words.split())[0]


def test_a_prior_needs_views_of_something(part):
    with pytest.raises(InputError, match="no object"):
        reconstruct(exact.scan(part.geometry, [(0, *PORE[1:])]), grid=GRID, prior=Volume(exact.values(GRID), GRID))
