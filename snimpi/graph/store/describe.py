"""Describes a partition, for `partition` and `info` to print."""

from snimpi.graph.partitioning.partitioners import work
from snimpi.graph.store.manifest import Contents

MOST_LINES = 20  # about types


def balance(contents: Contents) -> float:
    """Return the busiest part's work over the mean."""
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
        "types": _own_types(contents),
        "features": f"{contents.features:,} ({storage})" if contents.features else "none",
        "task": _task(contents),
        "classes": f"{contents.classes:,} ({task}{contents.unlabelled:,} nodes unlabelled)"
        if contents.classes and not contents.regression
        else "none" * (not contents.classes),
        "split": f"{contents.train_nodes:,} train, {contents.valid_nodes:,} valid, "
        f"{contents.test_nodes:,} test"
        + f" (index {contents.split_index} of {contents.splits} splits)"
        * (contents.splits > 1),
        "parts": f"{contents.parts:,} by {contents.method} "
        f"({sum(contents.part_cut_edges) / max(contents.edges, 1):.1%} of edges cut, "
        f"the busiest has {balance(contents):.2f} times the mean work)",
    }
    return "\n".join(f"{name:<9} {fact}" for name, fact in facts.items() if fact)


def _task(contents: Contents) -> str:
    if not (contents.regression and contents.classes):
        return "classification" if contents.classes else ""
    names = [name for name in contents.label_names[:6] if isinstance(name, str)]
    listed = f" ({', '.join(names)}{', ...' * (contents.classes > 6)})" if names else ""
    targets = f"{contents.classes:,} target{'s' * (contents.classes > 1)}"
    return f"regression of {targets}{listed}, {contents.unlabelled:,} nodes unlabelled"


def _typed(contents: Contents) -> str:
    counts = {
        "node types": len(contents.node_type_names or ()),
        "edge types": len(contents.edge_type_names or ()),
        "attributes per edge": contents.edge_features,
        "edges with parallel ones apart": sum(contents.part_typed_edges or ()),
    }
    return ", ".join(f"{count:,} {things}" for things, count in counts.items() if count)


def _own_types(contents: Contents) -> str:
    """List the node types that have their own ids, and the edge types between them."""
    if not (contents.node_type_counts and (kinds := contents.node_type_names)):
        return ""
    lines = [
        f"{kind}: {len(contents.nodes_of(at)):,} nodes, {len(contents.columns_of(at)):,} features"
        for at, kind in enumerate(kinds)
    ]
    relations = zip(contents.edge_type_names or (), contents.edge_type_ends or (), strict=False)
    lines += [f"{name}: {kinds[ends[0]]} to {kinds[ends[1]]}" for name, ends in relations if ends]
    return f"\n{'':10}".join(lines[:MOST_LINES] + ["..."] * (len(lines) > MOST_LINES))
