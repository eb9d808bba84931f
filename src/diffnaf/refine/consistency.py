"""Bring an estimate back into agreement with the views, by changing it most where it is least sure."""

import torch
from torch import Tensor

from diffnaf.data_term import DataTerm


def correction(data: DataTerm, gradient: Tensor, variance: Tensor, damping: float, iterations: int) -> Tensor:
    """The change d that minimises the data term + damping * sum(d² / variance) / 2, by conjugate gradients.

    `gradient` is the data term's at the estimate. A plain projection would smear each missing detail along its rays,
    through air and even tissue; this one puts it where it may belong.
    """
    root = variance.sqrt()
    solution, residual = torch.zeros_like(gradient), -root * gradient
    direction, energy = residual.clone(), _dot(residual, residual)
    for _ in range(iterations):
        if not energy > 0:
            break
        image = data.projector.adjoint(data.weigh(data.projector(root * direction))).mul_(root)
        step = energy / _dot(direction, image.add_(direction, alpha=damping))
        solution.add_(direction, alpha=step)
        residual.sub_(image, alpha=step)
        energy, before = _dot(residual, residual), energy
        direction.mul_(energy / before).add_(residual)
    return solution.mul_(root)


def _dot(one: Tensor, other: Tensor) -> float:
    return float((one * other).sum())
