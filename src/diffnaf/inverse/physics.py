"""What a real scanner does to the line integrals p of an ideal one, and how to undo it.

In the beam's order: it hardens, the focal spot blurs it, the object scatters, the scintillator blurs, and light
spreads as glare.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dctn, idctn
from scipy.ndimage import gaussian_filter
from scipy.special import entr
from torch.nn.functional import interpolate

from diffnaf.core.geometry import Floats, Geometry
from diffnaf.core.scan import Images, Scan
from diffnaf.core.spectrum import hardening_terms
from diffnaf.inverse.truncation import filled

OPAQUE = 20.0  # a line integral that no detector could measure
_SAMPLES_PER_WIDTH = 3
_SCATTER_ROUNDS = 2
_LEAST_PRIMARY = 0.15  # of what a pixel reads
_PIXELS_PER_BATCH = 2**22


class Halo(NamedTuple):
    """A share of some image, spread by a Gaussian whose deviation on the detector is `width` mm."""

    share: float
    width: float


@dataclass(frozen=True)
class Physics:
    """The default is an ideal scanner.

    A reading m stands for p = m + a m² + b (m - (1 - exp(-2 m)) / 2), where `hardening` is (a, b). `scatter` adds
    halos of -t ln t to the transmission t, and `glare` moves shares of t into halos. `blur` is the scintillator's
    deviation in mm, `white_noise` the noise power that it does not blur over the power that it does, and `air` the
    reading that the empty beam has. `scales` multiply each view's line integrals, as its source's spectrum does.

    Two more are only simulated. `focal_blur` is the focal spot's deviation on the detector, in mm. A second, dense
    material hardens the beam further: its line integral d reads ln(1 + c d) / c, where c is `dense_hardening`.
    """

    hardening: tuple[float, float] = (0.0, 0.0)
    scatter: tuple[Halo, ...] = ()
    glare: tuple[Halo, ...] = ()
    blur: float = 0.0
    white_noise: float = 0.0
    air: float = 0.0
    scales: tuple[float, ...] = ()
    focal_blur: float = 0.0
    dense_hardening: float = 0.0

    def arriving(self, line_integrals: Images, geometry: Geometry, dense: Images | None = None) -> Images:
        """The photons that reach each pixel, as a share of the empty beam's. `dense` is the second material's part."""
        if dense is not None and self.dense_hardening:
            line_integrals = line_integrals - dense + np.log1p(self.dense_hardening * dense) / self.dense_hardening
        line_integrals = line_integrals * self._scales()
        if any(self.hardening):
            table = np.linspace(0, max(float(line_integrals.max()), 1e-6), 1024)
            line_integrals = np.interp(line_integrals, self._straightened(table), table).astype(np.float32)
        primary = np.exp(-line_integrals)
        if self.focal_blur:
            primary = _filtered(primary, _transfer(self.focal_blur, geometry)).clip(min=0)
        return primary + self._scattered(primary, geometry)

    def detected(self, photons: Images, geometry: Geometry) -> Images:
        """What the detector makes of those photons, and of their noise."""
        if self.blur:
            photons = _filtered(photons, _transfer(self.blur, geometry))
        return (photons + self._glaring(photons, geometry)) * np.exp(-np.float32(self.air))

    def undone(self, scan: Scan) -> Scan:
        """The scan that an ideal scanner would have taken."""
        if self == Physics():
            return scan
        count = _PIXELS_PER_BATCH // scan.weights[0].size + 1
        batches = (scan[first : first + count] for first in range(0, len(scan), count))
        return replace(scan, line_integrals=np.concatenate([self._undone(batch) for batch in batches]) / self._scales())

    def _undone(self, scan: Scan) -> Images:
        readings, geometry = filled(scan) - np.float32(self.air), scan.geometry
        if self.blur or self.glare or self.scatter:
            read = np.exp(-readings.clip(-OPAQUE, OPAQUE))
            light = read - self._glaring(read, geometry)
            if self.blur:  # as far as makes the noise white again
                power = (_transfer(self.blur, geometry) ** 2 + self.white_noise) / (1 + self.white_noise)
                light = _filtered(light, power**-0.5)
            least = _LEAST_PRIMARY * read
            primary = np.maximum(light, least)
            for _ in range(_SCATTER_ROUNDS * bool(self.scatter)):
                primary = np.maximum(light - self._scattered(primary, geometry), least)
            readings -= np.log(primary / read)
        return self._straightened(readings)

    def _glaring(self, light: Images, geometry: Geometry) -> Images:
        return _halos(light, self.glare, geometry, "nearest") - sum(halo.share for halo in self.glare) * light

    def _scattered(self, arriving: Images, geometry: Geometry) -> Images:
        return _halos(entr(arriving), self.scatter, geometry, "constant")

    def _straightened(self, readings: np.ndarray) -> np.ndarray:
        (bulk, soft), (squared, saturating) = self.hardening, hardening_terms(readings)
        return readings + bulk * squared + soft * saturating

    def _scales(self) -> Images:
        return np.array(self.scales or [1], np.float32)[:, None, None]


def _transfer(blur: float, geometry: Geometry) -> Images:
    frequencies = (np.arange(count) / (2 * count) for count in geometry.detector_shape)
    rows, columns = map(blur_transfer, frequencies, blur / np.median(geometry.pitch, 0))
    return np.outer(rows, columns).astype(np.float32)


def blur_transfer(frequencies: Floats, deviation: float) -> Floats:
    """That of a Gaussian sampled at the pixels, with frequencies and deviation in pixels."""
    offsets = np.arange(-int(5 * deviation) - 1, int(5 * deviation) + 2)
    taps = np.exp(-((offsets / max(deviation, 1e-3)) ** 2) / 2)
    return np.cos(2 * np.pi * frequencies[..., None] * offsets) @ taps / taps.sum()


def _filtered(images: Images, response: np.ndarray) -> Images:
    """By cosine transforms, which mirror the images at their edges."""
    return idctn(dctn(images, axes=(1, 2)) * response, axes=(1, 2))


def _halos(images: Images, halos: tuple[Halo, ...], geometry: Geometry, beyond: str) -> Images:
    """Their sum. Each is made in pixels only as fine as it needs. `beyond` is SciPy's mode for the edges."""
    total, shape = np.zeros_like(images), np.array(images.shape[1:])
    for share, width in halos:
        deviations = width / np.median(geometry.pitch, 0)
        small = np.ceil(shape * np.minimum(_SAMPLES_PER_WIDTH / deviations, 1)).astype(int)
        coarse = _resized(images, small, "area")
        # Across a detector of a few rows, the object goes on as it is.
        coarse = gaussian_filter(coarse, deviations * small / shape * (shape > deviations), mode=beyond, axes=(1, 2))
        total += share * _resized(coarse, shape, "bilinear")
    return total


def _resized(images: Images, shape: np.ndarray, mode: str) -> Images:
    return interpolate(torch.from_numpy(images)[:, None], shape.tolist(), mode=mode)[:, 0].numpy()
