"""`st.to_pyg` gives what `predict` gives, from the graph as the user has it."""

from contextlib import chdir
from itertools import product

import numpy as np
import pytest

from tests.support.launch import on_ranks

NODES = 60
GIVEN = "x", "edge_index", "edge_weight", "edge_type"
SHAPES = {
    "gcn": {"model": "gcn", "norm": "layer", "residual": True},
    "sage": {"model": "sage", "linear_input": True, "residual": True, "input_dropout": 0.1},
    "gat": {"model": "gat", "heads": 2, "norm": "layer", "layers": 2},
    "gat between linear layers": {"model": "gat", "heads": 4, "linear_output": True, "layers": 1},
    "decoupled": {"model": "decoupled", "alpha": 0.2, "hops": 4, "layers": 2},
    "lightgcn": {"model": "lightgcn"},
    "rgcn": {"model": "rgcn", "layers": 2, "norm": "layer"},
    "rgcn with bases and learned rows": {"model": "rgcn", "bases": 2, "embedding": 6, "layers": 2},
}
GRAPHS = {
    "plain": {"weighted": False, "normalize": "row"},
    "weighted": {"normalize": "standard"},
    "directed regression": {"directed": True, "task": "regression"},
}


def untidy_graph(regression):
    """It has loops, repeats, a weight of 0, a lone node, and a column of times."""
    rng = np.random.default_rng(0)
    edges, x = rng.integers(NODES - 1, size=(2, 300)), rng.standard_normal((NODES, 5))
    x[:, 0], x[:, 1] = 1.7e9 + rng.integers(100, size=NODES), 500 * x[:, 1]
    y = rng.normal([5, -3], size=(NODES, 2)) if regression else rng.choice(list("abc"), NODES)
    values = {"edge_weight": rng.integers(8, size=300) / 2, "edge_type": rng.integers(3, size=300)}
    return {"edge_index": edges, "x": x, "y": y, **values}


def shop():
    """Only the users have features, which are far from zero."""
    import torch
    from torch_geometric.data import HeteroData

    torch.manual_seed(0)
    users = {"x": 100 + torch.randn(20, 3), "y": torch.arange(20) % 3}
    data = HeteroData(item={"num_nodes": 30}, user=users)
    for relation in [("user", "buys", "item"), ("item", "suits", "user")]:
        data[relation].edge_index = torch.randint(20, (2, 80))
    return data


def compare_all(folder):
    import torch

    import snimpi
    import snimpi.torch as st

    found = {}
    with chdir(folder):
        for shape, kind in product(SHAPES, GRAPHS):
            graph, run = untidy_graph("regression" in kind), f"{shape} {kind}"
            graph["x"] = graph["x"][:, 2 * (kind == "plain") :]
            options = SHAPES[shape] | GRAPHS[kind]
            snimpi.train(graph, out=run, hidden=8, epochs=3, threads=1, **options)
            expected, model = snimpi.predict(run, graph, threads=1), st.to_pyg(run)
            given = [torch.tensor(graph[name]) for name in GIVEN]
            out = model(*given).detach()
            if "regression" in kind:
                found[shape, kind] = out.numpy(), expected["predicted"]
            else:
                found[shape, kind] = out.softmax(1).numpy(), expected["probabilities"]
                assert model.label_names == expected["classes"].tolist()

        torch.save(model, "model.pt")
        found["saved"] = torch.equal(torch.load("model.pt", weights_only=False)(*given), out)
        faults = {"no weights": given[:2], "no types": given[:3], "narrow": [out, *given[1:]]}
        for name, arguments in (faults | {"few nodes": [given[0][1:], *given[1:]]}).items():
            with pytest.raises(snimpi.InputError) as caught:
                model(*arguments)
            found[name] = str(caught.value)

        data, whole = shop(), shop().to_homogeneous()
        for shape in ("sage", "rgcn"):
            snimpi.train(data, out=shape, hidden=8, epochs=3, threads=1, **SHAPES[shape])
            out = st.to_pyg(shape)(
                whole.x, whole.edge_index, None, whole.edge_type, whole.node_type
            )
            expected = snimpi.predict(shape, data, threads=1)["probabilities"]
            found[shape, "typed"] = out.softmax(1).detach().numpy(), expected

        graph = {"edge_index": graph["edge_index"], "num_nodes": NODES}
        snimpi.train(graph, out="links", task="link", model="lightgcn", epochs=3, threads=1)
        expected = snimpi.predict("links", graph, embeddings=True, threads=1)["embeddings"]
        found["lightgcn", "links"] = st.to_pyg("links")(None, given[1]).detach().numpy(), expected
    return found


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return on_ranks(1, compare_all, tmp_path_factory.mktemp("runs"))[0]


@pytest.mark.parametrize(
    ("shape", "kind"),
    [*product(SHAPES, GRAPHS), ("sage", "typed"), ("rgcn", "typed"), ("lightgcn", "links")],
)
def test_module_agrees_with_predict(found, shape, kind):
    ours, expected = found[shape, kind]
    assert expected.std(0).min() > 1e-4
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5)


def test_module_survives_saving(found):
    assert found["saved"]


def test_missing_weights_and_columns_are_named(found):
    assert "Give `edge_weight`" in found["no weights"]
    assert "Give `edge_type`" in found["no types"]
    assert "rows for 60 nodes, but is given 59" in found["few nodes"]
    assert "takes 5 features" in found["narrow"]
