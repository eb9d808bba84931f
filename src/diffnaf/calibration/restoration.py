"""Find what the scanner's physics did to a scan, and undo it."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter

from diffnaf.calibration import beam
from diffnaf.calibration.detector_blur import detector_blur
from diffnaf.calibration.rough_fit import FEWEST_VIEWS
from diffnaf.core.arrays import in_shadow
from diffnaf.core.resolution import upright
from diffnaf.core.scan import Scan
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.physics import Physics
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.truncation import is_truncated
from diffnaf.runtime.settings import Settings

_FAINTEST_RAY = 0.15  # of the largest weight
_DEEP_SHADOW, _MARGIN = 0.6, 0.08  # of the large line integrals, and of the detector's side


def restored(problem: Problem, settings: Settings) -> tuple[Problem, Physics]:
    """With the scan's `corrections` made. The shadows keep their sum, since hardening leaves the scale open."""
    scan = problem.scan
    if not scan.corrections:
        return problem, Physics()
    sample = scan[problem.sampled]
    physics = detector_blur(sample) if "blur" in scan.corrections else Physics()
    if (of_the_beam := scan.corrections - {"blur"}) and is_truncated(upright(sample)):
        scan = scan.noting("Beam hardening and scatter are left: in truncated views, matter outside passes for them.")
    elif of_the_beam and len(scan) >= FEWEST_VIEWS:
        found = beam.beam_physics(CoarseLevel(_well_measured(sample), beam.SIZE, settings.device), of_the_beam)
        physics = replace(found, blur=physics.blur, white_noise=physics.white_noise)
    if physics == Physics():
        return problem.with_scan(scan.needing(())), physics
    undone, shadow = physics.undone(scan), in_shadow(sample.line_integrals)
    before, after = sample.line_integrals[shadow], undone.line_integrals[problem.sampled][shadow]
    if any(physics.hardening) or physics.scatter:
        undone.line_integrals[:] *= before.sum(dtype=float) / after.sum(dtype=float)
    notes = _notes(physics, before, after, scan.geometry.pitch.min())
    return problem.with_scan(undone.needing(()).noting(*notes)), physics


def _well_measured(scan: Scan) -> Scan:
    """Without what reads low for other reasons: starved rays, and steep shadows blurred under uneven weights."""
    starved = (scan.weights < _FAINTEST_RAY * scan.weights.max()) & in_shadow(scan.line_integrals, _DEEP_SHADOW)
    near = maximum_filter(starved, int(_MARGIN * max(scan.geometry.detector_shape)) | 1, axes=(1, 2))
    return replace(scan, weights=(scan.weights > 0) & ~near)


def _notes(physics: Physics, before: np.ndarray, after: np.ndarray, pixel: float) -> list[str]:
    notes = [f"Undid a detector blur of {physics.blur / pixel:.2g} pixels."] if physics.blur else []
    if names := ["beam hardening"] * any(physics.hardening) + ["scatter"] * bool(physics.scatter):
        thick = in_shadow(before, 0.8)
        thin = ~in_shadow(before, 0.4)
        gains = [after[rays].sum() / before[rays].sum() if rays.any() else 1 for rays in (thick, thin)]
        notes.append(
            f"Corrected {' and '.join(names)}, by which thick paths read "
            f"{100 * (1 - gains[1] / gains[0]):.0f} % low beside thin ones. The volume's mean is as measured."
        )
    return notes
