"""Turns a source's edges into sorted rows of in-edges on disk, without loops or duplicates."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi.errors import InputError
from snimpi.graph.limits import index_type
from snimpi.graph.partitioning.slices import Slice
from snimpi.graph.source import Edges, Source
from snimpi.graph.spool import Piles, Rows, Spool
from snimpi.graph.team import Team
from snimpi.graph.type_names import TypeNames

log = logging.getLogger("snimpi")


class EdgeList:
    """A source's edges, checked and without loops, which can be read again and again."""

    def __init__(self, given: Slice, fill: float | None, team: Team, scratch: Path) -> None:
        """Read and check the edges. The number `fill` stands in for NaN among the attributes."""
        source, self.team = given.source, team
        self.nodes, self.spool, self.fill = source.nodes, Spool(scratch), fill
        listed = loops = self.width = self.not_finite = 0
        self.weighted = self.typed = False
        self.types = TypeNames(f"{source.name}: `edge_type`", source.edge_type_names)
        self.digest = hashlib.sha256()  # of edges that have types or attributes
        for turn, unchecked in enumerate(given.edges, team.rank):
            run = _checked(unchecked, source, given.first_edge + listed)
            self.weighted = run.weights is not None
            if run.types is not None or run.width:
                run = self._described(run)
            kept = run.where(run.senders != run.receivers)
            listed += len(run.senders)
            loops += len(run.senders) - len(kept.senders)
            self.spool.put(kept, turn % team.size)  # so all have work, even if one rank reads
        self.spool.join(team)
        self.listed, self.loops = team.total(listed), team.total(loops)
        self.weighted = any(team.gather(self.weighted))
        self.typed, self.width, (self.type_names, self.type_numbers) = team.on_root(
            lambda: (self.typed, self.width, self.types.settled())
        )
        if self.not_finite:
            fact = f"{self.not_finite:,} edge attributes are NaN or infinite"
            log.warning("%s: %s. --fill-empty replaces NaN.", source.name, fact)

    def runs(self) -> Iterator[Edges]:
        """Yield this rank's share of the edges."""
        return self.spool.read(self.team.rank)

    def ends(self, entries: int) -> Iterator[tuple[NDArray[Any], int]]:
        """Yield the nodes at the ends of this rank's edges, to count so many entries for each."""
        return ((end, entries) for run in self.runs() for end in run[:2] if end is not None)

    def discard(self) -> None:
        self.spool.discard(self.team.rank)

    def _described(self, run: Edges) -> Edges:
        """Return the edges with codes for their types, and their attributes as float32."""
        self.typed, self.width = run.types is not None, run.width
        if run.types is not None:
            run = run._replace(types=self.types.codes(run.types))
        if run.attributes is not None:
            with np.errstate(over="ignore"):
                values = run.attributes.astype(np.float32) + np.float32(0)  # -0 is 0
            if self.fill is not None:
                values[np.isnan(values)] = self.fill
            self.not_finite += int(np.count_nonzero(~np.isfinite(values)))
            run = run._replace(attributes=values)
        for each in run:
            self.digest.update(b"" if each is None else each.tobytes())
        return run


def _checked(edges: Edges, source: Source, before: int) -> Edges:
    senders, receivers, weights, *rest = edges
    if len(senders) and not {senders.dtype.kind, receivers.dtype.kind} <= set("iu"):
        raise InputError(f"{source.name}: edges hold {senders.dtype}. Save node ids as integers.")
    wrong = (np.minimum(senders, receivers) < 0) | (np.maximum(senders, receivers) >= source.nodes)
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f"{source.name}: edge {before + at} goes from node {senders[at]} to {receivers[at]}, "
            f"but the nodes are 0 to {source.nodes - 1}.\n"
            "Number nodes from 0, in the order of the feature rows."
        )
    if weights is not None:
        if weights.dtype.kind not in "biuf":
            raise InputError(f"{source.name}: edge weights are {weights.dtype}. Save real numbers.")
        with np.errstate(over="ignore"):
            weights = weights.astype(np.float32)
        if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
            at = int(wrong.argmax())
            raise InputError(
                f"{source.name}: edge {before + at} has the weight {weights[at]}.\n"
                "Make weights finite and not negative, or ignore them with --no-weighted."
            )
    index = index_type(source.nodes)
    return Edges(senders.astype(index), receivers.astype(index), weights, *rest)


class Adjacency(Rows):
    """Row i holds the senders to node i: float32 weights, or booleans for a graph without any."""

    def __init__(self, edges: EdgeList, bounds: list[int], scratch: Path, *, mirror: bool) -> None:
        team, self.nodes, self.weighted = edges.team, edges.nodes, edges.weighted
        self.duplicates = 0  # repeats in the same direction; an edge's reverse is not one
        self.column_bits = self.nodes.bit_length()
        piles = Piles(bounds, scratch)
        self._pile_up(edges, piles, mirror)
        super().__init__(
            (self._merge([*keys], rows) for rows, keys in piles.own(team)), team, scratch
        )
        self.duplicates = team.total(self.duplicates)

    def _pile_up(self, edges: EdgeList, piles: Piles, mirror: bool) -> None:
        """Give each block its entries as keys: row in the block, column, and a bit if mirrored."""
        for senders, receivers, weights, *_ in edges.runs():
            directions = [(receivers, senders), (senders, receivers)][: 1 + mirror]
            for mirrored, (rows, columns) in enumerate(directions):
                for pile, chosen in piles.places(rows):
                    keys = (rows[chosen].astype(np.int64) - piles.bounds[pile]) << self.column_bits
                    keys = (keys | columns[chosen]) << 1 | mirrored
                    piles.put((keys, None if weights is None else weights[chosen]), pile)

    def _merge(self, records: list[tuple[NDArray[Any], Any]], rows: int) -> csr_array:
        if not records:
            kind: Any = np.float32 if self.weighted else bool
            return csr_array((rows, self.nodes), dtype=kind)
        keys = np.concatenate([keys for keys, _ in records])
        if self.weighted:
            order = np.argsort(keys)
            keys, weights = keys[order], np.concatenate([each for _, each in records])[order]
        else:
            keys.sort()
        self.duplicates += int(np.count_nonzero(keys[1:][keys[1:] == keys[:-1]] & 1 == 0))
        keys >>= 1
        firsts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        keys = keys[firsts]
        values = np.maximum.reduceat(weights, firsts) if self.weighted else np.ones(len(keys), bool)
        index = index_type(max(self.nodes, len(keys)))
        indptr = np.searchsorted(keys, np.arange(rows + 1) << self.column_bits).astype(index)
        columns = (keys & ((1 << self.column_bits) - 1)).astype(index)
        return csr_array((values, columns, indptr), (rows, self.nodes))
