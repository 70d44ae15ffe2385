"""A partition as one process would hold it, and the same rows and edges as a rank's shard."""

import numpy as np
import torch
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

from tests.pytorch.models import EDGE_WIDTH, RELATIONS


def whole_edges(source, directed):
    edges = remove_self_loops(torch.from_numpy(source["edge_index"]))[0]
    return coalesce(edges) if directed else to_undirected(edges)


def with_edge_values(edge_index, ids):
    """Values that follow from the ids at an edge's ends, and so are the same on any rank."""
    code = 7 * ids[0] + 3 * ids[1]
    return {
        "edge_index": edge_index,
        "edge_weight": 1 + code % 5 / 4,
        "edge_attr": (code[:, None] + torch.arange(EDGE_WIDTH).to(code)).sin(),
        "edge_type": code % RELATIONS,
    }


def difference(found, expected):
    """Return the largest difference, in units of the largest expected value or of 1."""
    found, expected = (torch.as_tensor(each).detach().cpu().double() for each in (found, expected))
    assert found.shape == expected.shape
    if not expected.numel():
        return 0.0
    worst = ((found - expected).abs().max() / expected.abs().max().clamp(min=1)).item()
    return np.inf if np.isnan(worst) else worst
