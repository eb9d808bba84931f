"""The command: a thin layer over the public API."""

import atexit
import gc
import json
import logging
import math
import os
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import diffnaf
from diffnaf.cli.calibration import calibrate as calibrate_command
from diffnaf.cli.options import Device, Values
from diffnaf.cli.preview import preview as preview_command
from diffnaf.cli.terminal import listing, reporting, with_flags
from diffnaf.core.errors import InputError, described

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Point = tuple[float, float, float]
Seed = Annotated[int, Option(min=0, help="Seed of all random choices.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"diffnaf {version('diffnaf')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Reconstruct a CT volume from very few cone-beam views."""


@app.command()
def reconstruct(
    scans: Annotated[list[Path], Argument(help="Folders of images with their settings, or the settings files.")],
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            help="The volume to write: .nii.gz, .nii, .tif, .nrrd, .npy, .ome.zarr, or .dcm for DICOM slices. "
            "{name} stands for each scan's name.",
        ),
    ],
    series: Annotated[
        bool, Option("--series", help="The scans are frames of one moving object. They go into one 4D file.")
    ] = False,
    method: Annotated[
        str | None,
        Option(
            help="diff-naf-plus (default), tv, sart, fdk, or a field: naf, intomo, nerf, neat, sax-nerf. "
            "diff- before a field adds DRPR, as in diff-naf."
        ),
    ] = None,
    views: Annotated[int | None, Option(help="Take this many evenly spread views, starting with the first.")] = None,
    size: Annotated[int | None, Option(help="Voxels along the longest side.")] = None,
    voxel: Annotated[float | None, Option(help="Side of a voxel in mm.")] = None,
    centre: Annotated[Point | None, Option(metavar="X Y Z", help="Centre of a region of interest, in mm.")] = None,
    extent: Annotated[Point | None, Option(metavar="X Y Z", help="Its sides in mm.")] = None,
    fast: Annotated[bool, Option("--fast", help="A quicker look, with fewer steps of the refiner.")] = False,
    iterations: Annotated[int | None, Option(help="Sweeps of sart, or steps of tv or of a field's fit.")] = None,
    seconds: Annotated[float | None, Option(help="Fit a field for this long, not for a number of steps.")] = None,
    published: Annotated[bool, Option("--published", help="Give a field its authors' budget. Use a GPU.")] = False,
    rounds: Annotated[int | None, Option(help="Rounds of refinement. Default: 5, or 3 in diff-naf.")] = None,
    weights: Annotated[Path | None, Option(help="A refiner from diffnaf train, in place of the shipped one.")] = None,
    prior: Annotated[
        Path | None, Option(help="A volume of a good part or of an earlier scan, or an STL model in mm. Any pose.")
    ] = None,
    difference: Annotated[str | None, Option(help="A file for the volume less the prior in its place.")] = None,
    tv_weight: Annotated[
        float | None, Option(help="TV's weight, as an earlier run's record gives it. Default: cross-validate.")
    ] = None,
    start: Annotated[Path | None, Option(help="A volume to begin from, in the same place.")] = None,
    values: Values = None,
    calibrate: Annotated[
        str | None,
        Option(help="none, or some of sense,offset,roll,height,sources,wobble. Default: what the files leave open."),
    ] = None,
    corrections: Annotated[
        str | None,
        Option(help="none, or some of blur,hardening,scatter. Default: all, for a detector's own images."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Go on even if the geometry cannot explain the views.")] = False,
    beam_hardening: Annotated[
        str | None, Option(help="C, to correct each line integral p to p + C p^2; or auto, for one material.")
    ] = None,
    report: Annotated[
        str | None, Option(help="An HTML page to write, which shows whether to trust the volume.")
    ] = None,
    water: Annotated[float | None, Option(help="Water's attenuation in 1/mm, to write Hounsfield units.")] = None,
    device: Device = None,
    memory: Annotated[
        float | None,
        Option(help="GB that each process may use. A larger volume is made in slabs. Default: what is free."),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Reconstruct scans into volumes of attenuation in 1/mm. The same command resumes a run that was stopped."""
    options: dict[str, Any] = dict(locals())
    with suppress(TypeError, ValueError):
        options["beam_hardening"] = float(options["beam_hardening"])
    for name, names in ("calibrate", calibrate), ("corrections", corrections):
        if names is not None:
            options[name] = {*names.lower().replace(",", " ").split()} - {"none"}
    with reporting() as progress:
        run = diffnaf.reconstruct_series if options.pop("series") else diffnaf.reconstruct_files
        run(options.pop("scans"), **options, progress=progress)


app.command("calibrate")(calibrate_command)
app.command("preview")(preview_command)


@app.command()
def inspect(
    scan: Annotated[Path, Argument(help="A scan's folder, or a lone settings file.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    picture: Annotated[Path | None, Option(help="Draw the sources, panels and volume into this PNG file.")] = None,
    values: Values = None,
) -> None:
    """Show what is read from a scan, and what is assumed."""
    facts = diffnaf.inspect(scan, values=values, picture=picture)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(listing(facts)))


@app.command()
def simulate(
    volume: Annotated[
        str,
        Argument(
            help="NIfTI, TIFF stack, NRRD, .npy, a folder of DICOM or TIFF slices, or a phantom: head, solids, "
            "machined, shells, lattice, foam, fibres, texture or beads."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The new scan folder.")],
    views: Annotated[int, Option(help="Number of views.")] = 20,
    layout: Annotated[
        Literal["circle", "ring", "arrays"],
        Option(help="A turning circle, a ring of fixed source-panel pairs, or arrays of sources facing fixed panels."),
    ] = "circle",
    arc: Annotated[float | None, Option(help="Degrees that the views span. Default: 360; 180 for arrays.")] = None,
    panels: Annotated[int, Option(help="Panels of the arrays, which share the views equally.")] = 4,
    source_error: Annotated[float, Option(min=0, help="Misplace each source by this many mm, unrecorded.")] = 0.0,
    flawed: Annotated[
        bool, Option("--flawed", help="Add beam hardening, scatter, blur and glare, in amounts drawn by the seed.")
    ] = False,
    frames: Annotated[int | None, Option(help="Film it as it breathes, in so many frames.")] = None,
    groups: Annotated[int, Option(help="With --frames: groups of sources that take turns.")] = 1,
    pores: Annotated[int, Option(min=0, max=100, help="Give it so many pores.")] = 0,
    dose: Annotated[float, Option(help="Photons in a pixel that sees only air; 0 for no noise.")] = 1e5,
    voxel: Annotated[float | None, Option(help="Side of a file's voxels in mm. Default: its own, or 1.")] = None,
    device: Device = None,
    seed: Seed = 0,
) -> None:
    """Simulate a scan of a volume."""
    from diffnaf.io.image_folder import check_new_folder
    from diffnaf.simulation.phantoms import PHANTOMS
    from diffnaf.simulation.phantoms.ball_phantom import save_beads

    if frames is None and groups != 1:
        raise InputError("Only in a series can `groups` take turns. Give `frames` too.")
    check_new_folder(output)
    with reporting():
        if volume in PHANTOMS:
            subject = diffnaf.phantom(volume, seed=seed)
        else:
            subject = diffnaf.as_attenuation(diffnaf.load_volume(volume, voxel))
        subject = diffnaf.with_pores(subject, pores, seed) if pores else subject
        options: dict[str, Any] = {"views": views, "layout": layout, "arc": arc, "panels": panels, "seed": seed}
        options |= {"source_error": source_error, "photons": dose or None, "physics": "random" if flawed else None}
        if frames is None:
            scans = [diffnaf.simulate(subject, device=device, **options)]
        else:
            scans = diffnaf.simulate_series(subject, frames, groups=groups, device=device, **options)
    diffnaf.save_scan(scans, output)
    if volume == "beads":
        save_beads(output, seed)
    shape = " x ".join(map(str, scans[0].geometry.detector_shape))
    print(f"Wrote {sum(map(len, scans))} views of {shape} pixels to {output}")


@app.command()
def train(
    volumes: Annotated[Path, Argument(help="A folder with a volume or a dense scan for each subject.")],
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    refiner: Annotated[str, Option(help="volume, for diff-naf-plus, or views, for diff-naf.")] = "volume",
    start: Annotated[str | None, Option("--from", help="Weights to fine-tune: a file, or 'shipped'.")] = None,
    steps: Annotated[
        int | None, Option(help="Training steps. Default: the shipped recipe's, or fewer with --from.")
    ] = None,
    scans: Annotated[int | None, Option(help="Scans to simulate and fit. Default: likewise.")] = None,
    batch: Annotated[int, Option(help="Multiplies the crops in each step. A GPU works best with about 8.")] = 1,
    size: Annotated[int, Option(help="Voxels across most of the simulated scans.")] = 128,
    iterations: Annotated[int | None, Option(help="Steps of each scan's first fit.")] = None,
    validate: Annotated[
        list[str] | None, Option(help="A subject to set aside; may be repeated. Default: one in five.")
    ] = None,
    credit: Annotated[str, Option(help="Credit for the data, stored in the weights.")] = "",
    device: Device = None,
    seed: Seed = 0,
) -> None:
    """Train or fine-tune a refiner. The same command resumes a run that was stopped."""
    with reporting() as progress:
        gain = diffnaf.train(
            volumes,
            output,
            refiner=refiner,
            start=start,
            steps=steps,
            scans=scans,
            batch=batch,
            size=size,
            iterations=iterations,
            validate=validate or (),
            credit=credit,
            device=device,
            seed=seed,
            progress=progress,
        )
    print(f"Wrote {output}: {gain:+.2f} dB on validation scans")


@app.command()
def study(
    file: Annotated[Path, Argument(help="The study's TOML file.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for its runs, tables and figures.")],
    device: Device = None,
) -> None:
    """Compare methods over subjects, view counts and seeds. The same command resumes a study that was stopped."""
    with reporting() as progress:
        diffnaf.run_study(file, output, device=device, progress=progress)
    print(f"Wrote {output / 'table.md'}")


@app.command()
def evaluate(
    volume: Annotated[Path, Argument(help="The volume to score.")],
    reference: Annotated[Path, Argument(help="The truth, on the same grid.")],
    data_range: Annotated[float | None, Option(help="For PSNR and SSIM. Default: the reference's range.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a volume against a reference: PSNR in dB, SSIM and RMS error."""
    scores = vars(diffnaf.evaluate(diffnaf.load_volume(volume), diffnaf.load_volume(reference), data_range))
    finite = {name: None if score == math.inf else score for name, score in scores.items()}
    print(json.dumps(finite) if as_json else "\n".join(listing(scores)))


@app.command()
def demo(
    output: Annotated[
        Path, Option("--output", "-o", help="The PNG picture to write. A page with the volumes goes beside it.")
    ] = Path("diffnaf-demo.png"),
    views: Annotated[int, Option(help="Number of views.")] = 20,
    size: Annotated[int, Option(min=16, max=256, help="Voxels along a side.")] = 64,
    device: Device = None,
) -> None:
    """Compare diff-naf-plus with FDK and SART on a phantom."""
    with reporting() as progress:
        scores = diffnaf.demo(output, size=size, views=views, device=device, progress=progress)
    for method, psnr in scores.items():
        print(f"{method:14}{psnr:6.2f} dB PSNR")
    print(f"Wrote {output} and {output.with_suffix('.html')}")


def main() -> None:
    # Read by torch on Linux. Without huge pages, faults on fresh volumes can take a third of the time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Torch and numba make a million objects that live for ever. Searching them for garbage takes seconds.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    logging.getLogger().addHandler(logging.NullHandler())  # a format library's complaints would repeat our error
    try:
        app(prog_name="diffnaf")
    except (InputError, MemoryError) as error:
        sys.exit(with_flags(f"Error: {described(error)}"))
