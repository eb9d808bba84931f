"""Find what the scanner's physics did to a scan, and undo it."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from diffnaf.calibration import beam
from diffnaf.calibration.detector_blur import LEAST_WHITE_NOISE, detector_blur
from diffnaf.calibration.rough_fit import FEWEST_VIEWS
from diffnaf.calibration.source_spectra import source_scales
from diffnaf.core.arrays import in_shadow
from diffnaf.core.resolution import upright
from diffnaf.core.scan import Known, Scan
from diffnaf.inverse.level import CoarseLevel
from diffnaf.inverse.physics import Physics
from diffnaf.inverse.problem import Problem
from diffnaf.inverse.truncation import is_truncated
from diffnaf.runtime.settings import Settings

_FAINTEST_RAY = 0.15  # of the largest weight
_STRAY_PIXELS = 0.002  # of the detector's edge
_DEEP_SHADOW, _MARGIN = 0.6, 0.08  # of the large line integrals, and of the detector's side


def restored(problem: Problem, settings: Settings, own_spectra: bool = False) -> tuple[Problem, Physics]:
    """With the scan's `corrections` made. With `own_spectra`, the views come from several tubes."""
    if "hardening" not in problem.scan.corrections:
        return _restored(problem, settings, ())
    if problem.scan.known.source_scales:
        return _with_known_spectra(problem, settings)
    if not own_spectra:
        return _restored(problem, settings, ())
    # The tubes' differences would pass for hardening, and hardening for them, so they are found before and after it.
    problem, physics = _restored(problem, settings, source_scales(problem))
    if not (scales := source_scales(problem)):
        return problem, physics
    note = f"Evened out the sources' spectra, by which their line integrals differed by {100 * np.std(scales):.2g} %."
    return problem.with_scan(Physics(scales=scales).undone(problem.scan).noting(note)), replace(physics, scales=scales)


def scanners_own(problem: Problem, own_spectra: bool) -> tuple[Known, list[str]]:
    """What holds for other objects too, and notes on it. Hardening and scatter depend on the object's matter."""
    scan, known, notes = problem.scan, problem.scan.known, []
    if "blur" in scan.corrections and (blur := _blur_of(scan[problem.sampled]).blur):
        known = replace(known, blur=blur)
        notes.append(f"The detector's blur is {blur / scan.geometry.pitch.min():.2g} pixels.")
    if own_spectra and "hardening" in scan.corrections and len(scan) >= FEWEST_VIEWS:
        shadow = in_shadow(scan.line_integrals)
        is_whole = max(shadow[:, [0, -1]].mean(), shadow[..., [0, -1]].mean()) < _STRAY_PIXELS
        # Scales of 1 still tell later scans that each source has its own.
        rows = np.column_stack([scan.geometry.source, source_scales(problem, is_whole) or np.ones(len(scan))])
        rows = rows[np.unique(scan.geometry.sources(), return_index=True)[1]]
        known = replace(known, source_scales=tuple(map(tuple, rows.tolist())))
        notes.append(f"The sources' spectra make their line integrals differ by {100 * rows[:, 3].std():.2g} %.")
    return known, notes


def _with_known_spectra(problem: Problem, settings: Settings) -> tuple[Problem, Physics]:
    """How much the spectra matter depends on the material too, so what the known scales leave is still sought."""
    scan, table = problem.scan, np.array(problem.scan.known.source_scales)
    scales = table[KDTree(table[:, :3]).query(scan.geometry.source)[1], 3]
    evened = Physics(scales=tuple(scales.tolist())).undone(scan).knowing(replace(scan.known, source_scales=None))
    problem, physics = restored(problem.with_scan(evened), settings, own_spectra=True)
    return problem, replace(physics, scales=tuple((scales * (physics.scales or 1)).tolist()))


def _restored(problem: Problem, settings: Settings, scales: tuple[float, ...]) -> tuple[Problem, Physics]:
    """The shadows keep their sum, since hardening leaves the scale open. `scales` only help to find it."""
    scan, wanted = problem.scan, problem.scan.corrections
    if not wanted:
        return problem, Physics()
    sample, stated = scan[problem.sampled], scan.known.hardening if "hardening" in wanted else None
    first = replace(_blur_of(sample) if "blur" in wanted else Physics(), hardening=stated or (0.0, 0.0))
    found, sought = Physics(), wanted - ({"blur", "hardening"} if stated else {"blur"})
    if sought and is_truncated(upright(sample)):
        names = " and ".join(sorted(sought))
        scan = scan.noting(f"Did not estimate {names}: in truncated views, matter outside passes for cupping.")
    elif sought and len(scan) >= FEWEST_VIEWS:
        sampled = tuple(scales[view] for view in problem.sampled if scales)
        views = _well_measured(Physics(first.hardening, scales=sampled).undone(sample))
        found = beam.beam_physics(CoarseLevel(views, beam.SIZE, settings.device), sought, bool(scales))
    physics = replace(found, hardening=stated or found.hardening, blur=first.blur, white_noise=first.white_noise)
    if physics == Physics():
        return problem.with_scan(scan.needing(())), physics
    # What was found beyond a stated hardening was found in views without that.
    undone = found.undone(first.undone(scan)) if stated else physics.undone(scan)
    shadow = in_shadow(sample.line_integrals)
    before, after = sample.line_integrals[shadow], undone.line_integrals[problem.sampled][shadow]
    if (any(physics.hardening) or physics.scatter) and shadow.any():
        undone.line_integrals[:] *= before.sum(dtype=float) / after.sum(dtype=float)
    notes = _notes(physics, before, after, scan.geometry.pitch.min())
    return problem.with_scan(undone.needing(()).noting(*notes)), physics


def _blur_of(scan: Scan) -> Physics:
    if scan.known.blur is None:
        return detector_blur(scan)
    if not scan.known.blur:
        return Physics()
    # The share of white noise depends on each scan's dose.
    return Physics(blur=scan.known.blur, white_noise=detector_blur(scan).white_noise or LEAST_WHITE_NOISE)


def _well_measured(scan: Scan) -> Scan:
    """Without what reads low for other reasons: starved rays, and steep shadows blurred under uneven weights."""
    starved = (scan.weights < _FAINTEST_RAY * scan.weights.max()) & in_shadow(scan.line_integrals, _DEEP_SHADOW)
    near = maximum_filter(starved, int(_MARGIN * max(scan.geometry.detector_shape)) | 1, axes=(1, 2))
    return replace(scan, weights=(scan.weights > 0) & ~near)


def _notes(physics: Physics, before: np.ndarray, after: np.ndarray, pixel: float) -> list[str]:
    notes = [f"Undid a detector blur of {physics.blur / pixel:.2g} pixels."] if physics.blur else []
    if (names := ["beam hardening"] * any(physics.hardening) + ["scatter"] * bool(physics.scatter)) and len(before):
        thick = in_shadow(before, 0.8)
        thin = ~in_shadow(before, 0.4)
        gains = [after[rays].sum() / before[rays].sum() if rays.any() else 1 for rays in (thick, thin)]
        notes.append(
            f"Corrected {' and '.join(names)}, by which thick paths read "
            f"{100 * (1 - gains[1] / gains[0]):.0f} % low beside thin ones. The volume's mean is as measured."
        )
    return notes
