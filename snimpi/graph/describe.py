"""A partition in words."""

from snimpi.graph.manifest import Contents
from snimpi.graph.partitioners import work


def balance(contents: Contents) -> float:
    """The busiest part's work over the mean."""
    loads = list(map(work, contents.part_rows, contents.part_edges))
    return float(max(loads) * len(loads) / sum(loads))


def summary(contents: Contents) -> str:
    kind = "directed" if contents.directed else "counting both directions"
    density = contents.feature_entries / max(contents.nodes * contents.features, 1)
    storage = f"sparse, {density:.1%} non-zero" if contents.sparse_features else "dense"
    task = "multi-label, " * contents.multilabel
    facts = {
        "source": contents.source,
        "nodes": f"{contents.nodes:,} ({contents.isolated:,} isolated)",
        "edges": f"{contents.edges:,} ({'weighted, ' * contents.weighted}{kind}; "
        f"{contents.duplicates:,} duplicates merged, {contents.loops:,} self loops dropped)",
        "typed": _typed(contents),
        "features": f"{contents.features:,} ({storage})" if contents.features else "none",
        "classes": f"{contents.classes:,} ({task}{contents.unlabelled:,} nodes unlabelled)"
        if contents.classes
        else "none",
        "split": f"{contents.train_nodes:,} train, {contents.valid_nodes:,} valid, "
        f"{contents.test_nodes:,} test",
        "parts": f"{contents.parts:,} by {contents.method} "
        f"({sum(contents.part_cut_edges) / max(contents.edges, 1):.1%} of edges cut, "
        f"the busiest has {balance(contents):.2f} times the mean work)",
    }
    return "\n".join(f"{name:<9} {fact}" for name, fact in facts.items() if fact)


def _typed(contents: Contents) -> str:
    counts = {
        "node types": len(contents.node_type_names or ()),
        "edge types": len(contents.edge_type_names or ()),
        "attributes per edge": contents.edge_features,
        "edges with parallel ones apart": sum(contents.part_typed_edges or ()),
    }
    return ", ".join(f"{count:,} {things}" for things, count in counts.items() if count)
