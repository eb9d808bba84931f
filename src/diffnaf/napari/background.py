"""One job at a time, away from the thread that draws the window."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QCoreApplication, QObject, Qt, Signal

from diffnaf import Grid, InputError, Observer, Volume

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger("diffnaf")


class CancelledError(Exception):
    pass


class Background(QObject):
    """Its signals and callbacks all reach the window's thread. `ended` tells what went wrong, if anything."""

    noted = Signal(str)
    progressed = Signal(str, int, int)
    ended = Signal(str)
    _posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.is_busy, self._is_wanted, self._cancelled = False, True, threading.Event()
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)
        QCoreApplication.instance().aboutToQuit.connect(self.abandon)

    def start(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        self.is_busy = True
        self._cancelled.clear()
        threading.Thread(target=self._run, args=(work, then), name="diffnaf").start()

    def cancel(self) -> None:
        """The job stops at its next step."""
        self._cancelled.set()

    def abandon(self) -> None:
        """For when the window is gone."""
        self._is_wanted = False
        self.cancel()

    def post(self, callback: Callable[..., None], *arguments: Any) -> None:
        if self._is_wanted:
            self._posted.emit(partial(callback, *arguments))

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self.post(self.progressed.emit, stage, done, total)

    def _call(self, callback: Callable[[], None]) -> None:
        if self._is_wanted:
            callback()

    def _run(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        notes, level, fault = _Notes(partial(self.post, self.noted.emit)), log.level, ""
        outcome = None
        log.addHandler(notes)
        log.setLevel(logging.INFO)
        try:
            outcome = partial(then, work())
        except CancelledError:
            fault = "Cancelled."
        except (InputError, MemoryError) as error:
            fault = f"Error: {error}"
        except Exception as error:
            fault = f"Error: {error!r}"
            raise  # napari shows the traceback
        finally:
            log.removeHandler(notes)
            log.setLevel(level)
            self.post(self._end, fault, outcome)

    def _end(self, fault: str, outcome: Callable[[], None] | None) -> None:
        self.is_busy = False
        self.ended.emit(fault)
        if outcome:  # last, since it may start the next job
            outcome()


class _Notes(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())


class Intermediates(Observer):
    """Passes on each stage's volume."""

    def __init__(self, show: Callable[[Volume], None]) -> None:
        self._show = show
        self._grid: Grid | None = None

    def on_grid(self, grid: Grid) -> None:
        self._grid = grid

    def on_volume(self, seconds: float, stage: str, finished: bool, values: Callable[[], "Tensor"]) -> None:
        if self._grid is not None:
            self._show(Volume(values().numpy(force=True).copy(), self._grid))
