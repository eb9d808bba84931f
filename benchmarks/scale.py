"""Time and peak memory of the whole command as the volume grows, on a phantom."""

import argparse
import multiprocessing
import sys
import tempfile
from pathlib import Path

from timing import DIFFNAF, whole_process, write_head_scan

# Every stage runs, with the arrays that it holds in a full run, but its loops take the fewest turns.
BRIEF = """
from diffnaf.cli import commands as cli
from diffnaf.inverse import data_term, tv_fit as tv
from diffnaf.methods.plus import method as plus, prediction, refiner as volume_refiner
data_term._POWER_STEPS, data_term._ROUGH_STEPS = 2, 1
tv._DEFAULT_ITERATIONS = tv._FIRST_TRIAL_ITERATIONS = tv._TRIAL_ITERATIONS = tv._MOST_TRIALS_EACH_WAY = 1
plus._FEW_STEPS = volume_refiner._CONSISTENCY_ITERATIONS = 1
plus._FULL, check = plus._Effort(1, 2, 2), plus.best_multiple
plus.best_multiple = lambda *arguments: max(check(*arguments), 1)
tiles = prediction._tiles
prediction._tiles = lambda *arguments: list(tiles(*arguments))[:1]
cli.main()
"""


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, epilog="Other options go to diffnaf reconstruct.")
    options.add_argument("--sizes", type=int, nargs="+", default=[64, 128, 256])
    options.add_argument("--views", type=int, default=20)
    options.add_argument("--brief", action="store_true", help="cut every loop short, to measure memory alone")
    arguments, passed_on = options.parse_known_args()
    command = [sys.executable, "-c", BRIEF] if arguments.brief else DIFFNAF
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as name:
            scan, output = Path(name), Path(name) / "volume.npy"
            # Apart, since a child's peak memory starts at its parent's.
            writer = multiprocessing.get_context("spawn").Process(
                target=write_head_scan, args=(size, arguments.views, scan)
            )
            writer.start()
            writer.join()
            seconds, peak, printed = whole_process(*command, "reconstruct", scan, "-o", output, "--force", *passed_on)
        print(f"{printed}{size}³, {arguments.views} views of {2 * size}²: {seconds:.1f} s, {peak:.2f} GB", flush=True)
