"""Which edges no view can show. A ray reveals an edge only by running along it (Quinto, 1993)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, pad

from diffnaf.core.geometry import Geometry
from diffnaf.core.grid import Grid
from diffnaf.diffusion.unet import padded_to


def unseen_edges(volume: Tensor, geometry: Geometry, grid: Grid) -> Tensor:
    """For blocks of 2³ voxels, the volume's change per block along whichever ray makes it least.

    It is large at a flat top far from the sources' plane, and at surfaces that face the gap in a short arc.
    """
    blocks = avg_pool3d(padded_to(volume[None, None], 2), 2)
    smooth = avg_pool3d(pad(blocks, [2] * 6, mode="replicate"), 3, 1)[0, 0]
    slopes = torch.stack(torch.gradient(smooth), -1)[1:-1, 1:-1, 1:-1]
    # In blocks, from the grid's centre.
    sources = volume.new_tensor((geometry.source - grid.centre) / (2 * np.array(grid.voxel)))
    places = torch.meshgrid([torch.arange(n).to(volume) + 0.5 - n / 2 for n in slopes.shape[:3]], indexing="ij")
    outward = (slopes * torch.stack(places, -1)).sum(-1, keepdim=True)
    # With rays as long as they are at the centre, this is one matrix product.
    rays = pad(-sources, (0, 1), value=1) / sources.norm(dim=1, keepdim=True)
    return torch.stack([(layer @ rays.T).abs_().amin(-1) for layer in torch.cat([slopes, outward], -1)])
