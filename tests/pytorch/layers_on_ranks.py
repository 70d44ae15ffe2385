"""Each model, distributed and in one process of plain PyG."""

import copy
import traceback

import torch
from torch.nn.functional import cross_entropy

import snimpi
import snimpi.torch as st
from tests.pytorch import models
from tests.pytorch.graphs import difference, with_edge_values


def compare_all(case):
    graph = case.load()
    whole = {"x": case.x, **with_edge_values(case.edges, case.edges)}
    own = {"x": graph.x, **with_edge_values(graph.edge_index, graph.node_ids[graph.edge_index])}
    found = {"training nodes": int(graph.train_mask.sum())}
    for name, make in (models.MATCHED | {n: m for n, (m, _) in models.REFUSED.items()}).items():
        if name in models.REFUSED and graph.ranks == 1:
            continue
        try:
            found[name] = compare(make, graph, own, whole, case)
        except snimpi.InputError as error:
            found[name] = str(error) if name in models.REFUSED else traceback.format_exc()
    graph.close()
    return found


def compare(make, graph, own, whole, case):
    """Return the worst difference in the loss, the gradients and then the rows of an evaluation."""
    y, train = case.y, case.train
    torch.manual_seed(graph.rank)
    model = st.distribute(make(), graph)
    with torch.no_grad():
        model.eval()(**own)  # lazy layers get their weights
    torch.manual_seed(0)
    alone = make()
    alone.load_state_dict(copy.deepcopy(model.state_dict()))

    mask = graph.train_mask
    loss = graph.mean(cross_entropy(model.train()(**own)[mask], graph.y[mask], reduction="none"))
    expected = cross_entropy(alone(**whole)[train], y[train])
    loss.backward()
    expected.backward()
    pairs = [(loss, expected)]
    for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        pairs += [] if ours.grad is None else [(ours.grad, theirs.grad)]
    with torch.inference_mode():
        pairs.append((model.eval()(**own), alone.eval()(**whole)[graph.node_ids.cpu()]))
    return max(difference(*pair) for pair in pairs)
