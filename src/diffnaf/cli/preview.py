"""diffnaf preview."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import diffnaf
from diffnaf.cli.options import Values
from diffnaf.cli.terminal import reporting, with_flags


def preview(
    scan: Annotated[Path, Argument(help="A scan's folder or settings file.")],
    output: Annotated[Path, Option("--output", "-o", help="The PNG picture to write.")] = Path("diffnaf-preview.png"),
    sweep: Annotated[bool, Option("--sweep", help="Also show one slice for 15 centres of rotation.")] = False,
    between: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Sweep between these, in mm from the image's middle: right, or down."),
    ] = None,
    height: Annotated[
        float | None, Option(help="Of the slice across the axis, in mm. Default: the volume's middle.")
    ] = None,
    views: Annotated[int | None, Option(help="Take this many evenly spread views. Default: up to 90.")] = None,
    size: Annotated[int | None, Option(help="Voxels along the longest side. Default: up to 128.")] = None,
    values: Values = None,
) -> None:
    """Draw three slices in a few seconds, in the geometry as it is stated."""
    with reporting():
        look = diffnaf.preview(
            scan, picture=output, sweep=between or sweep, height=height, views=views, size=size, values=values
        )
    print(f"Wrote {output}")
    if look.sweep:
        print(with_flags(look.sweep.advice))
