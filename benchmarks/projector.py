"""Time forward and back projection beside RTK's, on the same cores. Needs the `benchmark` extra."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import itk
import numpy as np
import torch
from itk import RTK
from scipy.spatial.transform import Rotation

from diffnaf import Geometry, Projector
from diffnaf.phantoms import head

SOURCE_TO_AXIS, SOURCE_TO_DETECTOR, DETECTOR_SIDE = 250.0, 350.0, 200.0
Image = itk.Image[itk.F, 3]


def best_of(repeats: int, name: str, work: Callable[[], Any]) -> float:
    work()  # compile, load and warm up
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    print(f"{name:48}{min(times):8.3f} s", flush=True)
    return min(times)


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
    circle = Geometry.circular(
        angles,
        source_to_axis=SOURCE_TO_AXIS,
        source_to_detector=SOURCE_TO_DETECTOR,
        pixel=pixel,
        detector_shape=(2 * size, 2 * size),
    )
    tilted = Geometry(circle.vectors @ Rotation.from_rotvec([0.5, 0.3, 0]).as_matrix(), circle.detector_shape)
    projector, askew = Projector(circle, phantom.grid), Projector(tilted, phantom.grid)
    volume = torch.from_numpy(phantom.values)
    images = projector(volume)
    print(f"{size}^3, {views} views of {2 * size}^2, {torch.get_num_threads()} threads, best of {repeats}")
    ours = best_of(repeats, "diffnaf forward", lambda: projector(volume))
    ours += best_of(repeats, "diffnaf adjoint", lambda: projector.adjoint(images))
    best_of(repeats, "diffnaf, both, on a tilted circle", lambda: askew.adjoint(askew(volume)))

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
