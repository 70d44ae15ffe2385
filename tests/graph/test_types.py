"""Edge attributes and types of edges and nodes, from every source that has them."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from snimpi.errors import InputError
from snimpi.graph import ensure_partition, limits, partition, read_manifest, read_part
from tests.graph.graphs import QUICK, assert_same, imported, random_graph, reassembled
from tests.graph.test_pipeline import traced_peak
from tests.support.launch import snimpi


def typed_edges(folder, ranks=1):
    """Sorted tuples of source, target, type, attributes and weight, in the source's numbering."""
    parts = [read_part(folder, rank, ranks) for rank in range(ranks)]
    ids, names = np.concatenate([p.node_ids for p in parts]), read_manifest(folder).edge_type_names
    found = []
    for part in parts:
        sources, targets = part.typed_edges
        assert {*zip(targets, sources, strict=True)} == {*zip(*part.edges.nonzero(), strict=True)}
        for at, ends in enumerate(zip(ids[sources], part.node_ids[targets], strict=True)):
            kind = None if part.edge_type is None else names[part.edge_type[at]]
            row = () if part.edge_attr is None else tuple(part.edge_attr[at])
            weight = 1 if part.typed_weights is None else part.typed_weights[at]
            found.append((*ends, kind, row, weight))
    return sorted(found)


def by_the_manual(graph, directed):
    weights = {}
    for at, (u, v) in enumerate(graph["edge_index"].T):
        kind = graph["edge_type"][at] if "edge_type" in graph else None
        key = u, v, kind, tuple(graph["edge_attr"][at]) if "edge_attr" in graph else ()
        if u != v:
            weight = graph["edge_weight"][at] if "edge_weight" in graph else 1
            weights[key] = max(weights.get(key, 0), weight)
    links, edges = {key[:3] for key in weights}, dict(weights)
    for (u, v, kind, row), weight in () if directed else weights.items():
        if (v, u, kind, row) in weights or (v, u, kind) not in links:
            edges[v, u, kind, row] = max(edges.get((v, u, kind, row), 0), weight)
    return sorted((*key, weight) for key, weight in edges.items())


def described(nodes=30, edges=90):
    random = np.random.default_rng(1)
    return random_graph(nodes, edges) | {
        "edge_type": random.choice([0, 1, 3], edges),
        "edge_attr": random.integers(2, size=(edges, 2)) / 2,
        "edge_weight": random.integers(1, 9, edges) / 2,
        "node_type": random.choice(["user", "item"], nodes),
    }


def node_types(folder):
    part, names = read_part(folder, 0, 1), read_manifest(folder).node_type_names
    return [names[kind] for kind in part.node_type[part.node_ids.argsort()]]


@QUICK
@given(
    nodes=st.integers(1, 12),
    edges=st.integers(1, 80),
    layout=st.sampled_from([(1, 1), (3, 3), (4, 2)]),
    directed=st.booleans(),
    absent=st.sampled_from([(), ("edge_type",), ("edge_attr",), ("edge_weight", "node_type")]),
)
def test_any_partition_holds_exactly_the_typed_edges(
    tiny_blocks, nodes, edges, layout, directed, absent
):
    graph = {key: each for key, each in described(nodes, edges).items() if key not in absent}
    folder = partition(graph, layout[0], "out", method="random", directed=directed)
    assert typed_edges(folder, layout[1]) == by_the_manual(graph, directed)
    assert_same(reassembled(folder, layout[1]), graph, directed=directed)


def test_files_and_tables_give_the_same_as_arrays(tiny_blocks):
    graph = described() | {"edge_type": np.array(["likes", "buys", "sells"] * 30)}
    np.savez("g.npz", **graph)
    with h5py.File("g.h5", "w") as file:
        file.update({k: x.astype("S") if x.dtype.kind == "U" else x for k, x in graph.items()})
    columns = *graph["edge_index"], graph["edge_type"], *graph["edge_attr"].T, graph["edge_weight"]
    tables = {
        "edges": ("src,dst,how,a1,a2,weight", columns),
        "nodes": ("id,kind,size", (range(30), graph["node_type"], graph["x"][:, 0])),
    }
    for name, (header, cells) in tables.items():
        rows = (",".join(map(str, row)) for row in zip(*cells, strict=True))
        Path(f"{name}.csv").write_text("\n".join([header, *rows]))
    flags = {"edge_type_column": "how", "edge_attr_columns": "a*", "node_type_column": "kind"}
    for source, options in {"g.npz": {}, "g.h5": {}, "edges.csv": flags}.items():
        nodes = "nodes.csv" if options else None
        folder = partition(source, 2, "out", method="range", nodes=nodes, **options)
        assert typed_edges(folder, 2) == by_the_manual(graph, directed=False)
        assert node_types(folder) == graph["node_type"].tolist()
        assert read_manifest(folder).edge_type_names == ["buys", "likes", "sells"]


def test_numbered_types_keep_their_numbers_and_plain_graphs_their_fingerprint():
    plain, graph = imported(random_graph()).manifest, described()
    assert not {"edge_features", "edge_type_names"} & {
        *json.loads(Path("out/manifest.json").read_text())
    }
    part = read_part("out", 0, 1)
    assert part.typed_edges is part.edge_attr is part.edge_type is part.node_type is None
    typed = imported(graph, weighted=False).manifest
    assert (typed.edge_type_names, typed.edge_features) == ([0, 1, 2, 3], 2)
    assert typed.fingerprint == plain.fingerprint
    for name in ("edge_attr", "edge_type", "node_type"):
        changed = graph | {name: graph[name][::-1]}
        assert imported(changed, weighted=False).manifest.identity != typed.identity


def test_odd_attributes_are_pointed_out(caplog):
    graph = {"edge_index": [[0, 1], [1, 2]], "edge_attr": [np.nan, 2], "edge_type": [1, 2, 3]}
    assert np.isnan(read_part(partition(graph, 1, "out"), 0, 1).edge_attr).sum() == 2
    for said in ("1 edge attributes are NaN", "`edge_type` (it is not 2", "added 2 reverse edges"):
        assert said in caplog.text
    folder = partition(graph, 1, "out", fill_empty=7, directed=True)
    assert typed_edges(folder) == [(0, 1, None, (7,), 1), (1, 2, None, (2,), 1)]


def test_attributes_are_never_whole_in_memory(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ENTRIES", 1 << 15)
    monkeypatch.setattr("zipfile.ZipExtFile.MAX_SEEK_READ", 1 << 16)
    attributes = np.ones((10_000, 100), np.float32)
    np.savez("g.npz", **random_graph(1000, 10_000), edge_attr=attributes)
    partition(described(), 1, "out")  # imports are not the subject
    _, peak = traced_peak(lambda: partition("g.npz", 2, "out", method="range"))
    assert peak < 0.4 * attributes.nbytes


def test_hetero_data_is_joined_as_pyg_joins_it(tiny_blocks):
    import torch
    from torch_geometric.data import HeteroData

    data = HeteroData()
    data["author"].x, data["paper"].x = torch.rand(3, 2) + 1, torch.rand(4, 5) + 1
    data["paper"].y, data["paper"].train_idx = torch.tensor([1, 0, 1, 2]), torch.tensor([0, 3])
    data["venue"].num_nodes = 2
    data["author", "writes", "paper"].edge_index = torch.tensor([[0, 1, 2], [0, 0, 3]])
    data["author", "reads", "paper"].edge_index = torch.tensor([[0], [0]])
    data["author", "reads", "paper"].edge_attr = torch.tensor([[0.5, 2]])
    data["paper", "in", "venue"].edge_index = torch.tensor([[1], [1]])
    folder = ensure_partition(data, 2, method="range")
    found, whole = reassembled(folder, 2), data.clone()
    whole["venue"].x = torch.zeros(2, 1)
    for relation in ("writes", "in"):
        whole[relation].edge_attr = torch.zeros(whole[relation].num_edges, 2)
    whole = whole.to_homogeneous(["x"], ["edge_attr"])
    names = ["__".join(each) for each in data.edge_types]
    edges = zip(*whole.edge_index.tolist(), whole.edge_type, whole.edge_attr, strict=True)
    assert typed_edges(folder, 2) == sorted(
        (u, v, names[k], (*r.tolist(),), 1) for u, v, k, r in edges
    )
    assert node_types(folder) == [data.node_types[kind] for kind in whole.node_type]
    np.testing.assert_array_equal(found.x, whole.x)
    assert found.y == [None] * 3 + [1, 0, 1, 2] + [None] * 2
    assert [found.names[at] for at in np.flatnonzero(found.masks[0])] == ["paper-0", "paper-3"]
    assert found.manifest.directed
    data["author"].x = data["author"].x.to_sparse()
    np.testing.assert_array_equal(imported(data).x, found.x)
    data["paper", "in", "venue"].edge_index[0] = 4
    with pytest.raises(InputError, match="a source is 4, outside 0 to 3"):
        ensure_partition(data, 2, method="range")


def test_train_says_once_what_it_does_not_use():
    folder = partition(described(), 2, "out", method="range")
    done = snimpi("train", folder, "--epochs", 1, "--halo", "exact", ranks=2)
    said = "do not use `edge_attr`"
    assert (done.returncode, (done.stdout + done.stderr).count(said)) == (0, 1), done.stderr


def test_standardising_too_many_sparse_features_names_the_flag():
    wide = sp.csr_array((np.ones(2), ([0, 1], [0, 2**28 - 1])), (4000, 2**28))
    folder = partition(random_graph(4000) | {"x": wide}, 2, "out", method="range")
    done = snimpi("train", folder, "--normalize", "standard", "--halo", "exact", ranks=2)
    assert done.returncode == 2
    assert "--normalize standard makes 268,435,456 sparse features dense" in done.stderr
