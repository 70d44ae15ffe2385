"""Training steps: which stream serves which exchange, and when an epoch ends."""

import copy
import hashlib
import itertools
import logging
import pickle
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from mpi4py import MPI
from torch import Tensor
from torch.nn import Module

from snimpi.halo.policy import Epoch, State
from snimpi.halo.stream import Stream
from snimpi.halo.streams import Streams

T = TypeVar("T")
log = logging.getLogger("snimpi")

FORMAT_VERSION = 1
MOST_EXCHANGES = 256  # of one module in a step; forward passes that end in no step add up


@dataclass
class Call:
    """A call of a distributed module that is under way."""

    name: str  # of the module, within its model
    module: Module
    passing: bool = False  # whether the module is passing messages just now
    products: int = 0  # how many the module has made with edges that may change
    fetched: dict[Any, Any] = field(default_factory=dict)  # so that no rows travel twice


CALLS: list[Call] = []  # outermost first


def current_call() -> Call | None:
    return CALLS[-1] if CALLS else None


@contextmanager
def calling(name: str, module: Module) -> Iterator[Call]:
    CALLS.append(Call(name, module))
    try:
        yield CALLS[-1]
    finally:
        CALLS.pop()


def after_backward(work: Callable[[], None]) -> None:
    """Do the work when the backward pass that is under way ends."""
    torch.autograd.Variable._execution_engine.queue_callback(work)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


class Steps:
    """A step runs from a forward pass in training mode to the end of the next backward pass.

    A *site* is a module's first, second, ... exchange in a step. Each has streams of its own.
    """

    def __init__(
        self, streams: Streams, identity: str = "", gradient_rank: int | str = "off"
    ) -> None:
        """`identity` says whose state fits: that of this rank, partition and policy."""
        self.streams, self.comm, self._identity = streams, streams.comm, identity
        self.exact = {kind: streams.exact(kind) for kind in (streams.kind, "evaluation", "setup")}
        self.model: Module | None = None  # the latest in use, whose mode holds between calls
        self.gradient_rank, self.replica_numbers = gradient_rank, itertools.count()
        self.typed: list[Any] = []  # the shard of each node type and relation
        self.epoch, self.closed = 0, False
        self.loss: float | None = None  # of the backward pass under way
        self.sites: list[str] = []  # in the order of their layer numbers
        self.last_sites: set[str] = set()  # those whose rows become a model's result
        self._opened: dict[Hashable, Any] = {}
        self._uses: Counter[str] = Counter()
        self._saved: tuple[list[str], State] | None = None  # for the streams of the next step
        self._clock, self._ending = ExitStack(), False
        self._seconds: dict[str, float] | None = None
        self._said: set[str] = set()

    @property
    def training(self) -> bool:
        call = current_call()
        module = call.module if call else self.model
        return torch.is_grad_enabled() and (module is None or module.training)

    def begin(self) -> None:
        if self._seconds is None and self.streams.training:
            self._seconds = self._clock.enter_context(self.streams.backend.stopwatch.measuring())

    def operation(self, make: Callable[..., T], operator: Any, width: int, *, exact: bool) -> T:
        """Return the `Aggregate` or `GatherHalo` for the exchange that comes next."""
        call = current_call()
        name = call.name if call else "graph"
        if not self.training:
            return self.exactly(make, operator, width, "evaluation")
        self.begin()
        if exact or self._uses[name] >= MOST_EXCHANGES:
            return self.exactly(make, operator, width, self.streams.kind)
        self._uses[name] += 1
        site = f"{name}/{self._uses[name]}/{make.__name__}/{width}"
        if (site, operator) not in self._opened:
            self.sites.append(site)
            before = len(self.streams.opened)
            last = site in self.last_sites
            self._opened[site, operator] = make(
                self.streams, operator, width, len(self.sites), last=last
            )
            self._restore(self.streams.opened[before:])
        return self._opened[site, operator]  # type: ignore[no-any-return]

    def has_site(self, name: str) -> bool:
        """Whether the module has exchanged under a policy, here or before its state was saved."""
        saved = self._saved[0] if self._saved else []
        return any(site.startswith(f"{name}/") for site in (*self.sites, *saved))

    def exactly(self, make: Callable[..., T], operator: Any, width: int, kind: str) -> T:
        """Return an exact operation, whose bytes are counted under `kind`."""
        key = make, operator, width, kind if self.streams.training else "setup"
        if key not in self._opened:
            self._opened[key] = make(self.exact[key[-1]], operator, width, 0)
        return self._opened[key]  # type: ignore[no-any-return]

    def end_after_backward(self) -> None:
        if not self._ending:
            self._ending = True
            after_backward(self._end)

    def of_all_ranks(self, value: T) -> list[T]:
        """Return every rank's value. Where all are equal, as is usual, only a digest travels."""
        digest = int.from_bytes(hashlib.blake2b(pickle.dumps(value), digest_size=7).digest())
        most, least = self.comm.allreduce(np.array([digest, -digest]), "control", MPI.MAX)
        return [value] * self.comm.size if most == -least else self.comm.allgather(value, "control")

    def note(self, text: str) -> None:
        """Tell the user once."""
        if self.comm.rank == 0 and text not in self._said:
            self._said.add(text)
            log.warning(text)

    def close(self) -> None:
        self.closed = True
        self._clock.close()
        self.streams.drain()

    def state_dict(self) -> dict[str, Any]:
        sites, state = self._saved or (self.sites, self.streams.export_state())
        return {
            "format_version": FORMAT_VERSION,
            "identity": self._identity,
            "epoch": self.epoch,
            "sites": list(sites),
            "policies": {  # `torch.load` takes no NumPy arrays
                key: value.tolist()
                if value.dtype.kind == "U"
                else torch.from_numpy(np.array(value))
                for key, value in state.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        own = (state["format_version"], state["identity"]) == (FORMAT_VERSION, self._identity)
        everyone = self.comm.allgather((own, state["epoch"]))
        self.epoch, self._saved = everyone[0][1], ([], {})
        if set(everyone) == {(True, self.epoch)}:
            arrays = {
                key: value.numpy(force=True).copy()
                if isinstance(value, Tensor)
                else np.array(value, str)
                for key, value in state["policies"].items()
            }
            harm_check = [key for key in arrays if key.startswith("health/")]
            self.streams.harm_check.load_state(
                {key.partition("/")[2]: arrays.pop(key) for key in harm_check}
            )
            self._saved = list(state["sites"]), arrays
            self.streams.low_rank.load_state(arrays)
        else:
            self.note(
                "note: the policies begin anew, since this state is of another rank, partition "
                "or policy. Each rank saves and loads a `graph.state_dict()` of its own."
            )
        self.streams.drain()
        self._restore(self.streams.opened)

    def _restore(self, opened: list[Stream]) -> None:
        """Give the streams their saved state. Those that have none start again."""
        if self._saved is None and not self.epoch:
            return
        (sites, state), some = self._saved or ([], {}), copy.copy(self.streams)
        for stream in opened:
            some.opened, number = [stream], stream.role.layer
            some.load_state(state if sites[:number] == self.sites[:number] else None)

    def _end(self) -> None:
        seconds, loss = self._seconds, self.loss
        self._seconds, self.loss, self._ending = None, None, False
        if seconds is None:
            return
        self._clock.close()
        self.streams.end_epoch(Epoch.of(self.epoch, loss, seconds))
        self.epoch, self._saved = self.epoch + 1, None
        self._uses.clear()
