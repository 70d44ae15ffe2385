"""Sets probes on a run's streams, and stores what they saw."""

import hashlib
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.halo.stream import Stream
from snimpi.halo.streams import Streams
from snimpi.runs.files import writing
from snimpi.runs.trace import layout
from snimpi.runs.trace.options import DEFAULT_EPOCHS, Selection, TraceOptions
from snimpi.runs.trace.probe import Probe
from snimpi.runs.trace.rows import choose_rows, own_rows_as_halo

# Storing copies a rank's file, so epochs wait until they are worth that.
GROWTH = 1 / 4  # of the epochs stored so far
MOST_WAITING_BYTES = 2**27
IDLE_EPOCHS = 100  # untraced ones, after which no more are awaited

log = logging.getLogger("snimpi")


def open_recorder(
    options: TraceOptions, streams: Streams, node_ids: HostArray, config: dict[str, Any]
) -> "Recorder | None":
    """All ranks call this, and the recorder's methods, together. None if no row can be traced."""
    comm, probes, own_rows = streams.comm, {}, False
    epochs = Selection(options.trace_epochs or DEFAULT_EPOCHS, "trace_epochs")
    for stream in _chosen(streams.opened, options):
        lone = comm.size == 1 and not stream.route.incoming.rows
        route = own_rows_as_halo(stream.route) if lone else stream.route
        traced = choose_rows(route, node_ids, options, comm)
        if any(comm.allgather(len(traced.index), "trace")):
            stream.observer = probes[stream.role.name] = Probe(stream, traced, epochs, lone=lone)
            own_rows |= lone
    if not probes and options.trace_nodes:
        raise InputError(
            "No node of --trace-nodes is in any rank's halo.\n"
            "Name nodes with an edge into another part, or leave the choice to --trace-rows."
        )
    if comm.rank == 0 and not probes:
        log.warning("warning: no trace is written: this run's training exchanges no rows.")
    if own_rows:
        log.info("One rank has no halo, so the trace holds its own rows.")
    notes = {"own_rows": own_rows, "config": config}
    return Recorder(streams, probes, epochs, notes) if probes else None


def _chosen(streams: list[Stream], options: TraceOptions) -> list[Stream]:
    offered = [each for each in streams if options.trace_backward or not each.role.backward]
    layers = Selection(options.trace_layers or ":", "trace_layers")
    chosen = [each for each in offered if each.role.layer in layers]
    if offered and not chosen:
        numbers = sorted({each.role.layer for each in offered})
        raise InputError(
            f"--trace-layers {options.trace_layers} names no layer that exchanges rows.\n"
            f"Choose among {', '.join(map(str, numbers))}."
        )
    return chosen


class _Entry(NamedTuple):
    """One epoch's values, by dataset."""

    epoch: int
    blocks: dict[str, HostArray]
    exchanged: dict[str, bool]


class Recorder:
    def __init__(
        self, streams: Streams, probes: dict[str, Probe], epochs: Selection, notes: dict[str, Any]
    ) -> None:
        self._stopwatch, self._comm, self._probes = streams.backend.stopwatch, streams.comm, probes
        self._epochs, self._notes = epochs, notes
        self._waiting: list[_Entry] = []

    def begin(self, folder: Path, first_epoch: int) -> None:
        """Go on with the trace in `folder` if it has the same rows; otherwise start one."""
        comm = self._comm
        self._index, self._own = folder / layout.INDEX, folder / layout.rank_file(comm.rank)
        own = {name: layout.Traced(p.width, p.traced.facts) for name, p in self._probes.items()}
        signature = _digest(repr(comm.allgather(_digest_of_rows(own), "trace")).encode())
        sizes = comm.allgather(sum(8 * each.rows * each.width for each in own.values()), "trace")
        self._most_waiting = MOST_WAITING_BYTES // max(sizes)
        length = self._kept_length(signature, first_epoch)
        self._length = length or 0
        if length is not None:
            comm.on_root(lambda: layout.cut(self._index, length), kind="trace")
            with comm.together("trace"):
                layout.cut(self._own, length)
            return
        comm.on_root(lambda: _make_room(folder), kind="trace")
        with comm.together("trace"):
            layout.create_rank_file(self._own, own, signature)
        ranks = comm.allgather(own, "trace")
        comm.on_root(
            lambda: layout.create_index(self._index, ranks, signature, self._notes), kind="trace"
        )

    def end_epoch(self, epoch: int) -> None:
        if epoch not in self._epochs:
            if self._waiting and self._waiting[-1].epoch + IDLE_EPOCHS < epoch:
                with self._stopwatch("trace"):
                    self.store()
            return
        with self._stopwatch("trace"):
            own = [probe.exact for probe in self._probes.values()]
            by_stream = zip(*self._comm.allgather(own, "trace"), strict=True)
            exact = dict(zip(self._probes, by_stream, strict=True))
            for transfer in [p.fetch_truth(exact[name]) for name, p in self._probes.items()]:
                transfer.wait()
            blocks = {
                f"streams/{name}/{block}": rows
                for name, probe in self._probes.items()
                for block, rows in probe.download().items()
                if len(rows)
            }
            exchanged = {f"streams/{name}/exchanged": all(exact[name]) for name in exact}
            self._waiting.append(_Entry(epoch, blocks, exchanged))
            if len(self._waiting) >= min(GROWTH * self._length, self._most_waiting):
                self.store()

    def store(self) -> None:
        """Write the epochs that wait. The index lists one only when every rank's file has it."""
        if not self._waiting:
            return
        epochs, blocks, exchanged = zip(*self._waiting, strict=True)
        with self._comm.together("trace"):
            layout.append(self._own, self._length, epochs, _by_dataset(blocks))
        with self._comm.together("trace"):
            if self._comm.rank == 0:
                layout.append(self._index, self._length, epochs, _by_dataset(exchanged))
        self._length, self._waiting = self._length + len(epochs), []

    def _kept_length(self, signature: str, first_epoch: int) -> int | None:
        """How many epochs before `first_epoch` all files hold; None if one cannot be continued."""
        paths = [self._own, self._index] if self._comm.rank == 0 else [self._own]
        stored = [layout.stored_epochs(path, signature) for path in paths]
        own = [-1 if each is None else int(np.sum(each < first_epoch)) for each in stored]
        length = min(self._comm.allgather(min(own), "trace"))
        return None if length < 0 else length


def _by_dataset(epochs: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [each[name] for each in epochs] for name in epochs[0]}


def _make_room(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(exist_ok=True)
        if not (folder / layout.INDEX).exists():
            return
        names = (folder / f"earlier-{number}" for number in itertools.count(1))
        aside = next(path for path in names if not (path / layout.INDEX).exists())
        aside.mkdir(exist_ok=True)
        for path in [*folder.glob("rank-*[0-9].h5"), folder / layout.INDEX]:
            path.rename(aside / path.name)
    log.warning("warning: the trace so far has other rows or is damaged; it is now in %s.", aside)


def _digest_of_rows(streams: dict[str, layout.Traced]) -> str:
    facts = [fact.tobytes() for traced in streams.values() for fact in traced.facts.values()]
    shapes = [(name, traced.rows, traced.width) for name, traced in streams.items()]
    return _digest(b"".join([repr(shapes).encode(), *facts]))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
