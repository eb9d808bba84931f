"""Run score_series.py or score_parts.py of shared/bench on a turntable with all of scanner.py's flaws.

flawed_jobs.py series|parts [that scorer's options]
"""

import runpy
import sys
from pathlib import Path

import numpy as np
from common import SHARED

sys.path.insert(0, str(SHARED / "bench"))
import scanner
import score_scanner

cast, expose = scanner.paths, scanner.expose


def degrees_of(views: np.ndarray) -> np.ndarray:
    return np.degrees(np.arctan2(-views[:, 0, 0], -views[:, 0, 1])).round(6) % 360


def misaligned_paths(cube: np.ndarray, views: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    random = np.random.default_rng(int(cube.sum()))
    return cast(cube, scanner.misaligned_circle(shape[0] // 2, degrees_of(views), random), shape)


def describe(folder: Path, size: int, views: np.ndarray) -> None:
    distances = f"source_to_axis = {scanner.SOURCE_TO_AXIS}\nsource_to_detector = {scanner.SOURCE_TO_DETECTOR}\n"
    angles = f'angles = {degrees_of(views).tolist()}\nrotation = "anticlockwise"\n'
    scanner.describe(folder, size, f"{distances}{angles}pixel = {scanner.DETECTOR_HEIGHT / (2 * size)}\n")


if __name__ == "__main__":
    scanner.paths, scanner.describe_vectors = misaligned_paths, describe
    scanner.expose = lambda folder, paths, _, random: expose(folder, paths, scanner.FLAWS, random)
    score_scanner.CACHE = score_scanner.CACHE.with_name("ct-flawed-cases")
    runpy.run_path(str(SHARED / "bench" / f"score_{sys.argv.pop(1)}.py"), run_name="__main__")
