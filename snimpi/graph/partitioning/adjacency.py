"""Turns a source's edges into sorted rows of in-edges on disk, without loops or duplicates."""

import hashlib
import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi.errors import InputError
from snimpi.graph.arrays import block_bounds
from snimpi.graph.limits import index_type
from snimpi.graph.source import Edges, Source
from snimpi.graph.spool import Spool, groups
from snimpi.graph.type_names import TypeNames

log = logging.getLogger("snimpi")


class EdgeList:
    """A source's edges, checked and without loops, which can be read again and again."""

    def __init__(self, source: Source, scratch: Path, fill: float | None) -> None:
        """Read and check the edges. The number `fill` stands in for NaN among the attributes."""
        self.nodes, self.spool, self.fill = source.nodes, Spool(scratch), fill
        self.sent, self.received = np.zeros((2, source.nodes), np.int64)
        self.listed = self.loops = self.width = self.not_finite = 0
        self.weighted = self.typed = False
        self.types = TypeNames(f"{source.name}: `edge_type`", source.edge_type_names)
        self.digest = hashlib.sha256()  # of edges that have types or attributes
        for given in source.edges:
            run = _checked(given, source, self.listed)
            self.weighted = run.weights is not None
            if run.types is not None or run.width:
                run = self._described(run)
            kept = run.where(run.senders != run.receivers)
            self.listed += len(run.senders)
            self.loops += len(run.senders) - len(kept.senders)
            np.add.at(self.sent, kept.senders, 1)
            np.add.at(self.received, kept.receivers, 1)
            self.spool.put(kept)
        if self.not_finite:
            fact = f"{self.not_finite:,} edge attributes are NaN or infinite"
            log.warning("%s: %s. --fill-empty replaces NaN.", source.name, fact)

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


class Adjacency:
    """Row i holds the senders to node i: float32 weights, or booleans for a graph without any."""

    def __init__(self, edges: EdgeList, scratch: Path, *, mirror: bool) -> None:
        self.nodes, self.weighted, self.spool = edges.nodes, edges.weighted, Spool(scratch)
        self.degrees = np.zeros(self.nodes, np.int64)
        self.duplicates = 0  # repeats in the same direction; an edge's reverse is not one
        self.column_bits = self.nodes.bit_length()
        bounds = block_bounds(edges.received + edges.sent if mirror else edges.received)
        piles = self._pile_up(edges, bounds, Spool(scratch), mirror)
        for pile, (first, last) in enumerate(pairwise(bounds)):
            block = self._merge(list(piles.drain(pile)), last - first)
            self.degrees[first:last] = np.diff(block.indptr)
            self.spool.put(block)

    def blocks(self) -> Iterator[csr_array]:
        return self.spool.read()

    def _pile_up(self, edges: EdgeList, bounds: list[int], piles: Spool, mirror: bool) -> Spool:
        """Give each block its entries as keys: row in the block, column, and a bit if mirrored."""
        count = len(bounds) - 1
        pile_of = np.repeat(np.arange(count, dtype=np.min_scalar_type(count)), np.diff(bounds))
        for senders, receivers, weights, *_ in edges.spool.read():
            directions = [(receivers, senders), (senders, receivers)][: 1 + mirror]
            for mirrored, (rows, columns) in enumerate(directions):
                for pile, chosen in groups(pile_of[rows]):
                    keys = (rows[chosen].astype(np.int64) - bounds[pile]) << self.column_bits
                    keys = (keys | columns[chosen]) << 1 | mirrored
                    piles.put((keys, None if weights is None else weights[chosen]), pile)
        return piles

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
