"""A run's geometry, views and settings, as rows for people."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from diffnaf.calibration.moves import angles_of
from diffnaf.calibration.scanner import is_turntable
from diffnaf.core.field_of_view import field_of_view
from diffnaf.core.geometry import Floats, Geometry, fit_orbit
from diffnaf.core.grid import Grid
from diffnaf.core.layouts import TurntableGeometry
from diffnaf.core.resolution import lies_on_its_side
from diffnaf.core.scan import Scan
from diffnaf.runtime.settings import Variant

_WORDS = {
    "sense": "rotation direction",
    "offset": "centre of rotation",
    "height": "side of the central plane",
    "sources": "sources and panels",
    "hardening": "beam hardening",
}
_SETTINGS = {
    "iterations": "Iterations",
    "rounds": "Rounds of refinement",
    "seconds": "Time allowed, s",
    "fast": "Quick look",
    "published": "The authors' budget",
    "beam_hardening": "Stated beam hardening",
    "force": "Forced past the geometry check",
    "seed": "Seed",
}
_ABLATIONS = {
    "new_views": "New views",
    "labels": "Pseudo-labels",
    "pseudo_weight": "Weight of pseudo-labels",
    "smoothing": "Factor on smoothing",
}


def has_an_axis(scan: Scan) -> bool:
    """A helix has one too."""
    return isinstance(scan.geometry, TurntableGeometry) or is_turntable(scan.geometry, scan.unknowns)


def geometry_table(given: Scan, used: Geometry) -> list[list[str]]:
    turns = has_an_axis(given)
    before, after = (
        _distances(each, turns) | _of_the_detector(each) | (_of_the_turntable(each) if turns else _places(each))
        for each in (given.geometry, used)
    )
    rows = [[name, value, after[name] if after[name] != value else "same"] for name, value in before.items()]
    return [["", "As stated", "As used"], *rows]


def _distances(geometry: Geometry, turns: bool) -> dict[str, str]:
    """Medians over the views."""
    if geometry.beam == "parallel":
        return {"Beam": "parallel"}
    point, axis = _axis(geometry) if turns else (np.array(field_of_view(geometry).centre), np.zeros(3))
    rays = geometry.source - point
    to_object = np.median(np.linalg.norm(rays - np.outer(rays @ axis, axis), axis=1))
    return {
        "Source to axis" if turns else "Source to the middle of the field": f"{to_object:.5g} mm",
        "Source to detector": f"{np.median(geometry.detector_distance):.5g} mm",
    }


def _of_the_detector(geometry: Geometry) -> dict[str, str]:
    sides = dict.fromkeys(f"{side:.4g}" for side in np.median(geometry.pitch, axis=0))
    return {
        "Detector, after any binning": "{} rows x {} columns".format(*geometry.detector_shape),
        "Pixel, after any binning": " x ".join(sides) + " mm",
    }


def _places(geometry: Geometry) -> dict[str, str]:
    return {"Sources": str(geometry.sources().max() + 1), "Panels": str(geometry.panels().max() + 1)}


def _axis(geometry: Geometry) -> tuple[Floats, Floats]:
    """Where it meets the central plane, and its direction."""
    orbit = None if isinstance(geometry, TurntableGeometry) else fit_orbit(geometry)
    return (orbit.centre, orbit.axis) if orbit else (np.zeros(3), np.eye(3)[2])


def _of_the_turntable(geometry: Geometry) -> dict[str, str]:
    """As a scan.toml would state them."""
    point, axis = _axis(geometry)
    horizontal = bool(lies_on_its_side(geometry))
    # [view, along the axis or across it], in mm on the detector from its middle.
    ends = np.stack(geometry.locate([point, point + geometry.pitch.min() * axis])[:2], 1)
    ends = (ends - (np.array(geometry.detector_shape)[:, None] - 1) / 2) * geometry.pitch[..., None]
    middle, onward = np.moveaxis(ends[:, ::-1] if horizontal else ends, 2, 0)
    lean = np.arctan(np.median((onward - middle)[:, 1] / (onward - middle)[:, 0]))
    level, offset = np.median(middle, 0) @ [[np.cos(lean), -np.sin(lean)], [np.sin(lean), np.cos(lean)]]
    ways = ("right", "left"), ("down", "up")
    across, along = ways[::-1] if horizontal else ways
    rows = {
        "Axis in the images": "horizontal" if horizontal else "vertical",
        "Centre of rotation, from the detector's middle": _signed(offset, "mm", across),
        "Central plane, from the detector's middle": _signed(level, "mm", along),
        "Roll": _signed(np.degrees(-lean if horizontal else lean), "degrees", ("anticlockwise", "clockwise")),
    }
    if len(geometry) > 1:
        sideways = geometry.unit_steps[:-1, int(not horizontal)]
        travel = np.median((np.diff(geometry.source, axis=0) * sideways).sum(1))
        rows["The object's near side moves"] = across[int(travel > 0)]
        steps = np.diff(np.degrees(np.unwrap(angles_of(geometry))))
        rows["Angles"] = f"{abs(steps.sum()):.5g} degrees from first to last, in steps of {_spread(np.abs(steps))}"
    return rows


def _signed(value: float, unit: str, ways: tuple[str, str]) -> str:
    return f"{abs(value):.3g} {unit} {ways[int(value < 0)]}" if round(value, 4) else f"0 {unit}"


def _spread(values: Floats) -> str:
    return " to ".join(dict.fromkeys(f"{end:.3g}" for end in (values.min(), values.max())))


def views_in_words(numbers: Sequence[int] | np.ndarray) -> str:
    """`numbers` count from 0, and the words from 1."""
    steps = set(np.diff(numbers).tolist())
    if len(numbers) > 3 and len(steps) == 1:
        return f"{numbers[0] + 1} to {numbers[-1] + 1}" + ("" if steps == {1} else f", in steps of {steps.pop()}")
    return ", ".join(str(number + 1) for number in numbers)


def in_words(names: Iterable[str]) -> str:
    """Unknowns or corrections."""
    return ", ".join(_WORDS.get(name, name) for name in sorted(names))


def settings_rows(record: Mapping[str, Any], grid: Grid) -> Iterator[tuple[str, str]]:
    """Only those that had a part in the run."""
    settings = record["settings"]
    yield "Method", record["method"]
    yield "Volume", str(grid)
    yield "Its centre, x, y, z", ", ".join(f"{round(at, 4) + 0:g}" for at in grid.centre) + " mm"
    yield "Corrections sought", in_words(settings["corrections"]) or "none"
    yield from ((label, _plain(settings[name])) for name, label in _SETTINGS.items() if settings[name])
    changed = {name: value for name, value in settings["variant"].items() if value != getattr(Variant, name)}
    yield from ((_ABLATIONS[name], _plain(value)) for name, value in changed.items())
    if record["tv_weight"]:
        yield "TV weight", f"{record['tv_weight']:.3g} of the typical attenuation"
    if record["kept_share"] is not None:
        yield "Kept of the network's change to tv", f"{100 * record['kept_share']:.0f} %"
    if weights := record["weights"]:
        yield "The network's weights", f"{weights['name']}, SHA-256 {weights['sha256']}"
    yield "Ran on", "a CPU" if settings["device"] == "cpu" else "a GPU"
    yield "Versions", ", ".join(f"{name} {version(name)}" for name in ("diffnaf", "torch", "numba", "numpy"))


def _plain(value: object) -> str:
    return "yes" if value is True else str(value)
