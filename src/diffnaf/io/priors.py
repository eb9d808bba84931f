"""Read a prior: a volume in any of our formats, or an STL model in mm."""

import hashlib
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
from scipy.spatial.transform import RigidTransform

from diffnaf.core.errors import InputError
from diffnaf.core.grid import Grid
from diffnaf.core.priors import Prior, SurfacePrior, VolumePrior
from diffnaf.core.volume import Volume
from diffnaf.io.files import naming, reading
from diffnaf.io.volumes import load_volume
from diffnaf.runtime.memory import require_memory

_BYTES_PER_FILE_BYTE = 20


@dataclass(frozen=True)
class GivenPrior:
    """`sha256` is of its content, and tells it from others."""

    name: str | None
    sha256: str
    content: Volume | SurfacePrior = field(repr=False)

    def for_grid(self, grid: Grid) -> Prior:
        """A volume of this grid's shape that states no voxel size is taken to be on it."""
        if not isinstance(volume := self.content, Volume):
            return volume
        return VolumePrior(replace(volume, grid=grid) if volume.grid == Grid(grid.shape) else volume)

    def where_it_lies(self, grid: Grid) -> np.ndarray:
        return self.for_grid(grid).placed(RigidTransform.identity(), grid)


def load_prior(prior: Volume | str | PathLike[str], option: str = "prior") -> GivenPrior:
    content, name = (prior, None) if isinstance(prior, Volume) else (_read(Path(prior)), Path(prior).name)
    numbers, grid = (content.values, content.grid) if isinstance(content, Volume) else (content.triangles, None)
    if not (np.isfinite(numbers).all() and np.ptp(numbers)):
        raise InputError(f"The `{option}` shows no object. Give a volume of finite numbers that are not all the same.")
    digest = hashlib.sha256(np.ascontiguousarray(numbers).data)
    digest.update(repr(grid).encode())
    return GivenPrior(name, digest.hexdigest(), content)


def _read(path: Path) -> Volume | SurfacePrior:
    if path.suffix.lower() != ".stl":
        return load_volume(path)
    import trimesh

    with reading(path, "Give an STL file."), naming(path), path.open("rb") as file:
        require_memory(_BYTES_PER_FILE_BYTE * path.stat().st_size, "Reading it", "Export it with fewer triangles.")
        return SurfacePrior(np.array(trimesh.load_mesh(file, "stl", process=False).triangles))
