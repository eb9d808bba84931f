"""How a tube's beam hardens in a material, from the tables of Elam, Ravel and Sieber (2002) in xraydb."""

from collections.abc import Iterable

import numpy as np

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats

_SOFT_END = 0.5  # the line integral by which the spectrum's soft end is spent
_VOLTAGES = (10, 800)  # kV; the tables end there
_WINDOW = ("aluminum", 0.5)  # mm; about what a tube's own window and the detector's cover stop
_DEEPEST = 4.0  # few readings are larger
_OTHER_NAMES = {"aluminium": "aluminum", "steel": "iron", "acrylic": "pmma", "glass": "silica", "tissue": "water"}


def hardening_terms(readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A reading m stands for the line integral m + a m² + b (m - (1 - exp(-2 m)) / 2). These multiply a and b."""
    matter = readings.clip(min=0)
    return matter**2, matter + _SOFT_END * np.expm1(-matter / _SOFT_END)


def hardening_of(voltage: float, material: str, filters: Iterable[tuple[str, float]] = ()) -> tuple[float, float]:
    """The (a, b) of Kramers' spectrum at this voltage in kV, behind filters of so many mm, for a detector of energy.

    A material is a name, such as "aluminium" or "water", or a chemical formula. A filter's formula is an element's.
    """
    from scipy.optimize import nnls

    if not _VOLTAGES[0] <= voltage <= _VOLTAGES[1]:
        raise InputError(f"The voltage must be from {_VOLTAGES[0]} to {_VOLTAGES[1]} kV, not {voltage:g}.")
    energies = np.linspace(0.05, 1, 120, endpoint=False) * voltage
    stopped = sum(_per_mm(name, energies) * thickness for name, thickness in (_WINDOW, *filters))
    spectrum = (voltage - energies) * np.exp(np.min(stopped) - stopped)
    spectrum /= spectrum.sum()
    relative = _per_mm(material, energies, density=1.0)
    relative /= relative @ spectrum
    paths = np.geomspace(1e-3, 1e3, 2000)
    readings = np.linspace(0, _DEEPEST, 80)
    paths = np.interp(readings, -np.log((np.exp(-np.outer(paths, relative)) @ spectrum).clip(min=1e-300)), paths)
    # The scale is free, since the very softest rays would otherwise set it.
    scale, bulk, soft = nnls(np.stack([readings, *hardening_terms(readings)], 1), paths)[0]
    return float(bulk / scale), float(soft / scale)


def _per_mm(name: str, energies: Floats, density: float | None = None) -> Floats:
    import xraydb

    try:
        return xraydb.material_mu(_OTHER_NAMES.get(name.lower(), name), 1000 * energies, density) / 10
    except (ValueError, Warning) as error:
        raise InputError(
            f"Unknown material '{name}'. Give a name, such as aluminium, steel, copper, water or pmma"
            + (", or a chemical formula." if density else ".")
        ) from error
