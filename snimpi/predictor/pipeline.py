"""Moves rows between the device and a site in the background, through double buffers."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar

import numpy as np

from snimpi._core.forecaster import check_state, state_bytes
from snimpi.backends.base import Array, Backend, Copy, HostArray, require_shapes
from snimpi.errors import InputError
from snimpi.predictor.base import History, Predictor
from snimpi.predictor.site import Forecasting, LostError, Site
from snimpi.predictor.window import SLOTS, Window
from snimpi.predictor.worker import Worker

Result = TypeVar("Result")


class Pipeline(Predictor):
    def __init__(self, placement: str, site: Site, backend: Backend, cure: str = "") -> None:
        """`cure` ends the error that is raised if the site cannot be reached."""
        self.placement, self.site, self.backend = placement, site, backend
        self.histories: list[PipelinedHistory] = []
        self._closed = False
        self._worker = Worker(when_idle=lambda: self._attempt(site.keep_alive))
        try:
            self._worker.submit(site.connect).result()
        except LostError as error:
            self.close()
            raise InputError(f"--predictor {placement} cannot start: {error}.\n{cure}") from error

    def open(self, rows: int, width: int, forecaster: str) -> History:
        state_bytes(rows, width, forecaster)  # refuses a shape past the limits
        history = PipelinedHistory(self, rows, width, forecaster)
        self.histories.append(history)
        return history

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        closed = self._worker.submit(self.site.close)
        self._worker.stop()
        for history in list(self.histories):
            history.free()
        closed.result()

    def submit(
        self, job: Callable[[], Result], after: Sequence[Copy] = ()
    ) -> Future[Result | None]:
        """Run `job` once the copies are done. Its result is None if the site has been lost."""

        def run() -> Result | None:
            for copy in after:
                copy.wait()
            return self._attempt(job)

        return self._worker.submit(run)

    def count(self, size: int) -> None:
        """Count a job's bytes as it is submitted, so that the worker's pace does not matter."""
        if not self.fallbacks:
            self.link_bytes += size

    def _attempt(self, job: Callable[[], Result]) -> Result | None:
        if self.fallbacks:
            return None
        try:
            return job()
        except LostError as error:
            # For good: a late reply can then only land in a slot that nobody will read again.
            self.fallbacks += 1
            self.site.give_up(f"lost the {self.placement} predictor: {error}")
            return None


class PipelinedHistory(History):
    _forecaster: Forecasting  # set, and used, on the worker

    def __init__(self, pipeline: Pipeline, rows: int, width: int, name: str) -> None:
        self._pipeline, self._backend, self._name = pipeline, pipeline.backend, name
        self._window = Window(rows, width, shared=pipeline.site.maps_windows)
        self._unpin = self._backend.pin(self._window.memory)
        self._on_device = (
            None if self._backend.name == "cpu" else self._backend.zeros((rows, width))
        )
        self._inboxes = deque(self._window.inboxes)
        self._sending: deque[Future[None]] = deque()  # one per inbox in use, oldest first
        self._outboxes = deque(self._window.outboxes)  # the first is free, the last collected
        self._uploads: deque[Copy] = deque(maxlen=SLOTS)  # out of the outboxes, oldest first
        self._requested: Future[bool | None] | None = None
        self._collected: Array | None = None

        def open_on_site() -> None:
            self._forecaster = pipeline.site.open(self._window, name)

        with closing(self._window):
            pipeline.submit(open_on_site).result()

    def push(self, rows: Array, epoch: int) -> None:
        self._await_sends(leaving=SLOTS - 1)
        staged = self._window.block(self._inboxes[0])
        require_shapes((rows.shape, staged.shape))
        self._pipeline.count(staged.nbytes)
        copy = self._backend.copy_to_host(rows, staged)
        push = self._pipeline.submit(lambda: self._forecaster.push(staged, epoch), after=[copy])
        self._sending.append(push)
        self._inboxes.rotate()

    def request(self, epoch: int) -> None:
        out = self._window.block(self._outboxes[0])

        def forecast() -> bool:
            self._forecaster.forecast(epoch, out)
            return True

        self._pipeline.count(out.nbytes)
        self._requested = self._pipeline.submit(forecast, after=list(self._uploads)[:-1])

    def collect(self) -> Array | None:
        if self._requested is not None:
            arrived, self._requested = self._requested.result(), None
            while self._sending and self._sending[0].done():
                self._sending.popleft().result()  # a failed push must not pass for a forecast
            self._collected = self._take_outbox() if arrived else None
        return self._collected

    def export_state(self) -> HostArray | None:
        self._await_sends(leaving=0)
        return self._pipeline.submit(lambda: self._forecaster.export_state()).result()

    def load_state(self, state: HostArray) -> None:
        state = np.ascontiguousarray(state).reshape(-1).view(np.uint8)
        check_state(state, self._window.rows, self._window.width, self._name)
        self._await_sends(leaving=0)
        self._pipeline.submit(lambda: self._forecaster.load_state(state)).result()

    def close(self) -> None:
        if self in self._pipeline.histories:
            self._pipeline.submit(lambda: self._pipeline.site.release(self._window)).result()
            self.free()

    def free(self) -> None:
        """Give up the memory, which neither the worker nor the site may use any more."""
        self._pipeline.histories.remove(self)
        for upload in self._uploads:
            upload.wait()
        self._unpin()
        vars(self).pop("_forecaster", None)

    def _await_sends(self, leaving: int) -> None:
        while len(self._sending) > leaving:
            self._sending.popleft().result()

    def _take_outbox(self) -> Array:
        rows = self._window.block(self._outboxes[0])
        self._outboxes.rotate()
        if self._on_device is None:
            return rows
        self._uploads.append(self._backend.copy_from_host(rows, self._on_device))
        return self._on_device
