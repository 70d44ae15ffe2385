"""Where forecasters run, as the pipeline's worker thread sees it: every call blocks until done."""

from abc import ABC, abstractmethod
from typing import Protocol

from snimpi._core.forecaster import Forecaster
from snimpi.backends.base import HostArray
from snimpi.predictor.window import Window


class LostError(Exception):
    """The predictor died, stalled or refused; the message says which."""


class Forecasting(Protocol):
    """The methods of `Forecaster`. Rows are views of the history's window."""

    def push(self, rows: HostArray, epoch: int) -> None: ...

    def forecast(self, epoch: int, out: HostArray) -> object: ...

    def export_state(self) -> HostArray: ...

    def load_state(self, state: HostArray) -> None: ...


class Site(ABC):
    maps_windows = False  # whether another process maps each window's file

    @abstractmethod
    def open(self, window: Window, forecaster: str) -> Forecasting: ...

    def connect(self) -> None:  # noqa: B027
        """Reach the forecasters, before any other call."""

    def release(self, window: Window) -> None:  # noqa: B027
        """Free the history that was opened on `window`."""

    def keep_alive(self) -> None:  # noqa: B027
        """Show that this rank is still there."""

    def give_up(self, reason: str) -> None:  # noqa: B027
        """Tell the user of a `LostError`. Only `close` is called afterwards."""

    def close(self) -> None:  # noqa: B027
        """Free everything, even if lost. No window is touched afterwards."""


class HostSite(Site):
    """Runs the forecasters in the worker thread itself."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def open(self, window: Window, forecaster: str) -> Forecasting:
        return Forecaster(window.rows, window.width, forecaster, self.threads)
