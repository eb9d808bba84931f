"""The scintillator's blur, from the spectrum of the noise in air. It blurs the photons' noise as it does shadows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn
from scipy.optimize import minimize, minimize_scalar

from diffnaf.core.arrays import deviation, every_nth, in_shadow, roughness
from diffnaf.core.scan import Scan
from diffnaf.inverse.physics import Physics, blur_transfer

_SIDE = 16
_MOST_PAIRS, _VIEWS_FOR_SHADOWS = 24, 4
_FEWEST_PATCHES = 12
_AIR = 0.05  # of the large line integrals
_LOWEST_MODE = 3  # below it lie the beam's drift and the object's halos
_LOUD = 1.6  # times the usual patch's power: an outline, or a hit on the sensor
LEAST_WHITE_NOISE = 0.005  # of the loudest mode: rays through matter have more than those through air
_BLUR, _LOG_MATTER = (0.2, 2.5), (-4, 10)  # the first in pixels
_LOG_WHITE = (-12, 1)
_MOST_WHITE_NOISE = 0.13  # in air most noise is the photons', so with more, something else has been smoothed
_QUIETEST_AIR = 0.2  # of the noise power in the shadows
_SIGNIFICANT = 25.0  # twice the gain in log likelihood


def detector_blur(scan: Scan) -> Physics:
    """A lower bound, since the focal spot blurs without noise. With white noise or no air, there is none."""
    patches = _noise_patches(scan)
    if len(patches) < _FEWEST_PATCHES:
        return Physics()
    powers = dctn(patches, axes=(1, 2), norm="ortho") ** 2
    modes = np.hypot(*np.indices((_SIDE, _SIDE)))
    used = modes >= _LOWEST_MODE
    # Chosen by the modes that are not fitted, so that the choice does not shape the spectrum.
    powers = powers[np.argsort(powers[:, ~used].sum(1))[: max(len(powers) // 2, _FEWEST_PATCHES)]][:, used]
    powers = powers[powers.mean(1) <= _LOUD * np.median(powers.mean(1))]
    spectrum, pitch = powers.mean(0), np.median(scan.geometry.pitch, 0)
    # Air that was clipped or smoothed has lost its noise. Otherwise it has the most, since it has the most photons.
    if not spectrum.all() or np.median(spectrum) < _QUIETEST_AIR * _finest_noise_in_shadows(scan) ** 2:
        return Physics()
    spectrum += LEAST_WHITE_NOISE * spectrum.max()

    def misfit(blur: float, log_white: float, log_matter: float) -> float:
        """Whittle's likelihood, for the best level of the noise. Faint matter adds a falling power law."""
        rows, columns = (_mode_powers(blur * pitch.min() / side) for side in pitch)
        model = np.outer(rows, columns)[used] * (1 + np.exp(log_matter) * modes[used] ** -3) + np.exp(log_white)
        return float(len(powers) * (np.log(model).sum() + used.sum() * np.log((spectrum / model).mean())))

    sharp = minimize_scalar(lambda log_matter: misfit(0, -np.inf, log_matter), bounds=_LOG_MATTER)
    best = minimize(lambda x: misfit(*x), [0.6, -5, 0], method="Nelder-Mead", bounds=[_BLUR, _LOG_WHITE, _LOG_MATTER])
    if sharp.fun - best.fun < _SIGNIFICANT or np.exp(best.x[1]) > _MOST_WHITE_NOISE:
        return Physics()
    return Physics(blur=float(best.x[0] * pitch.min()), white_noise=max(float(np.exp(best.x[1])), LEAST_WHITE_NOISE))


def _mode_powers(blur: float) -> np.ndarray:
    """The power in each cosine of a patch's side, for white noise so blurred. A short patch leaks between them."""
    frequencies = np.linspace(0, 0.5, 4 * _SIDE, endpoint=False) + 1 / (16 * _SIDE)
    waves = np.exp(2j * np.pi * np.outer(frequencies, np.arange(_SIDE)))
    leaks = np.abs(dctn(waves, axes=1, norm="ortho")) ** 2
    return blur_transfer(frequencies, blur) ** 2 @ leaks / len(frequencies)


def _finest_noise_in_shadows(scan: Scan) -> float:
    """As a share of the empty beam."""
    scan = scan[every_nth(len(scan), _VIEWS_FOR_SHADOWS)]
    light = np.where(
        in_shadow(scan.line_integrals) & (scan.weights > 0), np.exp(-scan.line_integrals.clip(min=0)), np.nan
    )
    return deviation(roughness(light))


def _noise_patches(scan: Scan) -> np.ndarray:
    """Differences between neighbouring views where both show air, so that the detector's own pattern drops out."""
    if len(scan) < 2 or min(scan.geometry.detector_shape) < _SIDE:
        return np.empty((0, _SIDE, _SIDE))
    firsts = np.arange(len(scan) - 1)[every_nth(len(scan) - 1, _MOST_PAIRS)]
    one, other = scan[firsts], scan[firsts + 1]

    def patches(images: np.ndarray) -> np.ndarray:
        return sliding_window_view(images, (_SIDE, _SIDE), (1, 2))[:, ::_SIDE, ::_SIDE]

    matter = in_shadow(patches(np.maximum(one.line_integrals, other.line_integrals)).mean((3, 4)), _AIR)
    usable = patches((one.weights > 0) & (other.weights > 0)).all((3, 4))
    return patches(one.line_integrals - other.line_integrals)[usable & ~matter]
