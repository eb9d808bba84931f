"""A reconstruction that the user has asked for, as a call and as the equal command."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import diffnaf
from diffnaf import InputError, Volume

NIFTI = (".nii", ".nii.gz")


@dataclass(frozen=True)
class Request:
    """`options` are those of `reconstruct_files` that differ from its defaults. Without `output`, no file is kept."""

    scan: Path
    output: Path | None = None
    series: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.output and not self.output.name.lower().endswith(NIFTI):
            raise InputError(f"End the name of {self.output} in .nii.gz or .nii. The command writes other formats.")

    def command(self) -> str:
        return diffnaf.command_line(self.scan, self.output or "volume.nii.gz", series=self.series, **self.options)

    def run(self, **watchers: Any) -> list[Volume]:
        """From files to a file, as the command goes, so that both give the same volume. Returns its frames."""
        with TemporaryDirectory() as folder:
            output = self.output or Path(folder, "volume.nii")
            if self.series:
                written = diffnaf.reconstruct_series(self.scan, output, **self.options, **watchers)
            else:
                (written,) = diffnaf.reconstruct_files(self.scan, output, **self.options, **watchers)
            return diffnaf.load_series(written)
