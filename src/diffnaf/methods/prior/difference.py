"""What the views show that a reference does not."""

from dataclasses import dataclass

from scipy.ndimage import gaussian_filter
from torch import Tensor

from diffnaf.core.arrays import deviation
from diffnaf.inverse.data_term import DataTerm
from diffnaf.inverse.variation import Iterate, Penalty, descend

_VARIATION, _SPARSITY = 0.5, 1.0  # the weights, in deviations of the gradient at the reference
_CLEAR, _MATTER, _LEAST_NOISE = 0.05, 0.1, 1e-4  # of the typical attenuation
_SMOOTHING = 0.8  # in voxels
_ITERATIONS, _FEWER_ITERATIONS = (20, 12, 12), (8, 5, 5)  # of each round


@dataclass(frozen=True)
class _SparseChange(Penalty):
    """A change costs its variation and its size, times each voxel's `emphasis`, and leaves no less than nothing."""

    reference: Tensor
    sparsity: float
    emphasis: Tensor

    def radius(self, weight: float) -> Tensor:
        return weight * self.emphasis

    def proximal(self, volume: Tensor, step: float) -> Tensor:
        reach = step * self.sparsity * self.emphasis
        return volume.sub_(volume.clamp(-reach, reach)).clamp_(min=-self.reference)


def with_difference(data: DataTerm, reference: Tensor, noise: float | None = None, quickly: bool = False) -> Tensor:
    """The reference with a sparse change that explains the views.

    Any such penalty fades what it finds, so each round eases it where the last found something (Candès et al., 2008).
    A reference that was fitted to these views hides their `noise`, which then has to be given.
    """
    left = data.measuring((-data.residual(reference)).cpu().numpy())
    rounds = _FEWER_ITERATIONS if quickly else _ITERATIONS
    if noise is None:  # with the reference's own errors, such as those of its voxels' edges
        noise = deviation(data.gradient(reference)[reference > _MATTER].cpu().numpy())
    noise += _LEAST_NOISE
    state = Iterate(0 * reference, 0 * left.measured, reference.new_zeros(3, *reference.shape))
    for count in rounds:
        found = reference.new_tensor(gaussian_filter(state.volume.cpu().numpy(), _SMOOTHING))
        penalty = _SparseChange(reference, _SPARSITY * noise, 1 / (1 + found.abs() / _CLEAR))
        state = descend(left, _VARIATION * noise, range(count), state, penalty=penalty)
    return reference + state.volume
