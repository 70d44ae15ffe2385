"""The forecasters on the GPU itself: its memory holds the blocks, and the host only the header."""

from collections.abc import Callable

import numpy as np

from snimpi._core.forecaster import HEADER_BYTES, check_state, state_bytes
from snimpi._core.header import Header
from snimpi.backends.base import Array, Backend, HostArray, require_shapes
from snimpi.backends.cuda import CudaBackend
from snimpi.backends.cuda.kernels import Kernels
from snimpi.backends.cuda.rows import quad_threads
from snimpi.predictor.base import History, Predictor

RING, PRODUCTS = 4, 10  # as in device.cu
BLEND_THREADS = 2**17  # at most
VALUES_PER_THREAD = 16  # at least

kernels = Kernels(__file__)


class DevicePredictor(Predictor):
    placement = "device"

    def __init__(self, backend: Backend) -> None:
        assert isinstance(backend, CudaBackend)
        self.backend = backend
        self.histories: list[DeviceHistory] = []

    def open(self, rows: int, width: int, forecaster: str) -> History:
        state_bytes(rows, width, forecaster)  # refuses a shape past the limits
        self.histories.append(DeviceHistory(self, rows, width, forecaster))
        return self.histories[-1]

    def close(self) -> None:
        for history in list(self.histories):
            history.close()


class DeviceHistory(History):
    def __init__(self, predictor: DevicePredictor, rows: int, width: int, name: str) -> None:
        self._predictor, self._backend = predictor, predictor.backend
        self._shape, self._name = (rows, width), name
        self._header = Header(rows, width, name)
        self._blocks = self._backend.zeros((self._header.blocks, rows, width))
        # A push to `auto` ends when its products have reached the host, with the epoch's loss.
        self._unscored: tuple[int, Callable[[], HostArray]] | None = None
        self._requested: int | None = None
        self._forecast: Array | None = None

    def push(self, rows: Array, epoch: int) -> None:
        require_shapes((rows.shape, self._shape))
        self._catch_up()
        gap, blocks = self._header.begin_push(epoch), self._blocks
        if self._name == "auto" and self._header.pushes >= 2:
            self._unscored = epoch, self._blend(rows)
            return
        if self._name in ("trend", "auto"):
            self._backend.copy(rows, blocks[self._header.block(RING - 1)])
        elif self._name == "hold" or not gap:
            self._backend.copy(rows, blocks[0])
            self._backend.clear(blocks[1:])
        else:
            record = {"holt": kernels.holt_record, "trend-reuse": kernels.reuse_record}[self._name]
            record(rows.size, rows, blocks[0], blocks[1], rows.size, gap)
        self._header.end_push(epoch)

    def request(self, epoch: int) -> None:
        """Only note the epoch, since the forecast would run on the model's own stream anyway."""
        self._requested = epoch

    def collect(self) -> Array | None:
        self._catch_up(collecting=True)
        return self._forecast

    def export_state(self) -> HostArray | None:
        self._catch_up()
        values = self._backend.download(self._blocks).reshape(-1).view(np.uint8)
        return np.concatenate([self._header.export_state(), values])

    def load_state(self, state: HostArray) -> None:
        state = np.ascontiguousarray(state).reshape(-1).view(np.uint8)
        check_state(state, *self._shape, self._name)
        self._catch_up()
        self._header.load_state(state)
        values = state[HEADER_BYTES:].view(np.float32).reshape(self._blocks.shape)
        for block, saved in enumerate(values):
            self._backend.copy(self._backend.upload(saved), self._blocks[block])

    def close(self) -> None:
        if self in self._predictor.histories:
            self._predictor.histories.remove(self)
            del self._blocks, self._forecast

    def _blend(self, rows: Array) -> Callable[[], HostArray]:
        backend, header = self._backend, self._header
        threads = max(1, min(rows.size // VALUES_PER_THREAD, BLEND_THREADS))
        sums = backend.empty((threads + 1, PRODUCTS))
        ring = (self._blocks, rows.size, header.block(0), min(header.pushes, RING))
        kernels.blend_record(threads, rows, *ring, sums[1:], threads)
        backend.column_sums(sums[1:], sums[0])
        return backend.download_later(sums[0])

    def _score(self) -> None:
        if self._unscored:
            (epoch, products), self._unscored = self._unscored, None
            self._header.end_push(epoch, products().tolist())

    def _catch_up(self, *, collecting: bool = False) -> None:
        """Finish what earlier calls put off."""
        self._score()
        if self._requested is None:
            return
        if self._forecast is None or not collecting:  # the rows last collected must stay valid
            self._forecast = self._backend.empty(self._shape)
        terms = [(self._blocks[at], weight) for at, weight in self._header.terms(self._requested)]
        terms += [(None, 0)] * (RING - len(terms))
        arguments = (*(each for term in terms for each in term), self._forecast, *self._shape)
        kernels.weighted_sum(quad_threads(self._forecast), *arguments)
        self._requested = None
