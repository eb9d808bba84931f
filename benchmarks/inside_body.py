"""PSNR, with a data range of 1, over a whole volume and inside the body alone: no air, couch or headrest."""

import argparse
from pathlib import Path

import numpy as np
from common import psnr
from scipy import ndimage


def body(truth: np.ndarray) -> np.ndarray:
    """The largest thick part above a third of the typical attenuation, with each slice's holes filled."""
    matter = truth > (truth**2).sum() / truth.sum() / 3
    labels, _ = ndimage.label(ndimage.binary_opening(matter, iterations=2))
    largest = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    return ndimage.binary_fill_holes(ndimage.binary_dilation(largest, mask=matter), in_plane)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("truth", type=Path)
    options.add_argument("volumes", type=Path, nargs="+")
    arguments = options.parse_args()
    truth = np.load(arguments.truth)
    inside = body(truth)
    for path in arguments.volumes:
        values = np.load(path)
        print(f"{path.name}: {psnr(values, truth, 1):.2f} dB, {psnr(values[inside], truth[inside], 1):.2f} dB inside")
