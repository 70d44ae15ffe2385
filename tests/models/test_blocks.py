"""A built-in layer on a hand-made block equals PyG's bipartite call."""

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, GraphConv, SAGEConv

from tests.models.blocks_on_ranks import TARGETS, problem, run_layers
from tests.support.launch import on_ranks

CASES = [(name, widths) for name in ("gcn", "sage", "gat") for widths in [(4, 6), (6, 6), (8, 4)]]


@pytest.fixture(scope="module")
def results():
    return on_ranks(1, run_layers, CASES)[0]


def pyg_layer(name, widths):
    """Return the layer, and its parameters under snimpi's names."""
    if name == "gat":
        conv = GATConv(widths[0], widths[1] // 2, heads=2, bias=False)
        attention = {"source_attention": conv.att_src, "target_attention": conv.att_dst}
        return conv, {"weight": conv.lin.weight} | attention
    if name == "sage":
        conv = SAGEConv(*widths, bias=False)
        return conv, {"weight": conv.lin_l.weight, "root_weight": conv.lin_r.weight}
    conv = GraphConv(*widths, bias=False)  # a GCN's layer is a weighted sum, with no root
    torch.nn.init.zeros_(conv.lin_root.weight)
    return conv, {"weight": conv.lin_rel.weight}


@pytest.mark.parametrize(("name", "widths"), CASES)
def test_layer_on_a_hand_made_block_matches_pyg(results, name, widths):
    out, back, weights, gradients = results[name, widths]
    edges, rows, gradient = problem(widths)
    conv, parameters = pyg_layer(name, widths)

    def as_in_pyg(named, key):
        value = named[f"layers.1.{key}"]
        return value[None] if key.endswith("attention") else value.T

    for key, parameter in parameters.items():
        parameter.data = torch.tensor(as_in_pyg(weights, key))
    sources = torch.tensor(rows, requires_grad=True)
    expected = conv((sources, sources[:TARGETS]), torch.tensor(np.argwhere(edges).T[::-1].copy()))
    expected.backward(torch.tensor(gradient))

    np.testing.assert_allclose(out, expected.detach(), atol=1e-5)
    np.testing.assert_allclose(back, sources.grad, atol=1e-5)
    for key, parameter in parameters.items():
        np.testing.assert_allclose(as_in_pyg(gradients, key), parameter.grad, atol=1e-5)
