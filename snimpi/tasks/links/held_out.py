"""Divides a graph's edges into those that train and carry messages, and those that are scored."""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from snimpi._core.pairs import tickets
from snimpi.backends.base import HostArray
from snimpi.backends.factored import keep_entries
from snimpi.backends.random import random_key
from snimpi.errors import InputError
from snimpi.graph import Part
from snimpi.graph.store.manifest import Contents
from snimpi.halo.directory import Directory
from snimpi.tasks.links.edges import Edges, Links, Owners
from snimpi.tasks.totals import total

TEST_SHARE, VALID_SHARE = 0.1, 0.05
MOST_VALIDATED = 10_000  # queries, each of which is scored against every candidate
OF_TYPED_EDGES = ("typed_weights", "edge_attr", "edge_type", "edge_reversed")

log = logging.getLogger("snimpi")


@dataclass(frozen=True)
class EdgeSplit:
    owners: Owners
    links: dict[str, list[Links]]  # of train, valid and test, for each type of target
    counts: dict[str, int]  # of the edges in each, and of the held-out ones that are not scored


def read_edges(
    file: str, folder: Path, manifest: Contents, owners: Owners, drop_unknown: bool
) -> Edges:
    """Return a file's edges on rank 0, in its order, and no edges on the other ranks."""
    from snimpi.graph.readers.tables.pairs import read_pairs  # which imports pyarrow

    table = np.zeros((3, 0), np.int64)

    def read() -> None:
        nonlocal table
        sources, targets, types = read_pairs(folder, manifest, file, keep_unknown=drop_unknown)
        if types is None and owners.relations > 1:
            raise InputError(f"{file} does not tell its edges' types.\nAdd a column `edge_type`.")
        table = np.stack([sources, targets, 0 * sources if types is None else types])
        if unknown := np.count_nonzero((table < 0).any(0)):
            log.warning("note: %s has %d edge(s) with an unknown id, which go.", file, unknown)
        table = table[:, (table >= 0).all(0)]

    owners.comm.on_root(read, patient=True)
    sources, targets = Directory(owners.ids, owners.comm).positions(table[:2])
    return Edges(sources, targets, table[2])


def hold_out(
    manifest: Contents, part: Part, owners: Owners, given: dict[str, Edges], seed: int
) -> tuple[Contents, Part, EdgeSplit]:
    """Return the graph without its held-out edges. Each split that is not `given` is drawn.

    Two nodes have one ticket, so an edge is held out together with its reverse and its parallels.
    """
    comm, stored, key = owners.comm, owners.in_edges(part), random_key(seed, "held out")
    both_ways = not manifest.directed and part.edge_type is None

    def tickets_of(edges: Edges) -> HostArray:
        ids = (owners.look_up(owners.ids, each) for each in (edges.sources, edges.targets))
        return tickets(next(ids), next(ids), key)

    def count(edges: Edges) -> int:
        return int(total([len(edges.sources)], comm, "setup")[0])

    # A drawn edge is stored in both directions, and is scored in the one that the user gave.
    as_given = stored.sources < stored.targets if both_ways else np.ones(len(stored.sources), bool)
    if part.edge_type is not None and part.edge_reversed is not None:
        as_given = ~part.edge_reversed
    test_share, valid_share = TEST_SHARE * ("test" not in given), VALID_SHARE
    if given:  # the user's training edges are kept as far as possible
        enough = MOST_VALIDATED / max(1, count(stored.where(as_given)))
        valid_share = min(VALID_SHARE, enough) * ("valid" not in given)
    drawn = tickets_of(stored)
    trains = drawn >= test_share + valid_share
    edges = {
        "test": stored.where(as_given & (drawn < test_share)),
        "valid": stored.where(as_given & (drawn >= test_share) & ~trains),
    }
    counts, known = {"train": count(stored.where(as_given & trains)), "left_out": 0}, stored
    for split in filter(given.__contains__, ("test", "valid")):
        seen = owners.among(given[split], known)
        edges[split], known = given[split].where(~seen), known.joined(given[split])
        counts["left_out"] += _left_out(split, count(given[split].where(seen)), count(given[split]))
    if not counts["train"]:
        raise InputError("The graph has no edge to train on.\nGive a graph with more edges.")
    counts |= {split: count(each) for split, each in edges.items()}
    if counts["left_out"] and comm.rank == 0:
        note = "note: %s held-out edge(s) are also in the graph, or in both files, and not scored."
        log.warning(note, f"{counts['left_out']:,}")

    sums = [
        total([(tickets_of(e) * 2**20).astype(int).sum()], comm, "setup") for e in edges.values()
    ]
    fingerprint = hashlib.sha256(manifest.fingerprint.encode() + np.array(sums).tobytes())
    links = {s: owners.links(e.joined(e.turned()) if both_ways else e) for s, e in edges.items()}
    links["train"] = owners.links(stored.where(trains))
    if part.typed_edges is not None:
        kept = {name: getattr(part, name) for name in OF_TYPED_EDGES}
        kept = {name: values[trains] for name, values in kept.items() if values is not None}
        part = replace(part, typed_edges=tuple(each[trains] for each in part.typed_edges), **kept)  # type: ignore[arg-type]
        trains = tickets_of(owners.in_edges(part, typed=False)) >= test_share + valid_share
    every = np.ones(len(part.node_ids), bool)  # the loss and the scores may need any node's row
    part = replace(
        part, edges=keep_entries(part.edges, trains), train=every, valid=every, test=every
    )
    manifest = replace(
        manifest,
        classes=0,
        label_names=[],
        multilabel=False,
        regression=False,  # type: ignore[arg-type]
        valid_nodes=counts["valid"],
        fingerprint=fingerprint.hexdigest()[: len(manifest.fingerprint)],
    )
    return manifest, part, EdgeSplit(owners, links, counts)


def _left_out(split: str, seen: int, listed: int) -> int:
    if seen == listed:
        raise InputError(
            f"--{split}-edges has no edge that is not in the graph or in another held-out file.\n"
            "Give a graph of the training edges alone, and a file of other edges."
        )
    return seen
