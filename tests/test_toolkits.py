"""Each expected position is worked out by hand from the toolkit's own conventions."""

from pathlib import Path
from types import SimpleNamespace as Fields

import exact
import numpy as np
import pytest

from diffnaf import (
    Geometry,
    Grid,
    InputError,
    from_astra,
    from_cil,
    from_matrices,
    from_tigre,
    to_astra,
    to_cil,
    to_matrices,
    to_tigre,
)

QUARTER = np.pi / 2
TURNTABLE = exact.turntable([10, 100, 250], offset=3, roll=2, lift=4)
PARALLEL = Geometry.parallel([0.2, 1, 2], pixel=(0.5, 0.7), detector_shape=(6, 9), offset=(1, 2)).rolled(3)
GEOMETRIES = {
    "turntable": TURNTABLE,
    "mirrored": TURNTABLE.transposed(),
    "tilted": exact.turned(exact.with_panels_turned(TURNTABLE, yaw=8), (20, 30, 5)),
    "stationary": exact.stationary(),
    "parallel": PARALLEL,
}
each_geometry = pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
POINTS = np.array([(0, 0, 0), (5, -3, 2), (-4, 1, 6), (2, 7, -5.0)])


def assert_view(geometry, view, *vectors):
    np.testing.assert_allclose(geometry.stated()[view], np.ravel(vectors), atol=1e-6)


def assert_sees_alike(found, expected, origin=0.0):
    assert (found.beam, found.detector_shape) == (expected.beam, expected.detector_shape)
    np.testing.assert_allclose(found.locate(POINTS - origin)[:2], expected.locate(POINTS)[:2], atol=1e-4)


def test_from_astra():
    panel = {"DetectorSpacingX": 2, "DetectorSpacingY": 3, "DetectorRowCount": 4, "DetectorColCount": 5}
    rest = {"ProjectionAngles": [0, QUARTER], "DistanceOriginSource": 100, "DistanceOriginDetector": 40}
    cone = from_astra({"type": "cone"} | panel | rest)
    assert cone.shape == (2, 4, 5)
    assert_view(cone, 0, (0, -100, 0), (0, 40, 0), (2, 0, 0), (0, 0, 3))
    assert_view(cone, 1, (100, 0, 0), (-40, 0, 0), (0, 2, 0), (0, 0, 3))
    assert_view(from_astra({"type": "parallel3d"} | panel | rest), 1, (-1, 0, 0), (0, 0, 0), (0, 2, 0), (0, 0, 3))
    for fan in (
        {"type": "fanflat", "DetectorWidth": 2} | rest,
        {"type": "fanflat_vec", "Vectors": [[100, 0, -40, 0, 0, 2]]},
    ):
        assert_view(from_astra(fan | {"DetectorCount": 5}), -1, (100, 0, 0), (-40, 0, 0), (0, 2, 0), (0, 0, 2))


def test_the_manuals_example_makes_a_scan():
    page, names = (Path(__file__).parents[1] / "docs" / "toolkits.md").read_text("utf-8"), {}
    exec(page.split("```")[1].removeprefix("python"), names)
    assert (names["scan"].geometry.beam, names["scan"].geometry.shape) == ("parallel", (20, 48, 64))


def test_to_astra():
    found = to_astra(Geometry.parallel([0], pixel=(3, 2), detector_shape=(4, 5), offset=(0, 1)))
    np.testing.assert_allclose(found.pop("Vectors"), [[-1, 0, 0, 0, 1, 0, 0, 2, 0, 0, 0, -3]], atol=1e-6)
    assert found == {"type": "parallel3d_vec", "DetectorRowCount": 4, "DetectorColCount": 5}


TIGRE = {"DSO": 100, "DSD": 140, "nDetector": np.array([4, 5]), "dDetector": np.array([3, 2])}


@pytest.mark.parametrize(
    ("fields", "angles", "view"),
    [
        ({}, [0], [(100, 0, 0), (-40, 0, 0), (0, 2, 0), (0, 0, 3)]),
        ({"offDetector": [7, 1]}, [QUARTER], [(0, 100, 0), (-1, -40, 7), (-2, 0, 0), (0, 0, 3)]),
        ({"COR": 6, "offOrigin": [1, 2, 3]}, [QUARTER], [(-9, 98, -1), (-9, -42, -1), (-2, 0, 0), (0, 0, 3)]),
        ({"rotDetector": [QUARTER, 0, 0]}, [0], [(100, 0, 0), (-40, 0, 0), (0, 0, 2), (0, -3, 0)]),
        ({"rotDetector": [QUARTER, 0, np.pi / 6]}, [0], [(100, 0, 0), (-40, 0, 0), (0, 0, 2), (1.5, -(6.75**0.5), 0)]),
        ({}, [[QUARTER, QUARTER, 0]], [(0, 0, -100), (0, 0, 40), (-2, 0, 0), (0, 3, 0)]),
        ({"mode": "parallel"}, [QUARTER], [(0, -1, 0), (0, -40, 0), (-2, 0, 0), (0, 0, 3)]),
    ],
)
def test_from_tigre(fields, angles, view):
    geometry = from_tigre(Fields(**TIGRE | fields), angles)
    assert geometry.detector_shape == (4, 5)
    assert_view(geometry, 0, *view)


def test_tigre_gets_a_plain_circle_back_as_it_was():
    fields, angles = to_tigre(
        from_tigre(TIGRE | {"offDetector": [7, 1]}, [0, 2, 4]), Grid((5, 6, 7), (1, 2, 3), (4, 0, 0))
    )
    np.testing.assert_allclose(angles, [(0, 0, 0), (2, 0, 0), (4, 0, 0)], atol=1e-9)
    expected = TIGRE | {"offDetector": [7, 1], "rotDetector": 0, "offOrigin": [0, 0, 4], "sVoxel": [21, 12, 5]}
    for name, value in expected.items():
        np.testing.assert_allclose(fields[name] - value, 0, atol=1e-9)


class Acquisition:
    """Keeps its arguments under the names that CIL's AcquisitionGeometry has for them."""

    def __init__(self, **system):
        self.config = Fields(system=Fields(**system))

    @classmethod
    def turning(cls, position, x=(1, 0, 0), y=(0, 0, 1), point=(0, 0, 0), axis=(0, 0, 1), units="", **beam):
        detector = Fields(position=position, direction_x=x, direction_y=y)
        return cls(detector=detector, rotation_axis=Fields(position=point, direction=axis), **beam)

    @classmethod
    def create_Cone3D(cls, source, *rest, **more):  # noqa: N802
        return cls.turning(*rest, source=Fields(position=source), **more)

    @classmethod
    def create_Parallel3D(cls, ray, *rest, **more):  # noqa: N802
        return cls.turning(*rest, ray=Fields(direction=ray), **more)

    @classmethod
    def create_Cone3D_Flex(cls, sources, *panels, units):  # noqa: N802
        detectors = [Fields(position=p, direction_x=x, direction_y=y) for p, x, y in zip(*panels, strict=True)]
        return cls(
            source=[Fields(position=p) for p in sources], detector=detectors, volume_centre=Fields(position=[0] * 3)
        )

    def set_angles(self, angles, initial_angle=0, angle_unit="degree"):
        self.config.angles = Fields(angle_data=angles, initial_angle=initial_angle, angle_unit=angle_unit)
        return self

    def set_panel(self, num_pixels, pixel_size, origin="bottom-left"):
        self.config.panel = Fields(num_pixels=num_pixels, pixel_size=pixel_size, origin=origin)
        return self


def test_from_cil():
    cone = Acquisition.create_Cone3D((0, -100, 0), (0, 40, 0), point=(6, 0, 0)).set_panel((5, 4), (2, 3))
    geometry = from_cil(cone.set_angles([-30, 60], 30))
    assert geometry.shape == (2, 4, 5)
    assert_view(geometry, 0, (-6, -100, 0), (-6, 40, 0), (2, 0, 0), (0, 0, 3))
    assert_view(geometry, 1, (-100, 6, 0), (40, 6, 0), (0, -2, 0), (0, 0, 3))
    # Its axis lies along x, and its beam along z. CIL turns the first onto z, and then the second from -x onto y.
    lying = Acquisition.create_Parallel3D((0, 0, 1), (0, 0, 9), (0, 1, 0), (1, 0, 0), axis=(1, 0, 0))
    lying.set_angles([0], angle_unit="radian").set_panel((5, 4), (2, 3), "top-right")
    assert_view(from_cil(lying), 0, (0, 1, 0), (0, 9, 0), (-2, 0, 0), (0, 0, -3))
    fan = Acquisition(
        source=Fields(position=(0, -100)),
        detector=Fields(position=(0, 40), direction_x=(1, 0)),
        rotation_axis=Fields(position=(0, 0)),
    )
    assert_view(
        from_cil(fan.set_angles([90]).set_panel((5, 1), (2, 1))), 0, (-100, 0, 0), (40, 0, 0), (0, -2, 0), (0, 0, 2)
    )


def test_cil_gets_a_turntable_as_one():
    config = to_cil(exact.turntable([0, 90, 200]), Acquisition).config
    np.testing.assert_allclose(config.angles.angle_data, [0, 90, 200], atol=1e-9)
    np.testing.assert_allclose(
        [config.system.source.position, config.system.detector.direction_y], [(0, -120, 0), (0, 0, 1)], atol=1e-9
    )
    assert (config.panel.num_pixels, config.panel.origin) == ((36, 28), "top-left")


def test_matrices_of_a_pinhole_camera():
    # It stands at (0, -100, 0), looks along +y, has a focal length of 70 pixels, and its principal point is (2, 1.5).
    camera = np.array([[70, 0, 2], [0, 70, 1.5], [0, 0, 1]]) @ [[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 100]]
    geometry = from_matrices([-3 * camera], (4, 5), pixel=2)
    assert_view(geometry, 0, (0, -100, 0), (0, 40, 0), (2, 0, 0), (0, 0, -2))
    np.testing.assert_allclose(to_matrices(geometry)[0], camera / 140, atol=1e-12)
    affine = [[0.5, 0, 0, 1], [0, 0, -0.25, 1.5], [0, 0, 0, 1]]
    assert_view(from_matrices([affine], (4, 5)), 0, (0, 1, 0), (2, 0, 0), (2, 0, 0), (0, 0, -4))


@each_geometry
def test_round_trips(geometry):
    grid = Grid(8, 1, (1, 2, 3))
    assert_sees_alike(from_astra(to_astra(geometry)), geometry)
    assert_sees_alike(from_tigre(*to_tigre(geometry, grid)), geometry, grid.centre)
    assert_sees_alike(from_cil(to_cil(geometry, Acquisition)), geometry)
    found = from_matrices(-2 * to_matrices(geometry), geometry.detector_shape)
    assert_sees_alike(found, geometry)
    assert (found.locate(POINTS)[2] > 0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_astra({"type": "cyl_cone_vec"}), "is not one of"),
        (lambda: from_astra({"type": "cone"}), "has no 'DetectorRowCount'"),
        (lambda: from_tigre(TIGRE | {"DSO": [1, 2]}, [0, 1, 2]), "DSO has the shape"),
        (lambda: from_tigre({}, [0]), "has no DSO"),
        (lambda: from_cil(np.zeros(3)), "Give CIL's AcquisitionGeometry"),
        (lambda: from_matrices(np.zeros((2, 3, 4)), (4, 5)), "view 0 has no source"),
        (lambda: from_matrices(np.eye(4), (4, 5)), "3 x 4 matrix"),
        (lambda: to_cil(exact.turned(PARALLEL, (20, 0, 0)), Acquisition), "turns about z"),
        (
            lambda: to_tigre(Geometry([0, -9, 0, 0, 9, 0, 1, 0, 0, 0.2, 0, 1] * np.ones((1, 1)), (4, 4)), Grid(4)),
            "rectangular",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
