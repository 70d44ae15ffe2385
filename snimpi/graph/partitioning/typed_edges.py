"""Edges with their types and attributes, of which several may join the same two nodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.graph.limits import index_type
from snimpi.graph.partitioning.adjacency import EdgeList
from snimpi.graph.partitioning.layout import Layout
from snimpi.graph.type_names import MOST_TYPES


class TypedEdges:
    """The typed edges as records on disk, grouped by the position of their target."""

    def __init__(self, edges: EdgeList, layout: Layout, scratch: Path, *, mirror: bool) -> None:
        self.duplicates = self.reversed = 0  # among the edges that this rank has taken
        index, numbers = index_type(edges.nodes), edges.type_numbers
        fields: list[Any] = [("sources", index), ("targets", index)]
        fields += [("weights", np.float32)] * edges.weighted + [("types", np.int32)] * edges.typed
        fields += [("attributes", np.float32, (edges.width,))] * bool(edges.width)
        record = np.dtype([*fields, ("reversed", np.uint8)])
        self.fields = [name for name, *_ in fields] + ["reversed"] * mirror
        self.piles = layout.piles(edges.team, edges.ends(record.itemsize // 4), scratch)
        for run in edges.runs():
            records = np.empty(len(run.senders), record)
            for name, *_ in fields[2:]:
                records[name] = numbers[run.types] if name == "types" else getattr(run, name)
            ends = layout.positions[run.senders], layout.positions[run.receivers]
            for given in (True, False)[: 1 + mirror]:
                records["sources"], records["targets"] = ends if given else ends[::-1]
                records["reversed"] = not given
                for pile, chosen in self.piles.places(records["targets"]):
                    self.piles.put(records[chosen], pile)
        edges.discard()
        self.piles.join(edges.team)

    def take(self, first: int, last: int) -> Iterator[NDArray[Any]]:
        """Yield and discard the edges into `first` to `last`, by target, source and type."""
        for pile in self.piles.between(first, last):
            if runs := list(self.piles.drain(pile)):
                yield self._merged(np.concatenate(runs))

    def _merged(self, records: NDArray[Any]) -> NDArray[Any]:
        keys = [name for name in ("types", "sources", "targets") if name in self.fields]
        records = records[np.lexsort([records[key] for key in keys])]
        links = np.cumsum(_starts(*(records[key] for key in keys))) - 1  # same ends and type
        variants = np.zeros(len(records), np.int64)
        if "attributes" in self.fields:
            repeated = np.bincount(links)[links] > 1
            rows = np.ascontiguousarray(records["attributes"][repeated])
            as_bytes = rows.view(f"V{4 * rows.shape[1]}").ravel()
            variants[repeated] = np.unique(as_bytes, return_inverse=True)[1]
            order = np.lexsort([variants, links])
            records, variants = records[order], variants[order]
        firsts = np.flatnonzero(_starts(links, variants))
        merged, links = records[firsts], links[firsts]
        merged["reversed"] = np.minimum.reduceat(records["reversed"], firsts)
        given = merged["reversed"] == 0
        if "weights" in self.fields:
            merged["weights"] = np.maximum.reduceat(records["weights"], firsts)
        # A reverse is added only where the source has none, so each direction keeps its attributes.
        added = np.bincount(links, given)[links] == 0
        self.duplicates += int((records["reversed"] == 0).sum() - given.sum())
        self.reversed += int(added.sum())
        return np.asarray(merged[given | added])


def _starts(*keys: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark where any of the keys differs from the one before."""
    return np.append(True, np.any([key[1:] != key[:-1] for key in keys], axis=0))


def ends_of_types(edges: EdgeList, node_types: NDArray[Any]) -> list[tuple[int, int] | None]:
    """Return the node types at the ends of each edge type, or None if they vary."""
    names, numbers = edges.type_names, edges.type_numbers
    least, most = np.full((2, len(names)), MOST_TYPES), np.full((2, len(names)), -1)
    for run in (run for rank in range(edges.team.size) for run in edges.spool.read(rank)):
        for end, nodes in enumerate((run.senders, run.receivers)):
            kinds = node_types[nodes].astype(least.dtype)
            np.minimum.at(least[end], numbers[run.types], kinds)
            np.maximum.at(most[end], numbers[run.types], kinds)
    alike = (least == most).all(axis=0)
    return [(s, t) if one else None for s, t, one in zip(*most.tolist(), alike, strict=True)]
