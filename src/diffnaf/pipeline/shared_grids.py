"""One grid for all scans of a batch that state the same geometry."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from diffnaf.calibration.alignment import PARTS
from diffnaf.core.default_box import box_after_calibration, box_around, may_outgrow_its_box
from diffnaf.core.grid import Grid
from diffnaf.core.scan import Scan
from diffnaf.io.scans import Source
from diffnaf.pipeline.calibration import calibrate
from diffnaf.pipeline.framing import stated_box
from diffnaf.pipeline.job import Job
from diffnaf.runtime.progress import quiet
from diffnaf.runtime.ranks import gathered, own_share


def shared_boxes(
    sources: Sequence[Source | Exception], job: Job, views: int | None, read: Callable[[Source, Grid], Scan]
) -> dict[int, Grid]:
    """By number, for each scan whose geometry another shares: the box that holds all their objects.

    Every rank must call this, and gets the same answer.
    """
    groups = defaultdict[Hashable, dict[int, Source]](dict)
    for number, source in enumerate(sources):
        if isinstance(source, Source) and job.needs_box(source.description.grid):
            groups[source.geometry.shape, source.geometry.vectors.tobytes()][number] = source
    shared = [group for group in groups.values() if len(group) > 1]
    members = [member for group in shared for member in group.items()]
    own = {}
    for index in own_share(len(members)):
        number, source = members[index]
        with suppress(Exception), quiet():  # a scan that fails says why in its turn
            own[number] = _box_needed(source, job, views, read)
    needed = {number: box for part in gathered(own) for number, box in part.items()}
    usable = [[number for number in group if number in needed] for group in shared]
    return {number: box_around([needed[other] for other in group]) for group in usable for number in group}


def _box_needed(source: Source, job: Job, views: int | None, read: Callable[[Source, Grid], Scan]) -> Grid:
    box = stated_box(source, views)
    if not source.description.unknowns - PARTS or not may_outgrow_its_box(scan := read(source, box)):
        return box
    found = calibrate(scan, scan.unknowns - PARTS, device=job.device, progress=job.progress)
    return box_after_calibration(box, scan.geometry, found)
