"""As much of a scan as is quick to read, and enough to look at."""

from math import ceil, prod, sqrt
from os import PathLike
from pathlib import Path

from diffnaf.core.scan import Scan
from diffnaf.io.scans import describe, open_scan
from diffnaf.preparation.radiographs import Values
from diffnaf.runtime.progress import quiet

_MOST_VIEWS = 360  # of one frame
_MOST_PIXELS = 2**25  # of all frames


def sample_scan(path: str | PathLike[str], views: int | None = None, *, values: Values | None = None) -> list[Scan]:
    """The prepared views of each frame, for display: `views` of them or up to 360, binned to 32 million pixels in all.

    A scan that is no series has one frame. The options are those of `load_scan`.
    """
    frames = open_scan(describe(Path(path)), values).frames()
    counts = [min(len(frame.chosen(None)), _MOST_VIEWS) if views is None else views for frame in frames]
    rows, columns = shape = frames[0].geometry.detector_shape
    merged = max(sum(counts) * prod(shape) / _MOST_PIXELS, 1)
    binning = min(ceil(sqrt(merged)), rows), min(ceil(sqrt(merged)), columns)
    first = frames[0].read(counts[0], binning)
    with quiet():
        return [first, *(frame.read(count, binning) for frame, count in zip(frames[1:], counts[1:], strict=True))]
