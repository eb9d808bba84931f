"""A run, written as the command or the Python call that makes it."""

import os
import shlex
import subprocess
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.pipeline.job import Job

# The arguments of a public call. Those of files, and of a series, have "scans" and "output"; a series has "series".
Asked = Mapping[str, Any]
Place = str | os.PathLike[str]

_DEFAULTS = dict.fromkeys(["views", "values", "calibrate", "water", "difference", "report"]) | {
    option.name: option.default for option in fields(Job) if option.name not in ("checkpoints", "progress", "observer")
}
_FILES = ("weights", "prior", "start", "difference", "report")


def command_for(asked: Asked) -> str:
    """The command where that can say it all, and otherwise Python."""
    options: dict[str, Any] = {
        name: _local(value) if name in _FILES and isinstance(value, str | os.PathLike) else value
        for name, default in _DEFAULTS.items()
        if (value := asked.get(name)) is not None and (default is None or value != default)
    }
    if not is_of_files(asked):
        return _in_python(asked, options)
    grid = options.get("grid")
    if (
        "variant" in options
        or any(isinstance(value, Volume) for value in options.values())
        or (grid and np.ptp(grid.voxel))
    ):
        return _in_python(asked, options)
    if grid := options.pop("grid", None):
        options.pop("size", None)
        options |= {"voxel": grid.voxel[0], "centre": grid.centre, "extent": grid.extent}
    return command_line([*map(_local, asked["scans"])], _local(asked["output"]), bool(asked.get("series")), **options)


def command_line(scans: Place | list[Place], output: Place, series: bool = False, **options: Any) -> str:
    """The command that equals `reconstruct_files` or `reconstruct_series` with these options."""
    places = [os.fspath(scan) for scan in (scans if isinstance(scans, list) else [scans])]
    return _in_a_shell(
        "reconstruct", *places, "-o", os.fspath(output), *_flags({"series": True} | options if series else options)
    )


def inspection_for(asked: Asked) -> str | None:
    if not is_of_files(asked):
        return None
    return _in_a_shell("inspect", _local(asked["scans"][0]), *_flags({"picture": "layout.png"}))


def is_of_files(asked: Asked) -> bool:
    return "scans" in asked and not any(isinstance(scan, Scan) for scan in asked["scans"])


def _in_a_shell(*words: str) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["diffnaf", *words])


def _flags(options: Asked) -> Iterator[str]:
    for name, value in options.items():
        yield "--" + name.replace("_", "-")
        if name in ("calibrate", "corrections"):
            yield ",".join(sorted(value)) or "none"
        elif name in ("centre", "extent"):
            yield from (repr(float(number)) for number in np.broadcast_to(value, 3))
        elif value is not True:
            yield str(value)


def _in_python(asked: Asked, options: dict[str, Any]) -> str:
    if "scans" in asked:
        call = "reconstruct_series" if asked.get("series") else "reconstruct_files"
        scans = repr([_local(scan) for scan in asked["scans"]]) if is_of_files(asked) else "frames"
        first = [scans, repr(_local(asked["output"]))]
    else:
        call, unknowns = "reconstruct", options.pop("calibrate", None)
        first = [f"diffnaf.calibrate(scan, {sorted(unknowns)})" if unknowns else "scan"]
    return f"diffnaf.{call}({', '.join([*first, *(f'{name}={_literal(name, options[name])}' for name in options)])})"


def _literal(name: str, value: Any) -> str:
    if isinstance(value, Grid) or name == "variant":
        return f"diffnaf.{value!r}"
    if name in ("calibrate", "corrections"):
        return repr(sorted(value))
    if name in ("prior", "start") and not isinstance(value, str):
        return name
    is_numeric = isinstance(value, np.generic | Collection) and not isinstance(value, str)
    return repr(np.asarray(value).tolist() if is_numeric else str(value) if name == "device" else value)


def _local(place: str | os.PathLike[str]) -> str:
    """From the working folder. Of a path outside it only the name is told, since a page may be passed on."""
    path = Path(os.path.abspath(place))  # noqa: PTH100 (a link keeps its name)
    text = str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name
    return f".{os.sep}{text}" if text.startswith("-") else text
