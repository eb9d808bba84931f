"""Scanners, objects and a counting detector, for comparing prepared views with exact ones."""

from functools import cache

import exact
import numpy as np

from diffnaf import Geometry, prepare_scan

AIR = 40000
TURN = np.arange(16) * 22.5
UPRIGHT = exact.turntable(TURN, (56, 72), 1.4)
SCANNERS = {
    "turntable": UPRIGHT,
    "six views": exact.turntable(np.arange(6) * 60, (56, 72), 1.4),
    "one row": exact.turntable(TURN, (1, 144), 0.7),
    "on its side": UPRIGHT.transposed(),
    "short arc": exact.turntable(np.linspace(-20, 20, 9), (56, 72), 1.4),
    "stationary": exact.stationary(),
}


def spread(cases, scanners=tuple(SCANNERS), each=2):
    """Each case with a few of the scanners or other variants, taken in turn: all pairs would take too long."""
    return [
        (case, scanners[(each * number + k) % len(scanners)]) for number, case in enumerate(cases) for k in range(each)
    ]


def ball(attenuation, centre, *radii):
    return attenuation, centre, radii * (3 // len(radii)), (0, 0, 0)


BODY = tuple(exact.ELLIPSOIDS)
INSERTS = BODY[1:]


@cache
def true(scanner="turntable", parts=BODY, rays_across=2):
    return exact.line_integrals(SCANNERS[scanner], parts, rays_across)


def counts(line_integrals, air=AIR, top=65535):
    return np.random.default_rng(0).poisson(air * np.exp(-line_integrals)).clip(0, top).astype(np.uint16)


def even(scanner="turntable", level=AIR):
    return np.full(SCANNERS[scanner].detector_shape, level, float)


def places(scanner="turntable"):
    """Down and across the detector, from -1 to 1."""
    rows, columns = SCANNERS[scanner].detector_shape
    return np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in (rows, columns)), indexing="ij")


def prepared(images, scanner="turntable", **detector):
    return prepare_scan(SCANNERS[scanner] if not isinstance(scanner, Geometry) else scanner, images, **detector)


def assert_matches(scan, expected, within=0.01, kept=0.99):
    """The mean error in each patch of 8 by 8 pixels, over the highest line integral, and the unmasked share."""
    usable = scan.weights > 0
    assert usable.shape == expected.shape
    assert usable.mean() >= kept, (usable.mean(), scan.notes)
    errors = np.where(usable, scan.line_integrals - expected, 0)
    for axis in 1, 2:
        errors, usable = (np.add.reduceat(a, np.arange(0, a.shape[axis], 8), axis, float) for a in (errors, usable))
    worst = np.abs(errors / np.maximum(usable, 8)).max() / np.percentile(expected, 99.9)
    assert worst < within, (worst, scan.notes)
