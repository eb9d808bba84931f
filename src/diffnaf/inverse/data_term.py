"""How far a volume is from explaining a scan, measured so that descent converges quickly."""

from copy import copy
from typing import Protocol, Self

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.linalg import eigvalsh_tridiagonal
from torch import Tensor

from diffnaf.core.errors import InputError
from diffnaf.core.geometry import Floats, Geometry, Views
from diffnaf.core.grid import Grid
from diffnaf.core.resolution import pixels_per_voxel
from diffnaf.core.scan import Images, Scan

_LANCZOS_STEPS = 5
_ROUGH_STEPS = 5
_PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**24}  # to stay in the cache, and to bound the FFT's memory
_BLUR = 0.2  # of voxels and the projector together, in squared voxels
_BOOST = np.array([0.16, 0.08])  # in squared voxels, across rows and along them, where aliasing is worse


def filter_rows(images: Tensor, response: Tensor) -> Tensor:
    """Convolve along the last axis, padded with zeros, given the kernel's `rfft` at an even length."""
    length = 2 * (len(response) - 1)
    return torch.fft.irfft(torch.fft.rfft(images, length) * response, length)[..., : images.shape[-1]]


def padded_length(columns: int) -> int:
    """An even FFT length at which a convolution does not wrap round."""
    return 2 * next_fast_len(columns, real=True)


class ForwardModel(Protocol):
    """A linear map from volumes on a grid to views. A `Projector` is the plainest."""

    geometry: Geometry
    grid: Grid

    def __call__(self, volume: Tensor) -> Tensor:
        """A new tensor, which the caller may change."""

    def adjoint(self, views: Tensor) -> Tensor: ...

    def __getitem__(self, views: Views) -> Self: ...


class DataTerm:
    """Half of r' P r, for the residual r = A x - b of a forward model A.

    Views overlap at low frequencies, which then dominate a plain sum of squares and stall descent. P applies the
    pixel weights and a ramp f / sqrt(f² + corner²) along the rows, which levels off where views stop overlapping.
    It is scaled so that A' P A has norm 1: a gradient is then a volume, in 1/mm, whatever the geometry.
    """

    def __init__(self, model: ForwardModel, scan: Scan, device: torch.device, norm: float | None = None) -> None:
        """`norm` is that of an earlier data term on the same rays, and saves finding it again."""
        self.model, grid = model, model.grid
        self.measured = torch.from_numpy(scan.line_integrals).to(device)
        self._root_weights = torch.from_numpy(scan.weights).to(device).sqrt()
        columns = scan.geometry.detector_shape[1]
        width = min(np.median(grid.extent) / scan.geometry.pitch_at(grid.centre)[1], columns)
        frequency = torch.fft.rfftfreq(padded_length(columns), device=device)
        self._response = frequency / (frequency**2 + (len(scan) / (np.pi * width)) ** 2).sqrt()
        self._column_boost = 0.0
        self.norm = norm or self._norm()
        self._response /= self.norm

    def __len__(self) -> int:
        return len(self.measured)

    def __getitem__(self, views: Views) -> Self:
        """The part that some of the views make up. Its norm is 1 or less."""
        return self._with(
            model=self.model[views], measured=self.measured[views], _root_weights=self._root_weights[views]
        )

    def in_units_of(self, unit: float) -> Self:
        """The same term for volumes that are measured in this attenuation."""
        return self._with(measured=self.measured / unit)

    def measuring(self, line_integrals: Images) -> Self:
        """The same term for other values on the same rays."""
        return self._with(measured=torch.from_numpy(line_integrals).to(self.measured))

    def through(self, model: ForwardModel) -> Self:
        """The same term with another model, which is too close to this one to change its norm."""
        return self._with(model=model)

    def with_full_ramp(self) -> Self:
        """A term, of any norm, that counts each frequency as the volume's own squared error does."""
        return self._with(_response=torch.linspace(0, 1, len(self._response), device=self._response.device))

    def sharpened(self) -> Self:
        """A term that makes up for part of the projector's blur, so that a few steps restore fine detail too."""
        rows, columns = (_BOOST * pixels_per_voxel(self.model.geometry, self.model.grid) ** 2).tolist()
        phases = torch.linspace(0, torch.pi, len(self._response), device=self._response.device)
        return self._with(_column_boost=rows, _response=self._response * (1 + 2 * columns * (1 - phases.cos())))

    def weigh(self, residual: Tensor, views: slice = slice(None)) -> Tensor:
        """P r."""
        weighed, batch = torch.empty_like(residual), _PIXELS_PER_BATCH[residual.device.type] // residual[0].numel() + 1
        for target, images, roots in zip(
            *(part.split(batch) for part in (weighed, residual, self._root_weights[views])), strict=True
        ):
            filtered = filter_rows(roots * images, self._response)
            if self._column_boost:
                rises = filtered.diff(dim=1).mul_(self._column_boost)
                filtered[:, :-1].sub_(rises)
                filtered[:, 1:].add_(rises)
            torch.mul(roots, filtered, out=target)
        return weighed

    def volume_products(self, terms: list[Tensor]) -> Floats:
        """[term, term], of some views: about as their volumes' products go, with the projector's blur made up for."""
        spectra = torch.fft.rfft2(torch.stack(terms) * self._root_weights)
        (rows, columns), per_voxel = terms[0].shape[1:], pixels_per_voxel(self.model.geometry, self.model.grid)
        down, across = np.ix_(np.fft.fftfreq(rows) * per_voxel[0], np.fft.rfftfreq(columns) * per_voxel[1])
        gains = across * np.exp(4 * np.pi**2 * _BLUR * ((down**2).clip(max=0.25) + (across**2).clip(max=0.25)))
        flat = torch.view_as_real(spectra * terms[0].new_tensor(gains**0.5)).flatten(1).double()
        return (flat @ flat.T).cpu().numpy()

    def residual(self, volume: Tensor) -> Tensor:
        return self.model(volume).sub_(self.measured)

    def value(self, volume: Tensor) -> float:
        residual = self.residual(volume)
        return float((residual * self.weigh(residual)).sum()) / 2

    def best_scale(self, volume: Tensor) -> float:
        """The multiple of the volume that fits best."""
        weighed = self.weigh(seen := self.model(volume))
        return float(((weighed * self.measured).sum() / (weighed * seen).sum()).nan_to_num(0, 0, 0).clamp(min=0))

    def gradient(self, volume: Tensor, views: slice = slice(None)) -> Tensor:
        """The gradient at a volume, or its estimate from some of the views."""
        model = self.model[views]
        weighed = self.weigh(model(volume).sub_(self.measured[views]), views)
        return model.adjoint(weighed.mul_(len(self) / len(weighed)))

    def gradient_deviation(self, noise: Images) -> float:
        """That which this noise in the views causes."""
        return float(self.model.adjoint(self.weigh(torch.from_numpy(noise).to(self.measured))).std())

    def typical_attenuation(self) -> float:
        """The attenuation that most of the object's mass has, from a rough fit. It is the solvers' unit."""
        volume = self.model.adjoint(self.weigh(self.measured)).clamp_(min=0)
        for _ in range(_ROUGH_STEPS - 1):
            volume.sub_(self.gradient(volume)).clamp_(min=0)
        mass = float(volume.sum())
        return float((volume * (volume / mass)).sum()) if mass else 0.0

    def _with(self, **changes: object) -> Self:
        changed = copy(self)
        vars(changed).update(changes)
        return changed

    def _norm(self) -> float:
        """From below, by Lanczos's method."""
        noise = torch.randn(self.model.grid.shape, generator=torch.Generator().manual_seed(0))
        volume, before, diagonal, beside = noise.to(self.measured.device).div_(noise.norm()), None, [], [0.0]
        for step in range(_LANCZOS_STEPS):
            weighed = self.weigh(views := self.model(volume))
            diagonal.append(float((views * weighed).sum()))
            if step == _LANCZOS_STEPS - 1:
                break
            image = self.model.adjoint(weighed).sub_(volume, alpha=diagonal[-1])
            image = image if before is None else image.sub_(before, alpha=beside[-1])
            beside.append(float(torch.linalg.vector_norm(image, dtype=torch.float64)))
            volume, before = image.div_(beside[-1] or 1), volume
        if not diagonal[0] > 0:
            raise InputError("No usable ray crosses the volume. Check the scan's geometry and its unit of length.")
        return float(eigvalsh_tridiagonal(diagonal, beside[1:])[-1])
