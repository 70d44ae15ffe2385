"""A running forecast: rows that hold their value, but for the few that each epoch corrects."""

from abc import ABC, abstractmethod

from snimpi.backends.base import Array, Backend
from snimpi.predictor.base import History, Predictor
from snimpi.predictor.pipeline import Pipeline


class Running(ABC):
    """It begins at zero, and outlives its predictor without losing a bit."""

    takes_changes: bool  # whether `renew` needs them

    @abstractmethod
    def collect(self) -> Array:
        """The forecast. The caller may change those rows that it then renews."""

    @abstractmethod
    def renew(self, index: Array, renewed: Array, changes: Array | None) -> None:
        """The rows `index` have become `renewed`, by one float32 addition of `changes`.

        `index` and `renewed` must stay as they are until the next `collect`.
        """

    @abstractmethod
    def load(self, rows: Array) -> None: ...


class _Copied(Running):
    """The predictor has its own rows, and delivers a copy for each epoch."""

    takes_changes = True

    def __init__(self, history: History, backend: Backend, shape: tuple[int, int]) -> None:
        self._history, self._backend, self._shape = history, backend, shape
        self._rows: Array | None = None
        self._renewal: tuple[Array, Array] | None = None
        history.request(0)

    def collect(self) -> Array:
        if (forecast := self._history.collect()) is not None:
            self._rows = forecast
        elif self._rows is None:
            self._rows = self._backend.zeros(self._shape)
        elif self._renewal:  # the predictor is lost, so its last copy is kept up to date here
            self._backend.scatter(*self._renewal, self._rows)
        return self._rows

    def renew(self, index: Array, renewed: Array, changes: Array | None) -> None:
        self._renewal = renewed, index
        self._history.update(index, changes)
        self._history.request(0)

    def load(self, rows: Array) -> None:
        self._rows, self._renewal = self._backend.zeros(self._shape), None
        self._backend.copy(rows, self._rows)
        self._history.push(rows, 0)
        self._history.request(0)


class _Shared(Running):
    """The predictor shares the model's memory, so the one copy is renewed in place."""

    takes_changes = False

    def __init__(self, pipeline: Pipeline, shape: tuple[int, int]) -> None:
        self._pipeline, self._backend = pipeline, pipeline.backend
        self._rows = self._backend.zeros(shape)
        self._renewal: tuple[Array, Array] | None = None

    def collect(self) -> Array:
        if self._renewal:  # not before: the caller was still reading the rows that it changed
            self._backend.scatter(*self._renewal, self._rows)
        self._renewal = None
        return self._rows

    def renew(self, index: Array, renewed: Array, changes: Array | None) -> None:
        self._pipeline.count(index.nbytes + renewed.nbytes)
        self._renewal = renewed, index

    def load(self, rows: Array) -> None:
        self._backend.copy(rows, self.collect())


def open_running(predictor: Predictor, backend: Backend, rows: int, width: int) -> Running:
    if isinstance(predictor, Pipeline) and (predictor.placement, backend.name) == ("host", "cpu"):
        return _Shared(predictor, (rows, width))
    return _Copied(predictor.open(rows, width, "hold"), backend, (rows, width))
