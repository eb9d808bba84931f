"""From a few measured views, how close is each method to a reconstruction from all the other views?

The reference is FDK, which shares no prior with the methods. The error is taken where every view sees the volume.
"""

import numpy as np
from common import SHARED, parser, tv_and_default

import diffnaf
from diffnaf.report.pictures import slice_picture

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--views", type=int, nargs="+", default=[20, 50])
    options.add_argument("--picture", help="a PNG file for slices from the last number of views")
    arguments, folder = options.parse_args(), SHARED / "real" / "lab_cylinder"
    whole = diffnaf.load_scan(folder)
    for views in arguments.views:
        few = diffnaf.load_scan(folder, views)
        plain, refined, share = tv_and_default(few, weights=arguments.weights)
        grid = refined.grid
        used = (whole.geometry.source[:, None] == few.geometry.source).all(2).any(1)
        reference = diffnaf.reconstruct(whole[np.flatnonzero(~used)], "fdk", grid=grid).values
        x, y, z = np.ix_(*grid.axes())
        seen = (np.hypot(x, y) < 35) & (np.abs(z) < 35)
        results = {name: diffnaf.reconstruct(few, name, grid=grid) for name in ("fdk", "sart")}
        print(f"{views} views against {np.sum(~used)}; share kept {share:.2f}. RMS difference per metre:")
        for name, volume in (results | {"tv": plain, "diff-naf-plus": refined}).items():
            print(f"  {name:14}{1000 * np.sqrt(np.mean((volume.values - reference)[seen] ** 2)):.3f}", flush=True)
    if arguments.picture:
        shown = {f"FDK, {views} views": results["fdk"].values, f"diffnaf, {views} views": refined.values}
        slice_picture(shown | {f"FDK, the other {np.sum(~used)}": reference}, 0.04, 0.32).save(arguments.picture)
