"""Heterogeneous models give one process's losses, from a `HeteroData` or from typed tables."""

import copy

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch_geometric.nn as pyg
from pyarrow import csv
from torch.nn import Dropout, Module, ModuleList
from torch.nn.functional import cross_entropy
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import snimpi
import snimpi.torch as st
from tests.pytorch.checking import assert_same_gradients, both, check
from tests.pytorch.graphs import difference

COUNTS = {"author": 40, "paper": 48, "venue": 2}  # so one of three ranks has no venue
WIDTHS = {"author": 5, "paper": 9, "venue": 3}
EDGES = {
    ("author", "writes", "paper"): 110,
    ("paper", "appears_in", "venue"): 40,
    ("paper", "cites", "paper"): 70,
}
CLASSES, WIDTH = 3, 8


def library():
    rng, data = np.random.default_rng(0), HeteroData()
    for name, count in COUNTS.items():
        data[name].x = torch.tensor(rng.integers(-8, 8, (count, WIDTHS[name])) / 4).float()
    data["author"].y = torch.arange(COUNTS["author"]) % CLASSES
    data["author"].train_mask = torch.arange(COUNTS["author"]) % 4 > 0
    data["author"].val_mask = torch.arange(COUNTS["author"]) % 8 == 0
    data["author"].test_mask = torch.arange(COUNTS["author"]) % 8 == 4
    for relation, count in EDGES.items():
        ends = np.unique([rng.integers(COUNTS[end], size=count) for end in relation[::2]], axis=1)
        data[relation].edge_index = torch.tensor(ends[:, ends[0] != ends[1]])
    return data


class Gnn(Module):
    """A homogeneous model, for `to_hetero`."""

    def __init__(self, conv, rate=0.0):
        super().__init__()
        self.first, self.second = conv(WIDTH), conv(CLASSES)
        self.norm, self.dropout = pyg.BatchNorm(WIDTH), Dropout(rate)

    def forward(self, x, edge_index):
        x = self.norm(self.first(x, edge_index)).relu()
        return self.second(self.dropout(x - x.mean(0)), edge_index)


class Stack(Module):
    def __init__(self, *convs):
        super().__init__()
        self.convs, self.head = ModuleList(convs), pyg.Linear(-1, CLASSES)

    def forward(self, x_dict, edge_index_dict):
        for conv in self.convs:
            x_dict = {name: x.relu() for name, x in conv(x_dict, edge_index_dict).items()}
        return {"author": self.head(x_dict["author"])}


def sage(width):
    return pyg.SAGEConv((-1, -1), width)


def gat(width):
    return pyg.GATConv((-1, -1), width, add_self_loops=False)


def mixed(metadata):
    convs = {each: (gat if "rev" in each[1] else sage)(WIDTH) for each in metadata[1]}
    return pyg.HeteroConv(convs | {("paper", "cites", "paper"): pyg.GCNConv(-1, WIDTH)})


MODELS = {
    "to_hetero of SAGE": lambda metadata: pyg.to_hetero(Gnn(sage), metadata),
    "to_hetero of GAT": lambda metadata: pyg.to_hetero(Gnn(gat), metadata, aggr="mean"),
    "HeteroConv": lambda metadata: Stack(mixed(metadata), mixed(metadata)),
    "HGTConv": lambda metadata: Stack(*(pyg.HGTConv(n, WIDTH, metadata, 2) for n in (-1, WIDTH))),
}


def han(metadata):
    return Stack(pyg.HANConv(-1, WIDTH, metadata, heads=2))


def fit(make, data, epochs=3):
    """One script, for PyG's graph and for snimpi's."""
    torch.manual_seed(0)
    model, losses = make(data.metadata()), []
    model = st.distribute(model, data) if isinstance(data, st.Graph) else model
    with torch.no_grad():
        model(data.x_dict, data.edge_index_dict)  # which gives the lazy layers their weights
    optimiser, authors = torch.optim.SGD(model.parameters(), 0.1), data["author"]
    for _ in range(epochs):
        optimiser.zero_grad()
        out = model(data.x_dict, data.edge_index_dict)["author"]
        losses.append(cross_entropy(out[authors.train_mask], authors.y[authors.train_mask]))
        losses[-1].backward()
        optimiser.step()
    return model, [each.item() for each in losses]


def assert_like_one_process(make, graph, data):
    (model, losses), (alone, expected) = fit(make, graph), fit(make, data)
    assert difference(losses, expected) < 1e-5
    assert_same_gradients(model, alone, 1e-4)
    out = copy.deepcopy(model).eval()(graph.x_dict, graph.edge_index_dict)["author"]
    if (whole := graph["author"].gather(out)) is not None:
        assert difference(whole, alone.eval()(data.x_dict, data.edge_index_dict)["author"]) < 1e-4


@check(1, 3)
def heterogeneous_models_match_one_process(case):
    data = ToUndirected()(library())
    graph = case.load(folder=case.partition("typed", data, dealt=True))
    assert graph.metadata() == data.metadata()
    assert {name: x.shape[1] for name, x in graph.x_dict.items()} == WIDTHS
    for make in MODELS.values():
        assert_like_one_process(make, graph, data)
    with pytest.raises(snimpi.InputError, match="has no 'editor', only 'author'"):
        graph["editor"]
    with pytest.raises(snimpi.InputError, match="no batches by type"):
        st.NeighborLoader(graph, [2], input_nodes=("author", graph["author"].train_mask))
    with pytest.raises(snimpi.InputError, match="different relations"):
        torch.cat(list(graph.edge_index_dict.values()), 1)


@check(3)
def han_matches_one_process_if_every_rank_has_every_type(case):
    data = ToUndirected()(library())
    with pytest.raises(snimpi.InputError, match="owns no node of type venue"):
        fit(han, case.load(folder=case.partition("typed", data, dealt=True)))
    data = data.node_type_subgraph(["author", "paper"])
    graph = case.load(folder=case.partition("two types", data, assignment=None, method="random"))
    assert_like_one_process(han, graph, data)


def write_tables(data, folder):
    """Ids such as n007 keep the nodes in their order. The venues get no table."""
    folder.mkdir()
    for name in ("author", "paper"):
        columns = {"id": [f"n{at:03}" for at in range(COUNTS[name])]}
        columns |= {f"x{at}": each.tolist() for at, each in enumerate(data[name].x.T)}
        if name == "author":
            columns["label"] = data[name].y.tolist()
            columns["split"] = np.where(data[name].train_mask, "train", "valid")
        csv.write_csv(pa.table(columns), folder / f"{name}.csv")
    for source, name, target in EDGES:
        ends = [[f"n{at:03}" for at in end] for end in data[name].edge_index.tolist()]
        heading = [f"{source}_id", f"{target}_id"]
        csv.write_csv(pa.table(ends, heading), folder / f"{name}.csv")


@check(3)
def typed_tables_are_the_undirected_hetero_data(case):
    data, folder = library(), case.home / "tables"
    if case.comm.rank == 0:
        write_tables(data, folder)
    nodes = [folder / "author.csv", folder / "paper.csv"]
    parts = case.partition(
        "tables",
        [folder / f"{each[1]}.csv" for each in EDGES],
        dealt=True,
        nodes=nodes,
        directed=False,
    )
    graph, data = case.load(folder=parts), ToUndirected()(data)
    assert set(graph.edge_types) == set(data.edge_types)
    assert list(graph.x_dict) == ["author", "paper"]
    authors, venues = graph["author"], graph["venue"]
    assert authors.node_names.tolist() == [f"n{at:03}" for at in authors.node_ids]
    assert set(graph.node_names) >= {f"author-{name}" for name in authors.node_names}
    assert difference(authors.rows(authors.x, [39, 0]), data["author"].x[[39, 0]]) == 0

    learned = data["venue"].x.requires_grad_()
    venues.x = learned.detach()[venues.node_ids.cpu()].to(graph.device).requires_grad_()
    assert_like_one_process(lambda _: MODELS["HeteroConv"](data.metadata()), graph, data)
    assert difference(venues.x.grad, learned.grad[venues.node_ids.cpu()]) < 1e-5


@check(3)
def typed_dropout_does_not_depend_on_the_partition(case):
    data = ToUndirected()(library())
    losses = []
    for dealt in (True, False):
        graph = case.load(folder=case.partition("typed", data, dealt=dealt))
        losses.append(fit(lambda metadata: pyg.to_hetero(Gnn(sage, 0.5), metadata), graph)[1])
    assert difference(*losses) < 1e-5


class OfGraph(Module):
    """Takes the whole graph, and gives its layers the edges' attributes."""

    def __init__(self, metadata):
        super().__init__()
        convs = {each: pyg.TransformerConv((-1, -1), CLASSES, edge_dim=2) for each in metadata[1]}
        self.conv = pyg.HeteroConv(convs)

    def forward(self, graph):
        return self.conv(graph.x_dict, graph.edge_index_dict, graph.edge_attr_dict)["author"]


@check(3)
def model_may_take_the_typed_graph_itself(case):
    data = library()
    for store in data.edge_stores:
        store.edge_attr = store.edge_index.T.sin()
    data = ToUndirected()(data)
    graph = case.load(folder=case.partition("attributes", data, dealt=True))
    model, alone = both(lambda: OfGraph(data.metadata()), graph)
    found = model(graph)
    alone.load_state_dict(model.state_dict())  # which the lazy layers have drawn by now
    assert difference(found, alone(data)[graph["author"].node_ids.cpu()]) < 1e-5


@check(3)
def relations_train_under_a_lossy_policy(case):
    folder = case.partition("typed", ToUndirected()(library()), dealt=True)
    exact, lossy = graphs = [case.load(halo, folder) for halo in ("exact", "corrected")]
    losses = [fit(MODELS["HeteroConv"], graph, 8)[1] for graph in graphs]
    assert losses[1][-1] < losses[1][0]
    assert 0 < difference(*losses) < 0.05
    assert 0 < lossy.bytes["halo"] < exact.bytes["halo"] / 2
