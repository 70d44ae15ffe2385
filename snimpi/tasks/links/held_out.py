"""Divides a graph's edges into those that train and carry messages, and those that are scored."""

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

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

SPLITS = ("test", "valid", "train")  # in the order of their tickets
TEST_SHARE, VALID_SHARE = 0.1, 0.05
MOST_VALIDATED = 10_000  # queries, each of which is scored against every candidate
OF_TYPED_EDGES = ("typed_weights", "edge_attr", "edge_type", "edge_reversed")
NO_LABELS: dict[str, Any] = {"classes": 0, "label_names": [], "regression": False}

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
            log.warning("note: %s has %d edge(s) with unknown ids, not scored.", file, unknown)
        table = table[:, (table >= 0).all(0)]

    owners.comm.on_root(read, patient=True)
    sources, targets = Directory(owners.ids, owners.comm).positions(table[:2])
    return Edges(sources, targets, table[2])


def hold_out(
    manifest: Contents, part: Part, owners: Owners, given: dict[str, Edges], seed: int
) -> tuple[Contents, Part, EdgeSplit]:
    """Return the graph without its held-out edges. Each split that is not `given` is drawn."""
    stored, tickets_of = owners.in_edges(part), partial(_tickets, owners, seed)
    both_ways = not manifest.directed and part.edge_type is None
    # An undirected edge is stored twice. A typed one is scored only as the user gave it.
    once = stored.sources < stored.targets if both_ways else np.ones(len(stored.sources), bool)
    if part.edge_type is not None and part.edge_reversed is not None:
        once = ~part.edge_reversed
    test_end, valid_share = TEST_SHARE * ("test" not in given), VALID_SHARE * ("valid" not in given)
    if given:  # the user's training edges are kept as far as possible
        valid_share = min(valid_share, MOST_VALIDATED / max(1, owners.count(stored.where(once))))
    roles = np.digitize(tickets_of(stored), [test_end, test_end + valid_share])
    edges = {split: stored.where(once & (roles == role)) for role, split in enumerate(SPLITS)}
    scored, left_out = _unseen(given, stored, owners)
    edges |= scored
    counts = {split: owners.count(each) for split, each in edges.items()} | {"left_out": left_out}
    if not counts["train"]:
        raise InputError("The graph has no edge to train on.\nGive a graph with more edges.")

    trains, held_out = roles == SPLITS.index("train"), [edges["valid"], edges["test"]]
    sums = total([np.floor(tickets_of(e) * 2**20).sum() for e in held_out], owners.comm, "setup")
    fingerprint = hashlib.sha256(manifest.fingerprint.encode() + sums.tobytes()).hexdigest()
    edges = {split: e.joined(e.turned()) if both_ways else e for split, e in edges.items()}
    # Ranking users for an item would double a step's cost, and it worsens the users' own lists.
    alike = np.equal(*(owners.look_up(owners.types, ends) for ends in stored[:2]))
    edges["train"] = stored.where(trains & (once | alike | both_ways))
    links = {split: owners.links(each) for split, each in edges.items()}
    if part.typed_edges is not None:
        part = _with_typed_edges(part, trains)
        trains = tickets_of(owners.in_edges(part, typed=False)) >= test_end + valid_share
    part = replace(part, edges=keep_entries(part.edges, trains))
    part.train = part.valid = part.test = np.ones(len(part.node_ids), bool)  # any row is needed
    manifest = replace(manifest, **NO_LABELS, valid_nodes=counts["valid"], fingerprint=fingerprint)
    return manifest, part, EdgeSplit(owners, links, counts)


def _tickets(owners: Owners, seed: int, edges: Edges) -> HostArray:
    """Two nodes have one ticket, so an edge is held out with its reverse and its parallels."""
    sources, targets = (owners.look_up(owners.ids, ends) for ends in edges[:2])
    return tickets(sources, targets, random_key(seed, "held out"))


def _unseen(given: dict[str, Edges], known: Edges, owners: Owners) -> tuple[dict[str, Edges], int]:
    """Return the given edges that can be scored, and the number of those that are `known`."""
    unseen, left_out = {}, 0
    for split in [split for split in SPLITS if split in given]:
        seen = owners.among(given[split], known)
        unseen[split], known = given[split].where(~seen), known.joined(given[split])
        left_out += owners.count(given[split].where(seen))
        if not owners.count(unseen[split]):
            raise InputError(
                f"--{split}-edges has no edge that is not in the graph or in the other file.\n"
                "Give a graph of the training edges alone, and a file of other edges."
            )
    if left_out and owners.comm.rank == 0:
        note = "note: %d held-out edge(s) are also in the graph, or in both files, and not scored."
        log.warning(note, left_out)
    return unseen, left_out


def _with_typed_edges(part: Part, kept: HostArray) -> Part:
    assert part.typed_edges is not None
    sources, rows = part.typed_edges
    present = [name for name in OF_TYPED_EDGES if getattr(part, name) is not None]
    columns = {name: getattr(part, name)[kept] for name in present}
    return replace(part, typed_edges=(sources[kept], rows[kept]), **columns)
