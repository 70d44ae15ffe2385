"""The seconds until recall@20 is 0.16 on Gowalla: `--task link` beside PyG's `LightGCN`.

Both train on the whole training file, and are watched on the test pairs of every fifth user.
Watching costs neither any time. PyG's time is projected: its measured time for a step, times the
steps that it needs. `--count-steps RATE` counts those, with PyG's model, loss and batches but a
quicker kernel for the same sparse product.
"""

import argparse
import itertools
import math
import os
import statistics
import time

import numpy as np
from scipy.sparse import csr_array

from benchmarks.harness import DATA, OUT, partitioned, report, train_all

TARGET, CUTOFF, BATCH = 0.16, 20, 8192
PYG_STEPS = 800  # after which `--count-steps 0.02` shows only 0.145, so PyG needs more
FILES = {name: DATA / "gowalla" / f"{name}.csv.gz" for name in ("train", "test")}


def pairs(name):
    return np.loadtxt(FILES[name], np.int64, delimiter=",", skiprows=1)


def own_seconds(threads):
    """Return the steps and the seconds of a run with the defaults, of which it takes the first."""
    test, files = pairs("test"), {}
    (OUT / "graphs").mkdir(parents=True, exist_ok=True)
    for remainder, flag in enumerate(["valid_edges", "test_edges"]):
        files[flag] = OUT / "graphs" / f"gowalla-{flag}.csv"
        chosen = test[test[:, 0] % 5 == remainder]
        np.savetxt(files[flag], chosen, "%d", ",", header="user_id,item_id", comments="")
    job = {"graph": partitioned(FILES["train"], "gowalla", 1), "threads": threads, **files}
    job |= {"task": "link", "model": "lightgcn", "epochs": 60, "lr_period": 200, "eval_every": 4}
    (run,) = train_all([job], 1)
    spent = itertools.accumulate(record["seconds"] for record in run["metrics"])
    for seconds, record in zip(spent, run["metrics"], strict=True):
        if record.get("valid_score", 0) >= TARGET:
            return record["epoch"] + 1, run["setup_seconds"] + seconds
    return math.inf, math.inf


class Peer:
    """PyG's LightGCN, trained as in PyG's own example. `form` says how it is given the edges."""

    def __init__(self, form, rate=0.01):
        import torch
        from torch_geometric.nn import LightGCN
        from torch_geometric.nn.conv.gcn_conv import gcn_norm
        from torch_geometric.utils import to_torch_csr_tensor

        torch.manual_seed(0)
        train = pairs("train")
        self.users, items = (train.max(0) + 1).tolist()
        self.nodes = self.users + items
        self.known = csr_array((np.ones(len(train)), tuple(train.T)))
        self.pairs = torch.tensor((train + np.array([0, self.users])).T)
        self.edges = torch.cat([self.pairs, self.pairs.flip(0)], 1)
        self.model = LightGCN(self.nodes, 64, 3, normalize=form == "edge_index")
        if form != "edge_index":
            self.edges = to_torch_csr_tensor(*gcn_norm(self.edges, add_self_loops=False))
        if form == "quick":
            product = quick_product(self.edges)
            for conv in self.model.convs:
                conv.forward = lambda rows, *_: product(rows)
        self.optimiser = torch.optim.Adam(self.model.parameters(), rate, fused=True)

    def steps(self):
        import torch

        while True:
            for batch in torch.randperm(self.pairs.shape[1]).split(BATCH):
                true = self.pairs[:, batch]
                false = torch.stack([true[0], torch.randint(self.users, self.nodes, batch.shape)])
                both = torch.cat([true, false], 1)
                self.optimiser.zero_grad()
                scores = self.model(self.edges, both).chunk(2)
                self.model.recommendation_loss(*scores, node_id=both.unique()).backward()
                self.optimiser.step()
                yield

    def recall(self, test):
        rows, recalls = self.model.get_embedding(self.edges).detach(), []
        wanted = csr_array((np.ones(len(test)), tuple(test.T)), self.known.shape)
        for users in np.array_split(np.arange(0, self.users, 5), 12):
            scores = rows[users] @ rows[self.users :].T
            scores[self.known[users].nonzero()] = -math.inf
            hits = wanted[users[:, None], scores.topk(CUTOFF).indices.numpy().copy()].sum(1)
            recalls += list(hits / wanted[users].sum(1))
        return statistics.fmean(recalls)


def quick_product(symmetric):
    import torch

    from snimpi.backends.cpu import CpuBackend

    backend = CpuBackend(torch.get_num_threads())
    entries = symmetric.values(), symmetric.col_indices(), symmetric.crow_indices()
    matrix = backend.sparse(csr_array(tuple(each.numpy() for each in entries)))

    def multiply(_, rows):
        out = torch.empty(rows.shape)
        backend.spmm(matrix, rows.detach().contiguous().numpy(), out.numpy())
        return out

    class Product(torch.autograd.Function):
        forward = backward = staticmethod(multiply)

    return Product.apply


def count_steps(rate, most):
    peer, test = Peer("quick", rate), pairs("test")
    for step, _ in zip(range(1, most + 1), peer.steps(), strict=False):
        if step % 100 == 0:
            print(f"rate {rate}, step {step}: {(recall := peer.recall(test)):.4f}", flush=True)
            if recall >= TARGET:
                return


def step_seconds(form, seconds):
    """Return the median time of the steps that fit into so many seconds, after the first."""
    ends = []
    for _ in Peer(form).steps():
        ends.append(time.perf_counter())
        if ends[-1] - ends[0] >= seconds:
            break
    return float(np.median(np.diff(ends)))


def main():
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=8, help="for which PyG is timed")
    parser.add_argument("--count-steps", type=float, metavar="RATE")
    parser.add_argument("--most-steps", type=int, default=5000)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.count_steps:
        return count_steps(arguments.count_steps, arguments.most_steps)
    steps, own = own_seconds(arguments.threads)
    times = {("snimpi", steps, "measured"): own}
    for form in ("edge_index", "normalised CSR"):
        seconds = PYG_STEPS * step_seconds(form, arguments.seconds)
        times[f"PyG, {form}", PYG_STEPS, "projected, at least"] = seconds
    rows = [
        {"trainer": name, "steps": count, "s a step": seconds / count}
        | {"s to 0.16": f"{seconds:.1f} ({how})", "times snimpi's": seconds / own}
        for (name, count, how), seconds in times.items()
    ]
    return report("links", rows)


if __name__ == "__main__":
    main()
