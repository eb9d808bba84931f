"""Put a prior where the views show the part, and give it the part's values."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import RigidTransform, Rotation
from torch import Tensor

from diffnaf.core.priors import Prior
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.variation import laplacian, slopes_of

_RIDGE = 1e-6
_SETTLED_IN_VOXELS = 0.01


@dataclass(frozen=True)
class Registration:
    """`values` are in the data term's unit. `misfit` is the share of that term that they leave."""

    pose: RigidTransform
    values: Tensor
    misfit: float


def registered(prior: Prior, pose: RigidTransform, data: DataTerm, rounds: int) -> Registration:
    """By Gauss-Newton steps from this pose. The part may differ in its scale of values, their curve, and sharpness."""
    grid = data.model.grid
    places = torch.stack(torch.meshgrid([data.measured.new_tensor(a) for a in grid.axes()], indexing="ij"))
    places -= places.new_tensor(grid.centre).view(3, 1, 1, 1)
    for _ in range(rounds):
        placed = torch.from_numpy(prior.placed(pose, grid)).to(places)
        slopes = slopes_of(placed) / placed.new_tensor(grid.voxel).view(3, 1, 1, 1)
        terms = [placed, *slopes, *torch.linalg.cross(places, slopes, dim=0), placed.square(), laplacian(placed, grid)]
        amounts, misfit = _best_amounts(data, terms)
        # The slopes come at the scale of the prior's own values.
        values = sum((amount * term for amount, term in zip(amounts.tolist(), terms, strict=True)), 0 * placed)
        scale = float((values * placed).sum() / placed.square().sum())
        if not scale > 0:
            return Registration(pose, 0 * placed, 1.0)
        shift, turn = np.split(-amounts[1:7] / scale, 2)
        about_centre = RigidTransform.from_translation(grid.centre)
        pose = (
            about_centre * RigidTransform.from_components(shift, Rotation.from_rotvec(turn)) * about_centre.inv() * pose
        )
        if np.linalg.norm([*shift, *turn * grid.extent / 2]) < _SETTLED_IN_VOXELS * min(grid.voxel):
            break
    return Registration(pose, values.clamp(min=0), misfit)


def _best_amounts(data: DataTerm, terms: list[Tensor]) -> tuple[np.ndarray, float]:
    views = torch.stack([*map(data.model, terms), data.measured])
    products = (
        (torch.stack([data.weigh(each) for each in views]).flatten(1).double() @ views.flatten(1).double().T)
        .cpu()
        .numpy()
    )
    curvature, pull, whole = products[:-1, :-1], products[:-1, -1], products[-1, -1]
    amounts = np.linalg.solve(curvature + np.diag(_RIDGE * curvature.diagonal() + 1e-30), pull)
    return amounts, float(1 - amounts @ pull / whole)
