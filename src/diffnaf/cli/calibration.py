"""diffnaf calibrate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import diffnaf
from diffnaf.cli.options import Device, Values
from diffnaf.cli.terminal import reporting


def calibrate(
    scan: Annotated[Path, Argument(help="A scan's folder or settings file, with the scanner's nominal geometry.")],
    output: Annotated[Path, Option("--output", "-o", help="The .toml file to write.")],
    beads: Annotated[
        Path | None, Option(help="A ball phantom's centres: rows of x y z in mm. Default: use the views alone.")
    ] = None,
    values: Values = None,
    device: Device = None,
) -> None:
    """Calibrate a scanner once. Later scans name the file as their scanner, and are not calibrated again."""
    with reporting() as progress:
        diffnaf.calibrate_scanner(scan, output, beads=beads, values=values, device=device, progress=progress)
    print(f"Wrote {output}")
