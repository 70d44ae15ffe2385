"""`predict --only` gives the rows that a whole prediction has for the same nodes."""

from contextlib import chdir

import numpy as np
import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks

GRAPH = random_graph(80, features=3)
MODELS = ("gcn", "sage", "gat", "decoupled")
NAMED = ["n41", "n7", "n0", "n79"]
FILES = {
    "plain": "n41\nn7\nn0\nn79\n",
    "as saved": '\ufeffNode\r\n"n41"\r\n\r\n n7 \r\nn0\r\nn7\r\nn79',
    "unknown": "n41\n\nN7\nn80\n",
    "empty": "id\n",
}


def predictions(folder):
    def attempt(run, graph, only):
        try:
            return snimpi.predict(run, graph, only=only, embeddings=True, truth=True, threads=1)
        except snimpi.InputError as error:
            return str(error)

    found = {}
    with chdir(folder):
        for model in MODELS:
            snimpi.train("named", model=model, out=model, hidden=8, epochs=3, threads=1)
            found[model] = [attempt(model, "named", only) for only in (None, "plain")]
        found |= {name: attempt("gcn", "named", name) for name in FILES}
        found["numbers"] = [attempt("gcn", "numbered", only) for only in (None, np.array([9, 2]))]
    return found


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("only")
    pairs = enumerate(zip(GRAPH["y"], GRAPH["x"], strict=True))
    nodes = "".join(f"n{node},{y},{','.join(map(str, x))}\n" for node, (y, x) in pairs)
    (folder / "nodes.csv").write_text("id,label,a,b,c\n" + nodes)
    edges = "".join(f"n{source},n{target}\n" for source, target in GRAPH["edge_index"].T)
    (folder / "edges.csv").write_text("source,target\n" + edges)
    snimpi.partition(folder / "edges.csv", 3, folder / "named", nodes=folder / "nodes.csv")
    snimpi.partition(GRAPH, 3, folder / "numbered")
    for name, text in FILES.items():
        (folder / name).write_bytes(text.encode())
    return on_ranks(3, predictions, folder)


@pytest.mark.parametrize("case", [*MODELS, "numbers"])
def test_listed_nodes_get_their_rows_in_the_lists_order(found, case):
    whole, some = found[0][case]
    assert list(some["node"]) == ([9, 2] if case == "numbers" else NAMED)
    rows = [list(whole["node"]).index(node) for node in some["node"]]
    for name in ("probabilities", "embeddings"):
        np.testing.assert_allclose(some[name], whole[name][rows], atol=1e-5)
    for name in some.keys() - {"probabilities", "embeddings", "classes"}:
        assert list(some[name]) == list(whole[name][rows])


def test_list_as_people_save_it_gives_the_same_nodes(found):
    assert list(found[0]["as saved"]["node"]) == NAMED


def test_unknown_id_or_empty_list_is_refused_on_every_rank(found):
    for each in found:
        assert (
            "unknown, line 3: 'N7' is no node of this graph, and so are 1 more" in each["unknown"]
        )
        assert "empty lists no node" in each["empty"]
