"""`snimpi.HaloExchange`: the policies and the predictor, inside someone else's trainer."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from mpi4py import MPI
from scipy.sparse import csr_array

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.halo.directory import Directory
from snimpi.halo.operations import GatherHalo
from snimpi.halo.operator import Operator
from snimpi.halo.options import StreamOptions
from snimpi.halo.policy import Epoch, State
from snimpi.halo.streams import open_streams
from snimpi.options import option, options_from
from snimpi.transport.communicator import Communicator
from snimpi.transport.devices import DeviceOptions, open_devices
from snimpi.transport.job import joined

DLPACK_ON_HOST = (1, 3)  # kDLCPU and kDLCUDAHost


@dataclass(frozen=True, kw_only=True)
class ExchangeOptions(StreamOptions, DeviceOptions):
    seed: int = option(0, "seed of the policies' draws", least=0)


class HaloExchange:
    """One rank's halo. All ranks make every call, in the same order, inside a `with` block.

    `own_ids` are the nodes that this rank owns, and `edge_index` (2 × E: source, target) the edges
    into them, both as any integer ids. The options are `snimpi train`'s for the halo, the
    predictor and the machine, and `seed`; `device` is "cpu" unless it is given.

    On GPUs a rank keeps the one that is current, unless that is GPU 0 on every rank. Each call is
    ordered with the work on CuPy's current stream.
    """

    halo_ids: HostArray  # the nodes that `finish` gives rows for
    edge_index: HostArray  # the same edges, numbered with the own rows first and then the halo's

    def __init__(
        self, own_ids: Any, edge_index: Any, *, comm: MPI.Intracomm | None = None, **options: Any
    ) -> None:
        settings = options_from(ExchangeOptions, {"device": "cpu", **options})
        if any(choice.settings.get("ratio") == "auto" for choice in settings.choices()):
            raise InputError("HaloExchange cannot time your epochs: give `ratio` as a number.")
        with ExitStack() as stack:
            job_comm = stack.enter_context(joined(comm, settings.timeout))
            devices = open_devices(settings, job_comm, callers_gpu=True)
            backend, transport = job_comm.cleanup.enter_context(devices)
            self._backend = backend
            self._called: Callable[[], AbstractContextManager[None]]
            self._called = getattr(backend, "called", nullcontext)
            self._streams = open_streams(settings, job_comm, backend, transport, settings.seed)
            self._plan(np.asarray(own_ids), np.asarray(edge_index), job_comm)
            self._layers: list[tuple[GatherHalo, int]] = []
            self._exact: dict[int, GatherHalo] = {}  # by width
            self._open: dict[tuple[int, bool], Callable[[], Array]] = {}  # oldest first
            self._epoch: int | None = None
            self._clock = ExitStack()
            stack.push(self._end)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def add_layer(self, width: int) -> int:
        """Open a layer's forward and backward streams, and return its number."""
        with self._called():
            gather = GatherHalo(self._streams, self._operator, width, len(self._layers) + 1)
        self._layers.append((gather, width))
        return len(self._layers) - 1

    def start(self, layer: int, rows: Any, epoch: int, *, backward: bool = False) -> None:
        """Begin sending the own rows or, if `backward`, the halo rows' gradients.

        `rows` is a float32 NumPy, CuPy or DLPack array, which must stay unchanged until `finish`.
        """
        if (layer, backward) in self._open:
            raise InputError(f"Layer {layer} has such an exchange open: `finish` that one first.")
        gather, width = self._layers[layer]
        own_shape, halo_shape = ((count, width) for count in gather.route.remote.shape)
        with self._called():
            given, on_host = self._on_device(rows, halo_shape if backward else own_shape)
            self._enter(epoch)
            end: Any = (gather.backward if backward else gather.forward)(given, epoch)

        def finish() -> Array:
            out = self._backend.zeros(own_shape if backward else halo_shape)
            if backward:
                end(out)
            elif (found := end().rows) is not None:
                self._backend.copy(found, out)
            return self._for_caller(out, on_host)

        self._open[layer, backward] = finish

    def finish(self, layer: int | None = None, *, backward: bool = False) -> Array:
        """End that layer's exchange, or else the oldest one that is open.

        The result is new rows for `halo_ids` or, if backward, the gradients that peers add to the
        own rows: a NumPy array if the rows came from the host, else a CuPy array. Rows that the
        policy leaves out are zero.
        """
        which = next(iter(self._open), None) if layer is None else (layer, backward)
        if which not in self._open:
            raise InputError("HaloExchange.finish needs a `start` before it.")
        with self._called():
            return self._open.pop(which)()

    def fetch(self, rows: Any) -> Array:
        """Return the true halo rows, for evaluation. No policy's state changes."""
        width = rows.shape[-1]
        with self._called():
            given, on_host = self._on_device(rows, (self._operator.forward.pack.shape[1], width))
            if width not in self._exact:
                self._exact[width] = GatherHalo(self._streams.exact(), self._operator, width, 0)
            return self._for_caller(self._exact[width].forward(given)().rows, on_host)

    @property
    def bytes(self) -> dict[str, int]:
        """What this rank has sent so far, by kind, beside `halo_if_exact`."""
        return self._streams.comm.counter.by_kind | self._streams.plain_bytes()

    def export_state(self) -> State:
        """Return this rank's policies and histories, as NumPy arrays for your checkpoint."""
        with self._called():
            return self._streams.export_state()

    def load_state(self, state: State) -> None:
        """Load an exported state, after the same `add_layer` calls and before the first `start`."""
        with self._called():
            # The first release's state, which has no such key, no longer fits the policies.
            self._streams.load_state(state if "health/losses" in state else None)

    def _end(self, failure: type[BaseException] | None, *_: Any) -> None:
        """Close while still in the job, so that the time-out catches a peer that never closes."""
        if failure is None:
            with self._called():
                self._streams.drain()
                self._clock.close()
                self._streams.comm.cleanup.close()

    def _enter(self, epoch: int) -> None:
        """An epoch ends when an exchange of a later one starts, with none still open."""
        if self._epoch is not None and (epoch <= self._epoch or self._open):
            return
        self._clock.close()
        if self._epoch is not None:
            self._streams.end_epoch(Epoch.of(self._epoch, None, self._seconds))
        self._epoch = epoch
        self._seconds: dict[str, float] = self._clock.enter_context(
            self._backend.stopwatch.measuring()
        )

    def _plan(self, own_ids: HostArray, edges: HostArray, comm: Communicator) -> None:
        with comm.together():
            _check_graph(own_ids, edges)
        directory = Directory(own_ids, comm)
        offsets, (sources, targets) = directory.offsets, directory.positions(edges)
        first, last = offsets[comm.rank : comm.rank + 2]
        with comm.together():
            if len(unknown := edges[0][sources < 0]):
                raise InputError(f"An edge comes from node {unknown[0]}, which no rank owns.")
        entries = np.ones(len(sources), np.float32), (targets - first, sources)
        matrix = csr_array(entries, shape=(len(own_ids), offsets[-1]))
        self._operator = Operator.of_edges(
            matrix, offsets, False, comm
        )  # its transpose goes unused
        self.halo_ids = self._operator.forward.spread(own_ids.astype(np.int64), comm)
        remote = (sources < first) | (sources >= last)
        in_halo = len(own_ids) + np.searchsorted(np.unique(sources[remote]), sources)
        self.edge_index = np.stack([np.where(remote, in_halo, sources - first), targets - first])

    def _on_device(self, rows: Any, shape: tuple[int, int]) -> tuple[Array, bool]:
        """Return the rows as the backend's array, and whether they came from the host."""
        kind, number = rows.__dlpack_device__()
        backend, on_host = self._backend, kind in DLPACK_ON_HOST
        if not on_host and backend.name == "cpu":
            raise InputError('These rows are on a GPU: open the HaloExchange with device="cuda".')
        if not on_host and number != (own := getattr(backend, "number", None)):
            raise InputError(
                f"These rows are on GPU {number}, but the HaloExchange is on GPU {own}.\n"
                "Make your GPU current before opening it, as with `torch.cuda.set_device`."
            )
        arrays = np if on_host else importlib.import_module("cupy")
        given = rows if isinstance(rows, arrays.ndarray) else arrays.from_dlpack(rows)
        if given.shape != shape or given.dtype != np.float32:
            raise InputError(
                f"HaloExchange needs float32 rows of shape {shape} here, "
                f"not {given.dtype} of shape {given.shape}."
            )
        return backend.upload(given) if on_host else arrays.ascontiguousarray(given), on_host

    def _for_caller(self, rows: Array, on_host: bool) -> Array:
        backend = self._backend
        return backend.download(rows) if on_host and backend.name != "cpu" else rows


def _check_graph(own_ids: HostArray, edges: HostArray) -> None:
    integers = all(each.dtype.kind in "iu" or not each.size for each in (own_ids, edges))
    if not integers or own_ids.ndim != 1 or edges.ndim != 2 or len(edges) != 2:
        raise InputError("HaloExchange needs integer `own_ids` (N) and `edge_index` (2 × E).")
    if len(foreign := edges[1][~np.isin(edges[1], own_ids)]):
        raise InputError(
            f"An edge leads into node {foreign[0]}, which is not among this rank's `own_ids`.\n"
            "Give each rank the edges into its own nodes."
        )
