"""`st.to_pyg` gives what `predict` gives, from the graph as the user has it."""

from contextlib import chdir

import numpy as np
import pytest

from tests.support.launch import on_ranks

NODES = 60
SHAPES = {
    "gcn": {"model": "gcn", "norm": "layer", "residual": True},
    "sage": {"model": "sage", "linear_input": True, "residual": True, "input_dropout": 0.1},
    "gat": {"model": "gat", "heads": 2, "norm": "layer", "layers": 2},
    "gat between linear layers": {"model": "gat", "heads": 4, "linear_output": True, "layers": 1},
    "decoupled": {"model": "decoupled", "alpha": 0.2, "hops": 4, "layers": 2},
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
    return {"edge_index": edges, "edge_weight": rng.integers(8, size=300) / 2, "x": x, "y": y}


def compare_all(folder):
    import torch

    import snimpi
    import snimpi.torch as st

    found = {}
    with chdir(folder):
        for shape, kind in ((shape, kind) for shape in SHAPES for kind in GRAPHS):
            graph, run = untidy_graph("regression" in kind), f"{shape} {kind}"
            graph["x"] = graph["x"][:, 2 * (kind == "plain") :]
            options = SHAPES[shape] | GRAPHS[kind]
            snimpi.train(graph, out=run, hidden=8, epochs=3, threads=1, **options)
            expected, model = snimpi.predict(run, graph, threads=1), st.to_pyg(run)
            given = [torch.tensor(graph[name]) for name in ("x", "edge_index", "edge_weight")]
            out = model(*given).detach()
            if "regression" in kind:
                found[shape, kind] = out.numpy(), expected["predicted"]
            else:
                found[shape, kind] = out.softmax(1).numpy(), expected["probabilities"]
                assert model.label_names == expected["classes"].tolist()

        torch.save(model, "model.pt")
        found["saved"] = torch.equal(torch.load("model.pt", weights_only=False)(*given), out)
        for name, arguments in {"no weights": given[:2], "narrow": [out, *given[1:]]}.items():
            with pytest.raises(snimpi.InputError) as caught:
                model(*arguments)
            found[name] = str(caught.value)
    return found


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return on_ranks(1, compare_all, tmp_path_factory.mktemp("runs"))[0]


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize("shape", SHAPES)
def test_module_agrees_with_predict(found, shape, kind):
    ours, expected = found[shape, kind]
    assert expected.std(0).min() > 1e-3
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5)


def test_module_survives_saving(found):
    assert found["saved"]


def test_missing_weights_and_columns_are_named(found):
    assert "Give `edge_weight`" in found["no weights"]
    assert "takes 5 features" in found["narrow"]
