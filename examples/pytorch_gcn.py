"""A PyTorch GCN whose halo goes through snimpi.

mpirun -n 2 python examples/pytorch_gcn.py GRAPH.npz [POLICY [EPOCHS]]

`edge_index` must list both directions of each edge and no loop, as `snimpi generate` does.
"""

import sys

import numpy as np
import torch
from mpi4py import MPI

import snimpi


class Aggregate(torch.autograd.Function):
    """`local @ rows + remote @ halo`. The local product runs while the halo travels."""

    @staticmethod
    def forward(ctx, rows, exchange, layer, epoch, local, remote):
        ctx.saved = exchange, layer, epoch, local, remote
        exchange.start(layer, rows.detach(), epoch)
        out = local @ rows
        return out + remote @ torch.from_dlpack(exchange.finish())

    @staticmethod
    def backward(ctx, gradient):
        exchange, layer, epoch, local, remote = ctx.saved
        exchange.start(layer, remote.t() @ gradient, epoch, backward=True)
        out = local.t() @ gradient
        return out + torch.from_dlpack(exchange.finish()), None, None, None, None, None


def normalised_adjacency(exchange, own_rows):
    """Â's own rows, split into the columns of own rows and those of halo rows."""
    loops = torch.arange(own_rows).expand(2, -1)
    source, target = torch.cat([torch.from_numpy(exchange.edge_index), loops], dim=1)
    scale = torch.bincount(target).float().rsqrt()[:, None]
    scale = torch.cat([scale, torch.from_dlpack(exchange.fetch(scale))]).flatten()
    entries = torch.stack([target, source]), scale[target] * scale[source]
    matrix = torch.sparse_coo_tensor(*entries, (own_rows, len(scale)), check_invariants=True)
    columns = torch.arange(len(scale)).tensor_split([own_rows])
    return [matrix.index_select(1, each).coalesce() for each in columns]


def main(path, policy="sni", epochs=60):
    world, graph = MPI.COMM_WORLD, dict(np.load(path))
    own = np.arange(world.rank, len(graph["y"]), world.size)
    edges = graph["edge_index"][:, graph["edge_index"][1] % world.size == world.rank]
    x, y, train, test = (
        torch.from_numpy(graph[key][own]) for key in ("x", "y", "train_mask", "test_mask")
    )
    torch.set_num_threads(1)
    torch.manual_seed(0)  # the same weights on every rank
    first, second = torch.nn.Linear(x.shape[1], 32), torch.nn.Linear(32, int(graph["y"].max()) + 1)
    parameters = [*first.parameters(), *second.parameters()]
    adam = torch.optim.Adam(parameters, 0.01)

    with snimpi.HaloExchange(own, edges, halo=policy) as exchange:
        local, remote = normalised_adjacency(exchange, len(own))
        layer = exchange.add_layer(second.out_features)

        def exactly(rows):
            return local @ rows + remote @ torch.from_dlpack(exchange.fetch(rows))

        x = exactly(x)  # the features never change, so aggregate them once
        for epoch in range(int(epochs)):
            adam.zero_grad()
            logits = Aggregate.apply(second(first(x).relu()), exchange, layer, epoch, local, remote)
            loss = torch.nn.functional.cross_entropy(logits[train], y[train], reduction="sum")
            loss = loss / graph["train_mask"].sum()
            loss.backward()
            for parameter in parameters:
                world.Allreduce(MPI.IN_PLACE, parameter.grad.numpy())
            adam.step()

        with torch.no_grad():
            right = exactly(second(first(x).relu())).argmax(1) == y
        sums = [loss.item(), right[test].sum().item(), exchange.bytes["halo"]]
        loss, right, sent = world.allreduce(np.array(sums))
    if world.rank == 0:
        print(f"loss {loss:.6f} accuracy {right / graph['test_mask'].sum():.4f} bytes {sent:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
