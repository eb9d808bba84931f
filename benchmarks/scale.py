"""Time, peak memory and PSNR of the whole command as the volume grows, on a phantom."""

import argparse
import json
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates
from timing import DIFFNAF, half_turn, head_phantom, whole_process, write_head_scan

from diffnaf.methods.catalogue import METHODS

SAMPLES = 2**22


def psnr(values: np.ndarray) -> float:
    """At random voxels, so that the volume need not fit into memory."""
    truth = head_phantom(len(values)).values
    places = np.unravel_index(np.sort(np.random.default_rng(0).integers(values.size, size=SAMPLES)), values.shape)
    expected = map_coordinates(truth, (np.array(places) + 0.5) * len(truth) / len(values) - 0.5, order=1)
    return float(10 * np.log10(truth.max() ** 2 / np.mean((values[places].clip(min=0) - expected) ** 2)))


def measure(size: int, views: int, pixels: int, folder: Path, options: list[str]) -> None:
    if not (folder / "meta_data.json").exists():
        # Apart, since a child's peak memory starts at its parent's.
        writer = multiprocessing.get_context("spawn").Process(
            target=write_head_scan, args=(size, views, folder, pixels)
        )
        writer.start()
        writer.join()
    output = folder / "out" / "volume.npy"
    seconds, peak, _ = whole_process(*DIFFNAF, "reconstruct", folder, "-o", output, *options)
    record = json.loads(output.with_suffix(".npy.json").read_text())
    grid = head_phantom(8).grid.with_size(size)
    estimate = METHODS[record["method"]].bytes_needed(half_turn(pixels // 2, views), grid) / 1e9
    print(
        f"{record['method']} {' '.join(options)}, {size}³, {views} views of {pixels}²: {seconds:.1f} s, {peak:.2f} GB "
        f"(estimate for its arrays in one piece: {estimate:.2f}), {len(record.get('slabs', [0]))} slabs, "
        f"{psnr(np.load(output, mmap_mode='r')):.2f} dB",
        flush=True,
    )


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, epilog="Other options go to diffnaf reconstruct.")
    options.add_argument("--sizes", type=int, nargs="+", default=[64, 128, 256])
    options.add_argument("--count", type=int, default=20, help="of the views")
    options.add_argument("--pixels", type=int, help="along a view's side; the default is twice the size")
    options.add_argument("--keep", type=Path, help="a folder in which to keep the scans for other runs")
    arguments, passed_on = options.parse_known_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as name:
            pixels = arguments.pixels or 2 * size
            folder = (arguments.keep or Path(name)) / f"{size}_{arguments.count}_{pixels}"
            folder.mkdir(parents=True, exist_ok=True)
            measure(size, arguments.count, pixels, folder, passed_on)
