"""RTK's 4D ROOSTER as a command for shared/bench/score_series.py: rooster.py ITERATIONS OUT.npy FRAME...

Its settings are those of RTK's own example, which takes 30 iterations. It has no motion mask and no motion fields.
"""

import sys
import tomllib
from pathlib import Path

import itk
import numpy as np
import tifffile
from itk import RTK

TO_RTK = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # which turns about y
GAMMA, CG_ITERATIONS, TV_ITERATIONS = 1e-4, 4, 10


def line_integrals(frame: Path) -> np.ndarray:
    views, flats = (np.stack([*map(tifffile.imread, sorted(frame.glob(f"{name}/*")))]) for name in ("views", "flats"))
    dark = tifffile.imread(frame / "dark.tif").astype(np.float32)
    values = -np.log((views - dark) / (flats - dark))
    return values - np.median(values[..., :4], (1, 2), keepdims=True)  # the tube drifts


def main(iterations: int, output: Path, frames: list[Path]) -> None:
    keys = tomllib.loads((frames[0] / "scan.toml").read_text())
    size, voxel = keys["grid_shape"][0], keys["grid_voxel"]
    stacks, geometry = [line_integrals(frame) for frame in frames], RTK.ThreeDCircularProjectionGeometry.New()
    for frame in frames:
        for source, centre, across, down in np.loadtxt(frame / "geometry.txt").reshape(-1, 4, 3) @ TO_RTK.T:
            pixel = float(np.linalg.norm(across))
            geometry.AddProjection(*(each.tolist() for each in (source, centre, across / pixel, -down / pixel)))
    views = itk.image_from_array(np.concatenate(stacks)[:, ::-1].astype(np.float32))
    views.SetSpacing([pixel, pixel, 1])
    views.SetOrigin([-pixel * (side - 1) / 2 for side in stacks[0].shape[:0:-1]] + [0])
    series = itk.image_from_array(np.zeros((len(frames), size, size, size), np.float32))
    series.SetSpacing([voxel] * 3 + [1])
    series.SetOrigin([-voxel * (size - 1) / 2] * 3 + [0])

    phases = [number / len(frames) for number, stack in enumerate(stacks) for _ in stack]
    weights = RTK.SignalToInterpolationWeights.New(Signal=phases, NumberOfReconstructedFrames=len(frames))
    weights.Update()
    rooster = RTK.FourDROOSTERConeBeamReconstructionFilter[type(series), type(views)].New(
        InputVolumeSeries=series,
        InputProjectionStack=views,
        Geometry=geometry,
        Weights=weights.GetOutput(),
        Signal=phases,
        MainLoop_iterations=iterations,
        CG_iterations=CG_ITERATIONS,
        TV_iterations=TV_ITERATIONS,
        DisableDisplacedDetectorFilter=True,
        PerformPositivity=True,
        PerformMotionMask=False,
        PerformTVSpatialDenoising=True,
        PerformTVTemporalDenoising=True,
        GammaTVSpace=GAMMA,
        GammaTVTime=GAMMA,
    )
    rooster.Update()
    np.save(output, itk.array_from_image(rooster.GetOutput()).transpose(0, 3, 1, 2)[:, :, ::-1])


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), [Path(each) for each in sys.argv[3:]])
