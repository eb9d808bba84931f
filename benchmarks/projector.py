"""Time forward and back projection beside RTK's, on the same cores. Needs the `benchmark` extra."""

import argparse
from typing import Any

import itk
import numpy as np
import torch
from itk import RTK
from scipy.spatial.transform import Rotation
from timing import DETECTOR_SIDE, SOURCE_TO_AXIS, SOURCE_TO_DETECTOR, best_of, half_turn

from diffnaf import Geometry, Projector
from diffnaf.simulation.layouts import arrays_around
from diffnaf.simulation.phantoms import head

Image = itk.Image[itk.F, 3]


def centred_image(values: np.ndarray, spacing: float) -> Any:
    image = itk.image_from_array(np.ascontiguousarray(values))
    image.SetSpacing([spacing] * 3)
    image.SetOrigin([-(count - 1) / 2 * spacing for count in values.shape[::-1]])
    return image


def rtk_run(name: str, target: Any, source: Any, geometry: Any) -> np.ndarray:
    step = getattr(RTK, name)[Image, Image].New()
    step.InPlaceOff()
    step.SetInput(0, target)
    step.SetInput(1, source)
    step.SetGeometry(geometry)
    step.Update()
    return itk.array_from_image(step.GetOutput())


def main(size: int, views: int, repeats: int) -> None:
    phantom, angles, pixel = head(size), np.arange(views) * np.pi / views, DETECTOR_SIDE / (2 * size)
    circle = half_turn(size, views)
    tilted = Geometry(circle.vectors @ Rotation.from_rotvec([0.5, 0.3, 0]).as_matrix(), circle.detector_shape)
    arrays = arrays_around(phantom.grid, views, 4, distance=2.9, pixel=pixel * SOURCE_TO_AXIS / SOURCE_TO_DETECTOR)
    others = {
        "a tilted circle": tilted,
        "an offset detector": half_turn(size, views, offset=(10, 40)),
        "stationary arrays": Geometry(arrays.vectors, circle.detector_shape),
    }
    projector = Projector(circle, phantom.grid)
    volume = torch.from_numpy(phantom.values)
    images = projector(volume)
    print(f"{size}^3, {views} views of {2 * size}^2, {torch.get_num_threads()} threads, best of {repeats}")
    ours = best_of(repeats, "diffnaf forward", lambda: projector(volume))
    ours += best_of(repeats, "diffnaf adjoint", lambda: projector.adjoint(images))
    for name, geometry in others.items():
        other = Projector(geometry, phantom.grid)
        best_of(repeats, f"diffnaf, both, on {name}", lambda other=other: other.adjoint(other(volume)))
    # The least that any pair could do that takes one view at a time.
    copy = volume.clone()
    best_of(
        repeats, "Reading and updating the volume once a view", lambda: [(copy.sum(), copy.add_(1)) for _ in angles]
    )

    # RTK turns about its y axis and starts on z: its [z, y, x] array is our [x, z, y].
    orbit = RTK.ThreeDCircularProjectionGeometry.New()
    for angle in angles:
        orbit.AddProjection(SOURCE_TO_AXIS, SOURCE_TO_DETECTOR, np.degrees(angle))
    their_volume = centred_image(phantom.values.transpose(0, 2, 1), phantom.grid.voxel[0])
    blank = centred_image(np.zeros(circle.shape, np.float32), pixel)
    their_images = rtk_run("JosephForwardProjectionImageFilter", blank, their_volume, orbit)
    difference = np.linalg.norm(their_images[:, ::-1] - images.numpy()) / np.linalg.norm(their_images)
    stack = centred_image(their_images, pixel)

    def rtk_time(name: str, target: Any, source: Any) -> float:
        return best_of(repeats, f"RTK {name}", lambda: rtk_run(name, target, source, orbit))

    theirs = rtk_time("JosephForwardProjectionImageFilter", blank, their_volume)
    theirs += min(rtk_time(f"{kind}BackProjectionImageFilter", their_volume, stack) for kind in ("", "FDK", "Joseph"))
    print(f"Pair: {ours:.3f} s against RTK's fastest, {theirs:.3f} s: {theirs / ours:.1f}x as fast")
    print(f"The two forward projections differ by {difference:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--views", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    main(**vars(parser.parse_args()))
