"""One slice for each of several centres of rotation, and how to state the one that is sharpest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry, Orbit
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import upright_geometry
from diffnaf.core.scan import Scan
from diffnaf.core.volume import Volume
from diffnaf.io.scans import Source
from diffnaf.io.text import read_text
from diffnaf.methods.single_slices import backprojected
from diffnaf.runtime.progress import quiet

_COUNT = 15
_USUAL_STEP = 0.008  # of the detector's width


@dataclass(frozen=True)
class Sweep:
    """A slice across `axis` for each of the `offsets`. They and the `stated` one are values of axis_offset, in mm.

    `file` is the scan.toml that can state one, if the scan has such a file.
    """

    offsets: Sequence[float]
    slices: Sequence[Volume]
    axis: int
    stated: float
    file: Path | None

    @property
    def captions(self) -> list[str]:
        """For each slice, its line for a scan.toml."""
        return [f'axis_offset = "{offset:.10g} mm"' for offset in self.offsets]

    @property
    def advice(self) -> str:
        stated = f"The centre of rotation is stated at {self.stated:.4g} mm."
        if self.file:
            return f"{stated} Put the sharpest slice's line into {self.file}, in place of any axis_offset there."
        return (
            f"{stated} If another slice is sharper, reconstruct with `calibrate` offset, or describe the scan as a "
            "circle in a scan.toml with that slice's line."
        )


def swept(
    source: Scan | Source,
    stated: Geometry,
    sample: Scan,
    orbit: Orbit | None,
    plane: Grid,
    between: bool | tuple[float, float],
) -> Sweep:
    """`sample` has some of the `stated` views, upright and binned, which may have moved the image's middle."""
    if orbit is None or "sources" in sample.unknowns:
        raise InputError(
            "Only a turntable's circular scan has a centre of rotation to `sweep`. Leave that out: a stationary "
            "scanner's sources, and a helix's axis, are calibrated as it is reconstructed."
        )
    stated = upright_geometry(stated)
    now, width = _axis_offset(stated, orbit), stated.detector_shape[1] * float(np.median(stated.pitch[:, 1]))
    offsets = _offsets(now, width, between)
    with quiet():
        (found,) = backprojected(sample, orbit, [plane], (offsets - now).tolist())
    slices = [Volume(values, plane, {"unit": "1/mm"}) for values in found]
    file = _file_to_edit(source) if isinstance(source, Source) else None
    return Sweep(offsets.tolist(), slices, int(np.abs(orbit.axis).argmax()), now, file)


def _axis_offset(geometry: Geometry, orbit: Orbit) -> float:
    """From the image's middle to the centre of rotation, at right angles to the axis, the way that columns grow."""
    row, column, _ = geometry.locate([orbit.centre])
    middle = (np.array(geometry.detector_shape) - 1) / 2
    aside = (row - middle[0]) * geometry.row_step + (column - middle[1]) * geometry.column_step
    across = geometry.column_step - np.outer(geometry.column_step @ orbit.axis, orbit.axis)
    return round(float(np.median((aside * across).sum(1) / np.linalg.norm(across, axis=1))), 6) + 0.0


def _offsets(stated: float, width: float, between: bool | tuple[float, float]) -> Floats:
    """Round numbers, so that each line states exactly what its slice shows."""
    if isinstance(between, bool):
        step = float(f"{_USUAL_STEP * width:.1g}")
        low, high = step * (round(stated / step) + np.array([-1, 1]) * (_COUNT // 2))
    else:
        low, high = sorted(between)
        if not (-width / 2 < low < high < width / 2 and high - low > 1e-5 * width):
            raise InputError(
                f"A sweep runs between two different places on the detector, within {width / 2:.4g} mm of its "
                f"middle. Give others than {low:g} and {high:g}."
            )
    offsets, step = np.linspace(low, high, _COUNT, retstep=True)
    return offsets.round(1 - int(np.floor(np.log10(step)))) + 0.0


def _file_to_edit(source: Source) -> Path | None:
    from diffnaf.io.scan_keys import read_keys  # pydantic is slow to import

    described = source.description
    if described.format != "scan.toml" or described.facts["layout"] != "circle":
        return None
    return None if read_keys(described.path, read_text(described.path)).calibrated else described.path
