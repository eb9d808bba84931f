"""Open a scan in any of the known layouts."""

from os import PathLike
from pathlib import Path
from typing import get_args

from diffnaf.errors import InputError
from diffnaf.io.files import child
from diffnaf.io.image_folder import read_image_folder
from diffnaf.io.research_formats import read_naf_pickle, read_r2_gaussian
from diffnaf.radiographs import Values
from diffnaf.scan import Scan


def load_scan(path: str | PathLike[str], views: int | None = None, *, values: Values | None = None) -> Scan:
    """Read a folder of images with a vectors.txt, a folder in R2-Gaussian's layout, or a NAF .pickle.

    `views` takes that many evenly spread views, starting with the first. `values` says what a folder's images hold,
    where that is not plain.
    """
    path = Path(path)
    if values not in (None, *get_args(Values)):
        raise InputError(f"Unknown kind of values '{values}'. Use one of {', '.join(get_args(Values))}.")
    if not path.exists():
        raise InputError(f"There is no scan at {path}. Check the path.")
    if path.is_dir() and (vectors := child(path, "vectors.txt")):
        scan = read_image_folder(vectors, views, values)
    elif path.is_dir() and (meta := child(path, "meta_data.json")):
        scan = read_r2_gaussian(meta, views)
    elif path.suffix.lower() in (".pickle", ".pkl"):
        scan = read_naf_pickle(path, views)
    else:
        raise InputError(f"{path} is not a scan. Give a folder with a vectors.txt or a meta_data.json, or a .pickle.")
    if not scan.weights.any():
        raise InputError(f"No pixel of {path} is usable. Check its images, and any flat and dark fields.")
    return scan
