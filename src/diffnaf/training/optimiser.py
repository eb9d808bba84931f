"""Muon (Jordan et al., 2024) for convolutions. Torch's own takes only matrices, and works in bfloat16, slow on CPUs."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each weight's update made about orthogonal."""

    def __init__(self, parameters: list[torch.nn.Parameter], decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["decay"]).sub_(update.view(weight.shape), alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-20)
    # Iterating on the small Gram matrix leaves two products with the wide one, in place of ten.
    gram = matrix @ matrix.T
    total = identity = torch.eye(len(matrix), device=matrix.device)
    for _ in range(5):
        factor = a * identity + b * gram + c * gram @ gram
        gram, total = factor @ gram @ factor, factor @ total
    return total @ matrix
