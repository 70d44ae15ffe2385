"""`snimpi.HaloExchange`: the policies and the predictor, inside someone else's trainer."""

import importlib
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from mpi4py import MPI
from scipy.sparse import csr_array

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.halo.channel import Site
from snimpi.halo.options import HaloOptions
from snimpi.halo.plan import Operator
from snimpi.halo.policy import State
from snimpi.halo.route import gathering
from snimpi.halo.stream import Stream
from snimpi.halo.streams import Streams
from snimpi.options import option, options_from
from snimpi.predictor import PredictorOptions, open_predictor
from snimpi.transport.devices import DeviceOptions, open_devices
from snimpi.transport.directory import positions_of
from snimpi.transport.job import joined
from snimpi.transport.team import Team

DLPACK_ON_HOST = (1, 3)  # kDLCPU and kDLCUDAHost


@dataclass(frozen=True, kw_only=True)
class ExchangeOptions(HaloOptions, PredictorOptions, DeviceOptions):
    seed: int = option(0, "seed of the policies' draws", least=0)


class HaloExchange:
    """One rank's halo. All ranks make every call, in the same order, inside a `with` block.

    `own_ids` are the nodes that this rank owns, and `edge_index` (2 × E: source, target) the edges
    into them, both as any integer ids. The options are `snimpi train`'s for the halo, the
    predictor and the machine, and `seed`; `device` is "cpu" unless it is given.
    """

    halo_ids: HostArray  # the nodes that `finish` gives rows for
    edge_index: HostArray  # the same edges, numbered with the own rows first and then the halo's

    def __init__(
        self, own_ids: Any, edge_index: Any, *, comm: MPI.Intracomm | None = None, **options: Any
    ) -> None:
        settings = options_from(ExchangeOptions, {"device": "cpu", **options})
        if "auto" in (settings.ratio, settings.backward_ratio):
            raise InputError("HaloExchange cannot time your epochs: give `ratio` as a number.")
        with ExitStack() as stack:
            team = stack.enter_context(joined(comm, settings.timeout))
            backend, transport = team.cleanup.enter_context(open_devices(settings, team))
            self._site = Site(team, backend, transport, seed=settings.seed)
            self._plan(np.asarray(own_ids), np.asarray(edge_index), team)
            if any(choice.policy.uses_predictor for choice in settings.choices()):
                predictor = open_predictor(settings, backend, team)
                self._site.predictor = team.cleanup.enter_context(closing(predictor))
            self._streams = Streams(self._site, settings)
            self._layers: list[tuple[Stream, Stream]] = []
            self._started: tuple[Stream, bool, bool] | None = None
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is None:
            self._streams.drain()
        self._stack.__exit__(*failure)

    def add_layer(self, width: int) -> int:
        """Open a layer's forward and backward streams, and return its number."""
        self._layers.append(self._streams.nonlinear_pair(self._route, width, len(self._layers) + 1))
        return len(self._layers) - 1

    def start(self, layer: int, rows: Any, epoch: int, *, backward: bool = False) -> None:
        """Begin sending the own rows or, if `backward`, the halo rows' gradients.

        They are float32, in a NumPy, CuPy or any DLPack array, and stay unchanged until `finish`.
        """
        if self._started:
            raise InputError("HaloExchange carries one exchange at a time: `finish` the last one.")
        stream = self._layers[layer][backward]
        given, on_host = self._on_device(rows, (stream.route.pack.shape[1], stream.width))
        stream.start(given, epoch)
        self._started = stream, backward, on_host

    def finish(self) -> Array:
        """New rows for `halo_ids` or, if backward, the gradients that peers add to the own rows.

        They are a NumPy array if the rows came from the host, else a CuPy array. Rows that the
        policy leaves out are zero.
        """
        if not self._started:
            raise InputError("HaloExchange.finish needs a `start` before it.")
        (stream, backward, on_host), self._started = self._started, None
        backend, halo = self._site.backend, stream.finish()
        matrix = self._site.matrix(stream.route, "remote") if backward else self._identity
        out = backend.zeros((matrix.shape[0], stream.width))
        if halo.rows is not None:
            backend.spmm(matrix, halo.rows, out, present=halo.present)
        return self._for_caller(out, on_host)

    def fetch(self, rows: Any) -> Array:
        """The true halo rows, for evaluation. No policy's state changes."""
        site, route, width = self._site, self._route, rows.shape[-1]
        given, on_host = self._on_device(rows, (route.pack.shape[1], width))
        sent = site.scratch.array("fetched", (route.outgoing.rows, width))
        site.backend.gather(given, site.matrix(route, "pack").columns, sent)
        out = site.backend.zeros((route.incoming.rows, width))
        sends, receives = route.outgoing.messages(sent), route.incoming.messages(out)
        site.transport.exchange(sends, receives, "evaluation", tag=0).wait()
        return self._for_caller(out, on_host)

    @property
    def bytes(self) -> dict[str, int]:
        """What this rank has sent so far, by kind, beside `halo_if_exact`."""
        return self._site.team.ledger.by_kind | {"halo_if_exact": self._streams.bytes_if_exact}

    def export_state(self) -> State:
        """This rank's policies and histories, as NumPy arrays for your checkpoint."""
        return self._streams.export_state()

    def load_state(self, state: State) -> None:
        """Take that state over, after the same `add_layer` calls and before the first `start`."""
        self._streams.load_state(state)

    def _plan(self, own_ids: HostArray, edges: HostArray, team: Team) -> None:
        with team.together():
            _check_graph(own_ids, edges)
        offsets = np.cumsum([0, *team.allgather(len(own_ids))])
        first, last = offsets[team.rank : team.rank + 2]
        sources, targets = positions_of(edges, own_ids, offsets, team)
        entries = np.ones(len(sources), np.float32), (targets - first, sources)
        matrix = csr_array(entries, shape=(len(own_ids), offsets[-1]))
        self._route = Operator.of_edges(matrix, offsets, False, team).forward
        self.halo_ids = self._route.spread(own_ids.astype(np.int64), team)
        remote = (sources < first) | (sources >= last)
        in_halo = len(own_ids) + np.searchsorted(np.unique(sources[remote]), sources)
        self.edge_index = np.stack([np.where(remote, in_halo, sources - first), targets - first])
        rows = len(self.halo_ids)
        self._identity = self._site.backend.sparse(gathering(np.arange(rows), rows))

    def _on_device(self, rows: Any, shape: tuple[int, int]) -> tuple[Array, bool]:
        """The rows as the backend's array, and whether they came from the host."""
        backend, on_host = self._site.backend, rows.__dlpack_device__()[0] in DLPACK_ON_HOST
        if not on_host and backend.name == "cpu":
            raise InputError('These rows are on a GPU: open the HaloExchange with device="cuda".')
        arrays = np if on_host else importlib.import_module("cupy")
        given = rows if isinstance(rows, arrays.ndarray) else arrays.from_dlpack(rows)
        if given.shape != shape or given.dtype != np.float32:
            raise InputError(
                f"HaloExchange needs float32 rows of shape {shape} here, "
                f"not {given.dtype} of shape {given.shape}."
            )
        return backend.upload(given) if on_host else arrays.ascontiguousarray(given), on_host

    def _for_caller(self, rows: Array, on_host: bool) -> Array:
        backend = self._site.backend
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
