"""Made-up objects, 100 mm across, with attenuation like that of water, plastics and bone.

Each takes the voxels along a side, a seed, and optionally how many of the middle slices to make.
"""

from collections.abc import Callable

from diffnaf.core.errors import InputError
from diffnaf.core.volume import Volume
from diffnaf.simulation.phantoms.ball_phantom import beads
from diffnaf.simulation.phantoms.materials import fibres, foam, lattice, texture
from diffnaf.simulation.phantoms.objects import head, machined, shells, solids

PHANTOMS: dict[str, Callable[..., Volume]] = {
    make.__name__: make for make in (head, solids, machined, shells, lattice, foam, fibres, texture, beads)
}


def phantom(name: str, size: int = 256, seed: int = 0) -> Volume:
    """One of head, solids, machined, shells, lattice, foam, fibres, texture and beads, of `size` voxels a side."""
    if name not in PHANTOMS:
        raise InputError(f"Unknown phantom '{name}'. Use one of {', '.join(PHANTOMS)}.")
    return PHANTOMS[name](size, seed)
