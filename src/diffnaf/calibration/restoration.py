"""Find what the scanner's physics did to a scan, and undo it."""

from dataclasses import replace

import numpy as np

from diffnaf.calibration import beam
from diffnaf.calibration.detector_blur import detector_blur
from diffnaf.calibration.steps import FEWEST_VIEWS
from diffnaf.core.arrays import in_shadow
from diffnaf.inverse.physics import Physics
from diffnaf.inverse.problem import Problem


def restored(problem: Problem) -> tuple[Problem, Physics]:
    """With the scan's `corrections` made. The line integrals keep their sum, since hardening leaves the scale open."""
    scan, sample = problem.scan, problem.scan[problem.sampled]
    physics = detector_blur(sample) if "blur" in scan.corrections else Physics()
    if scan.corrections - {"blur"} and len(scan) >= FEWEST_VIEWS:
        found = beam.beam_physics(problem.coarse(beam.SIZE), scan.corrections)
        physics = replace(found, blur=physics.blur, white_noise=physics.white_noise)
    if physics == Physics():
        return problem.with_scan(scan.needing(())), physics
    undone = physics.undone(scan)
    if any(physics.hardening) or physics.scatter:
        undone.line_integrals[:] *= scan.line_integrals.sum(dtype=float) / undone.line_integrals.sum(dtype=float)
    notes = _notes(physics, sample.line_integrals, undone.line_integrals[problem.sampled], scan.geometry.pitch.min())
    return problem.with_scan(undone.needing(()).noting(*notes)), physics


def _notes(physics: Physics, before: np.ndarray, after: np.ndarray, pixel: float) -> list[str]:
    notes = [f"Undid a detector blur of {physics.blur / pixel:.2g} pixels."] if physics.blur else []
    if names := ["beam hardening"] * any(physics.hardening) + ["scatter"] * bool(physics.scatter):
        thick = in_shadow(before, 0.8)
        thin = in_shadow(before) & ~in_shadow(before, 0.4)
        gains = [after[rays].sum() / before[rays].sum() if rays.any() else 1 for rays in (thick, thin)]
        notes.append(
            f"Corrected {' and '.join(names)}, by which thick paths read "
            f"{100 * (1 - gains[1] / gains[0]):.0f} % low beside thin ones. The volume's mean is as measured."
        )
    return notes
