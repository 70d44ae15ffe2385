"""Sets taps on a run's streams, and stores what they saw."""

import hashlib
import io
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.halo.stream import Stream
from snimpi.halo.streams import Streams
from snimpi.runs.files import writing
from snimpi.runs.trace import layout
from snimpi.runs.trace.options import DEFAULT_EPOCHS, Selection, TraceOptions
from snimpi.runs.trace.rows import choose_rows, own_rows_as_halo
from snimpi.runs.trace.tap import Tap

# Saving writes a rank's last piece again, so pieces are small, and epochs wait until worth that.
PIECE_BYTES = 2**27
GROWTH = 1 / 4  # of the epochs saved so far
IDLE_EPOCHS = 100  # untraced ones, after which no more are awaited

log = logging.getLogger("snimpi")


def open_recorder(
    options: TraceOptions, streams: Streams, node_ids: HostArray, config: dict[str, Any]
) -> "Recorder | None":
    """Return a recorder, or None if no row can be traced. All ranks use it together."""
    comm, taps, own_rows = streams.comm, {}, False
    epochs = Selection(options.trace_epochs or DEFAULT_EPOCHS, "trace_epochs")
    for stream in _chosen(streams.opened, options):
        lone = comm.size == 1 and not stream.route.incoming.rows
        route = own_rows_as_halo(stream.route) if lone else stream.route
        traced = choose_rows(route, node_ids, options, comm)
        if any(comm.allgather(len(traced.index), "trace")):
            stream.observer = taps[stream.role.name] = Tap(stream, traced, epochs, lone=lone)
            own_rows |= lone
    if not taps and options.trace_nodes:
        raise InputError(
            "No node of --trace-nodes is in any rank's halo.\n"
            "Name nodes with an edge into another part, or leave the choice to --trace-rows."
        )
    if comm.rank == 0 and not taps:
        log.warning("warning: no trace is written: this run's training exchanges no rows.")
    if own_rows:
        log.info("One rank has no halo, so the trace holds its own rows.")
    notes = {"own_rows": own_rows, "config": config}
    return Recorder(streams, taps, epochs, notes) if taps else None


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


class Recorder:
    def __init__(
        self, streams: Streams, taps: dict[str, Tap], epochs: Selection, notes: dict[str, Any]
    ) -> None:
        self._stopwatch, self._comm, self._taps = streams.backend.stopwatch, streams.comm, taps
        self._epochs, self._notes = epochs, notes
        self._own = {name: layout.Traced(t.width, t.traced.facts) for name, t in taps.items()}
        self._unsaved = 0  # epochs that only the piece in memory holds

    def begin(self, folder: Path, first_epoch: int) -> None:
        """Go on with the trace in `folder` if it has the same rows; otherwise start one."""
        comm, self._folder = self._comm, folder
        ranks = comm.allgather(self._own, "trace")
        fresh = layout.Index(ranks, _signature(ranks), self._notes)
        largest = max(sum(8 * each.rows * each.width for each in rank.values()) for rank in ranks)
        self._piece_epochs = max(1, PIECE_BYTES // largest)
        kept = comm.on_root(
            lambda: fresh.continuing(folder / layout.INDEX, first_epoch), kind="trace"
        )
        if kept and all(comm.allgather(self._has_pieces_of(kept), "trace")):
            self._index = kept
            self._piece = io.BytesIO(self._piece_path(len(kept.starts) - 1).read_bytes())
        else:
            comm.on_root(lambda: _make_room(folder), kind="trace")
            self._index, self._piece = fresh, layout.new_piece(self._own, fresh.signature)
        self._save()

    def end_epoch(self, epoch: int) -> None:
        index = self._index
        with self._stopwatch("trace"):
            if epoch in self._epochs:
                self._record(epoch)
                if self._unsaved >= GROWTH * (len(index.epochs) - self._unsaved):
                    self.store()
            elif self._unsaved and index.epochs[-1] + IDLE_EPOCHS < epoch:
                self.store()

    def store(self) -> None:
        """Put every epoch that was recorded on the disk."""
        if self._unsaved:
            self._save()

    def _record(self, epoch: int) -> None:
        own = [tap.exact for tap in self._taps.values()]
        exact = list(zip(*self._comm.allgather(own, "trace"), strict=True))  # by stream, then rank
        for transfer in list(map(Tap.fetch_truth, self._taps.values(), exact)):
            transfer.wait()
        blocks = {
            f"streams/{name}/{block}": rows
            for name, tap in self._taps.items()
            for block, rows in tap.download().items()
            if len(rows)
        }
        index = self._index
        if len(index.epochs) - index.starts[-1] >= self._piece_epochs:
            self.store()
            self._piece = layout.new_piece(self._own, index.signature)
            index.starts.append(len(index.epochs))
        layout.put(self._piece, len(index.epochs) - index.starts[-1], blocks | {"epoch": epoch})
        index.epochs.append(epoch)
        index.exchanged.append(list(map(all, exact)))
        self._unsaved += 1

    def _save(self) -> None:
        """Save the pieces and then the index, which so lists only epochs that all ranks have."""
        with self._comm.together("trace"):
            layout.save(self._piece, self._piece_path(len(self._index.starts) - 1))
        with self._comm.together("trace"):
            if self._comm.rank == 0:
                layout.save(self._index.image(), self._folder / layout.INDEX)
        self._unsaved = 0

    def _piece_path(self, number: int) -> Path:
        return self._folder / layout.piece_file(self._comm.rank, number)

    def _has_pieces_of(self, index: layout.Index) -> bool:
        return all(
            layout.holds(self._piece_path(number), index.signature, end - first)
            for number, (first, end) in enumerate(index.spans())
        )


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


def _signature(ranks: Sequence[Mapping[str, layout.Traced]]) -> str:
    return _digest(repr([_digest_of_rows(streams) for streams in ranks]).encode())


def _digest_of_rows(streams: Mapping[str, layout.Traced]) -> str:
    facts = [fact.tobytes() for traced in streams.values() for fact in traced.facts.values()]
    shapes = [(name, traced.rows, traced.width) for name, traced in streams.items()]
    return _digest(b"".join([repr(shapes).encode(), *facts]))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
