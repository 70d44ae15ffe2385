"""Divides the reading of a source: each rank takes a slice of the arrays that allow it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from snimpi.graph.arrays import RowSource, StoredArray, for_any_rank
from snimpi.graph.readers.named import ListedEdges
from snimpi.graph.source import Edges, Source
from snimpi.graph.team import Team


@dataclass(frozen=True)
class Slice:
    """What one rank reads. Rank 0 reads all of whatever must be read from its start."""

    source: Source  # on the other ranks, without what it says of each node
    edges: Iterable[Edges]
    first_edge: int
    feature_rows: range | None  # None if the features are not sliced


def slice_of(source: Source | None, team: Team) -> Slice:
    """Return this rank's slice of the source, which only rank 0 has opened."""
    outline, sliced = team.gather(source and _outline(source))[0] or (None, [])
    assert outline
    for at, array in enumerate(sliced):
        if team.size - 1 - at % team.size == team.rank:  # rank 0 has the labels to check
            array.verify()
    source, first, rows = source or outline, 0, None
    edges = source.edges
    if isinstance(outline.edges, ListedEdges):
        own = team.share(outline.edges.count)
        edges, first = outline.edges.among(own), own.start
    if outline.features is not None and not isinstance(outline.features, RowSource):
        source.features, rows = outline.features, team.share(source.nodes)
    return Slice(source, edges, first, rows)


def _outline(source: Source) -> tuple[Source, list[StoredArray]]:
    """Return what other ranks can read of the source, and the stored arrays behind that."""
    name, nodes, edges, features = source.name, source.nodes, source.edges, source.features
    outline = Source(
        name=name, nodes=nodes, edges=(), symmetric=source.symmetric, directed=source.directed
    )
    sliced = []
    # Types get their codes in the order in which they are met, so one rank must meet them all.
    if isinstance(edges, ListedEdges) and edges.types is None and edges.attributes is None:
        pairs, weights = for_any_rank(edges.pairs), for_any_rank(edges.weights)
        if pairs is not None and (weights is None) == (edges.weights is None):
            outline.edges = replace(edges, pairs=pairs, weights=weights)
            sliced += [edges.pairs, edges.weights]
    if features is not None:
        outline.features = RowSource(tuple(features.shape), iter(()))
        # An error names the node, and only rank 0 knows the user's ids.
        if source.node_names is None and (shared := for_any_rank(features)) is not None:
            outline.features = shared
            sliced.append(features)
    return outline, [each for each in sliced if isinstance(each, StoredArray)]
