"""Counts the rows that each layout would send in one aggregation, from a partition's files."""

from pathlib import Path

import numpy as np

from snimpi.backends.factored import keep_entries
from snimpi.graph.store.manifest import Contents
from snimpi.graph.store.reading import read_edges
from snimpi.halo.placement.cover import cover_size
from snimpi.halo.placement.layout import Layout, grids, groups_of, has_relays, reached

MOST_EDGES = 10**8  # so many take about a minute


def layout_rows(folder: Path, contents: Contents, ranks: int, node_ranks: int) -> dict[str, int]:
    """Return the rows that leave their node under each layout, if they can be counted soon."""
    if ranks == 1 or contents.parts % ranks or contents.edges > MOST_EDGES:
        return {}
    node_of = tuple(rank // node_ranks for rank in range(ranks))
    groups, expanded, folded, covered = groups_of(node_of), [], [], 0
    offsets = np.cumsum([0, *contents.part_rows])[:: contents.parts // ranks]
    owner_of = np.repeat(np.arange(ranks), np.diff(offsets))
    for rank in range(ranks):
        edges = read_edges(folder, rank, ranks, contents)
        cut = keep_entries(edges, owner_of[edges.indices] != rank)
        sources, (targets, owners) = np.unique(cut.indices), reached(cut, owner_of)
        expanded.append([sources, np.full(len(sources), rank), owner_of[sources]])
        folded.append([offsets[rank] + targets, np.full(len(targets), rank), owners])
        by_source = cut.T.tocsr()
        far = (peer for peer in np.unique(owners) if groups[peer] != groups[rank])
        covered += sum(cover_size(by_source[offsets[peer] : offsets[peer + 1]]) for peer in far)
    layouts = [Layout(node_of, columns) for columns in [1, *grids(ranks)]]
    layouts += [Layout(node_of, relay=True)] * has_relays(node_of)
    pairs = np.hstack(expanded), np.hstack(folded)
    return {each.name: each.rows_sent(*pairs, groups) for each in layouts} | {"vertex-cut": covered}
