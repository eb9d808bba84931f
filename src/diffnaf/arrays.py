"""Take torch tensors wherever arrays are taken, without importing torch."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def as_array(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """A tensor may be on any device, and may require gradients, which are not kept."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values, dtype)
