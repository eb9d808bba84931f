"""Simulate a phantom, reconstruct it in three ways, and compare."""

from os import PathLike
from pathlib import Path

from diffnaf.api import reconstruct
from diffnaf.core.arrays import volume_means
from diffnaf.core.evaluation import psnr
from diffnaf.methods.catalogue import DEFAULT_METHOD
from diffnaf.report.page import layer, viewer, write_page
from diffnaf.report.pictures import check_picture_path, save_picture, slice_picture
from diffnaf.runtime.progress import Progress, silent
from diffnaf.simulation.phantoms import head
from diffnaf.simulation.scanning import simulate

_FINER = 2  # the scan comes from a finer grid than any method works on
_METHODS = {
    "fdk": "Filtered back-projection, which is made for hundreds of views",
    "sart": "A plain iterative fit to the views",
    DEFAULT_METHOD: "The default: a total-variation fit, refined by a network",
}


def demo(
    picture: str | PathLike[str] = "diffnaf-demo.png",
    *,
    size: int = 64,
    views: int = 20,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, float]:
    """Each method's PSNR in dB, with the phantom's largest value as the peak. Saves a PNG picture, and a page."""
    check_picture_path(picture := Path(picture))
    phantom = head(_FINER * size)
    scan, grid = simulate(phantom, views=views, arc=180, device=device), phantom.grid.with_size(size)
    truth = volume_means(phantom.values, (_FINER,) * 3)
    scores, volumes = {}, {"Phantom": truth}
    for method in _METHODS:
        values = reconstruct(scan, method, grid=grid, device=device, progress=progress).values.clip(min=0)
        scores[method] = psnr(values, truth, truth.max())
        volumes[method] = values
    white = 0.85 * truth.max()
    titles = ["Phantom", *(f"{method}  {score:.1f} dB" for method, score in scores.items())]
    save_picture(slice_picture(dict(zip(titles, volumes.values(), strict=True)), white), picture)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    best, second = ranked[:2]
    about = {"Phantom": "The truth"} | _METHODS
    write_page(
        "comparison.html",
        picture.with_suffix(".html"),
        title=f"A head phantom from {views} views",
        winner=f"{best} comes closest to the phantom, {scores[best] - scores[second]:.1f} dB ahead of {second}.",
        remarks=[
            "The scan is simulated over half a turn. PSNR is the phantom's largest value over the RMS error, in dB: "
            "higher is better, and 6 dB more is half the error."
        ],
        warning=None,
        tables=[[["Method", "PSNR, dB", "What it is"], *([n, f"{scores[n]:.2f}", about[n]] for n in ranked)]],
        viewer=viewer({n: layer(values, (0, white), about=f"{about[n]}.") for n, values in volumes.items()}, grid),
        figures={},
    )
    return scores
