"""How a policy talks to the predictor, wherever that runs: submit now, collect later."""

from abc import ABC, abstractmethod

from snimpi.backends.base import Array, HostArray

FORECASTERS = ("hold", "trend", "trend-reuse", "holt", "auto")


class History(ABC):
    """One stream's rows on the predictor. Calls take effect in the order they are made.

    Arrays live on the backend's device, and arguments may be overwritten once a call returns.
    """

    @abstractmethod
    def push(self, rows: Array, epoch: int) -> None:
        """Record every row's true value at `epoch`, without waiting."""

    @abstractmethod
    def request(self, epoch: int) -> None:
        """Start forecasting `epoch`. That changes no state, so asking twice gives the same rows."""

    @abstractmethod
    def collect(self) -> Array | None:
        """Wait for the forecast last requested; None if the predictor has been lost.

        The rows are the caller's, even to change, until a later `collect` returns other rows.
        """

    @abstractmethod
    def export_state(self) -> HostArray | None:
        """Return the history as bytes that any placement can load; None if it has been lost."""

    @abstractmethod
    def load_state(self, state: HostArray) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Free the history before its predictor closes."""


class Predictor(ABC):
    """Where one rank's forecasters run."""

    placement: str
    fallbacks: int = 0  # times that it was lost in mid-run
    link_bytes: int = 0  # to the predictor and back

    @abstractmethod
    def open(self, rows: int, width: int, forecaster: str) -> History: ...

    @abstractmethod
    def close(self) -> None: ...
