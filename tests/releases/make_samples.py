"""Stores a sample of every format, as the snimpi that it imports writes them.

Run it once for each release, with that release's code, and never again for that folder:

    mpirun -n 2 python -m tests.releases.make_samples tests/releases/VERSION

Then add the folder to `RELEASES` in test_stored_files.py. Two releases printed the version 0.1.0:
the folder 0.1.0 is of the first, and 815236e is named after the commit of the second.
"""

import json
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import numpy as np

import snimpi
from tests.releases.commands import run_command
from tests.support.graphs import random_graph

SAVED, RESUMED = 32, 44  # epochs; the first ends within an interval, after the default warm-up
SMALL = {"hidden": 8, "eval_every": 4, "threads": 1}
DENSE = SMALL | {"graph": "partitions/dense"}
RUNS = {
    "exact": DENSE | {"halo": "exact", "norm": "layer", "normalize": "standard"},
    "stale": DENSE | {"halo": "stale", "lr_schedule": "step", "lr_period": 12, "lr_warmup": 2},
    "sni": DENSE | {"halo": "sni", "trace": True, "trace_rows": 6, "trace_layers": "1"},
    "sni-auto-interval": DENSE | {"halo": "sni", "interval": "auto", "preaggregate": True},
    "corrected": DENSE | {"halo": "corrected", "ratio": 0.5},
    "auto": DENSE | {"halo": "auto", "halo_scope": "all"},
    "pipelined": DENSE | {"halo": "pipelined", "smoothing": 0.5},
    "quantized": DENSE | {"halo": "quantized", "bits": "auto"},
    "gat-corrected": DENSE | {"model": "gat", "heads": 2, "halo": "corrected"},
    "sampled": DENSE | {"halo": "sampled", "ratio": 0.5},
    "decoupled-sni": DENSE | {"model": "decoupled", "halo": "sni"},
    "sparse": SMALL | {"graph": "partitions/sparse", "model": "sage", "normalize": "row"},
    "tables": SMALL | {"graph": "partitions/tables", "halo": "stale", "layers": 2},
    "regression": SMALL | {"graph": "partitions/regression", "halo": "exact", "loss": "mae"},
    "typed": SMALL | {"graph": "partitions/typed", "halo": "exact", "layers": 2},
    "defaults": SMALL | {"graph": "partitions/skewed"},
}
REPEATS = SMALL | {"graph": "partitions/skewed", "seeds": [0, 1], "layers": 2}
REPEATS_SAVED, REPEATS_RESUMED = 4, 8
EXCHANGES = ("stale", "sni", "corrected", "pipelined")


def write_partitions():
    """Eight training nodes, so that none of them uses most halo rows of the last layer."""
    dense = random_graph(nodes=160, degree=4)
    dense["train_mask"] &= np.cumsum(dense["train_mask"]) <= 8
    sparse = random_graph(nodes=60, degree=3, features=200, density=0.02, seed=1)
    sparse["y"] = np.eye(4, dtype=np.uint8)[sparse["y"]] | (np.arange(4) == 1)
    Path("sources").mkdir()
    for name, graph in [("dense", dense), ("sparse", sparse)]:
        np.savez_compressed(f"sources/{name}.npz", **graph)
    snimpi.partition("sources/dense.npz", 2, "partitions/dense", method="random")
    snimpi.partition("sources/sparse.npz", 2, "partitions/sparse", directed=True)

    graph = random_graph(nodes=40, degree=3, features=3, classes=3, seed=2)
    nodes = [
        f"nœud {node},{('ash', 'elm', 'oak')[y]},{x[0]:.3f},{x[1]:.3f},{x[2]:.3f}\n"
        for node, (y, x) in enumerate(zip(graph["y"], graph["x"], strict=True))
    ]
    edges = [f"nœud {a},nœud {b},{1 + (a + b) % 4 / 2}\n" for a, b in graph["edge_index"].T]
    Path("sources/nodes.csv").write_text("".join(["id,label,height,girth,age\n", *nodes]))
    Path("sources/edges.csv").write_text("".join(["source,target,weight\n", *edges]))
    snimpi.partition("sources/edges.csv", 2, "partitions/tables", nodes="sources/nodes.csv")

    graph = random_graph(nodes=60, degree=3, features=4, seed=3)
    x, edge_numbers = graph["x"], np.arange(graph["edge_index"].shape[1])
    variants = {
        "regression": {"y": 50 + 10 * x[:, :2] + x[:, 2:]},
        "typed": {
            "node_type": np.array(["author", "paper"])[np.arange(60) % 2],
            "edge_type": np.array(["cites", "reviews", "writes"])[edge_numbers % 3],
            "edge_attr": np.stack([edge_numbers % 5, edge_numbers % 2], 1).astype(np.float32),
        },
        # A rare class and a column of years, which a later release's defaults may treat otherwise.
        "skewed": {"y": (np.arange(60) % 20 == 7) * 1, "x": x + np.float32([0, 0, 0, 2000])},
    }
    for name, arrays in variants.items():
        np.savez_compressed(f"sources/{name}.npz", **graph | arrays)
        task = "regression" if name == "regression" else None
        snimpi.partition(f"sources/{name}.npz", 2, f"partitions/{name}", task=task)


def write_run(name, options, world):
    """A run that ended at a checkpoint, its predictions, and the losses with which it went on."""
    out = f"runs/{name}"
    snimpi.train(**options, out=out, epochs=SAVED, checkpoint_every=SAVED)
    snimpi.predict(out, options["graph"], f"predictions/{name}.npz")
    (losses,) = losses_of_a_resumed_copy(out, options, RESUMED, world)
    return {"options": options, "next_losses": losses[SAVED:]}


def write_repeats(world):
    snimpi.train(**REPEATS, out="repeats", epochs=REPEATS_SAVED, checkpoint_every=REPEATS_SAVED)
    return losses_of_a_resumed_copy("repeats", REPEATS, REPEATS_RESUMED, world)


def losses_of_a_resumed_copy(out, options, epochs, world):
    """A list of losses for each run in `out`."""
    if world.rank == 0:
        shutil.copytree(out, "resumed")
    world.Barrier()
    snimpi.train(**options, out="resumed", epochs=epochs, resume=True)
    files = [path.read_text() for path in sorted(Path("resumed").rglob("metrics.jsonl"))]
    world.Barrier()
    if world.rank == 0:
        shutil.rmtree("resumed")
    return [[json.loads(line)["loss"] for line in text.splitlines()] for text in files]


def train_with_torch(epochs, state=None):
    """The losses of a PyG model over so many epochs, and this rank's checkpoint after them."""
    import torch
    from torch_geometric.nn import GCN

    import snimpi.torch as st

    graph = st.load("partitions/dense", halo="stale", warmup=2, device="cpu", threads=1)
    torch.manual_seed(0)
    model = st.distribute(GCN(graph.num_features, 8, 2, graph.num_classes), graph)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    parts, losses = {"model": model, "optimiser": optimiser, "graph": graph}, []
    for name, part in torch.load(state.format(graph.rank)).items() if state else ():
        parts[name].load_state_dict(part)
    for _ in range(epochs):
        optimiser.zero_grad()
        logits, labels = model(graph.x, graph.edge_index), graph.y
        each = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        (loss := graph.mean(each[graph.train_mask])).backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, {name: part.state_dict() for name, part in parts.items()}


def write_torch_state(world):
    import torch

    torch.save(train_with_torch(4)[1], f"torch/rank-{world.rank}.pt")
    return train_with_torch(6, "torch/rank-{}.pt")[0]


def exchange_halos(world, epochs, state=None, **options):
    """The last of a ring's halos over `epochs`, and the state after them."""
    own = np.arange(world.rank, 40, world.size)
    with snimpi.HaloExchange(own, np.stack([(own + 1) % 40, own]), **options) as exchange:
        layer = exchange.add_layer(width=3)
        if state:
            exchange.load_state(state)
        for epoch in epochs:
            rows = np.sin(own[:, None] + np.arange(3) + epoch / 20).astype(np.float32)
            exchange.start(layer, rows, epoch)
            halo = exchange.finish()
            exchange.start(layer, halo, epoch, backward=True)
            exchange.finish()
        return halo, exchange.export_state()


def record_protocol():
    """Each request to a daemon, with its reply and the window's bytes at its offset."""
    from snimpi.predictor import daemon, remote
    from snimpi.predictor.window import Window

    steps, window = [], Window(5, 3, shared=True)

    class Recording(daemon.SocketLink):
        def call(self, message, offered=None):
            *_, operation, _, _, offset = remote.REQUEST.unpack_from(message)
            place = window.memory[offset:][:320]
            before, reply = bytes(place), super().call(message, offered)
            steps.append(
                {"operation": remote.Opcode(operation).name, "request": message.hex()}
                | {"reply": reply.hex(), "before": before.rstrip(b"\0").hex()}
                | {"after": bytes(place).rstrip(b"\0").hex()}
            )
            return reply

    with tempfile.TemporaryDirectory() as folder:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(f"{folder}/socket")
        listener.listen()
        served = daemon.Daemon(listener, 1, os.sched_getaffinity(0))
        site = remote.RemoteSite(
            lambda: Recording(f"{folder}/socket", 30, served), None, maps_windows=True
        )
        site.connect()
    inbox, outbox = window.inboxes[0], window.block(window.outboxes[0])
    for name in ("hold", "trend", "auto"):
        history = site.open(window, name)
        for epoch in (0, 1, 2, 7):
            window.block(inbox)[:] = np.arange(15).reshape(5, 3) * (epoch + 1) % 11
            history.push(window.block(inbox), epoch)
        history.forecast(9, outbox)
        state = history.export_state()
        site.release(window)
        history = site.open(window, name)
        history.load_state(state)
        history.forecast(10, outbox)
        site.release(window)
    site.call(remote.Opcode.GOODBYE)
    served.kill()
    return {"window_bytes": window.memory.nbytes, "steps": steps}


def main(folder):
    from mpi4py import MPI

    from snimpi.halo.policy import Epoch

    world = MPI.COMM_WORLD
    Epoch.of = lambda number, loss, _: Epoch(number, loss, 1, 1)  # a slow link, so `auto` codes
    socket.gethostname = lambda: "sample"  # summary.json names its hosts
    if world.rank == 0:
        for name in ("predictions", "exchanges", "torch"):
            Path(folder, name).mkdir(parents=True)
    world.Barrier()
    os.chdir(folder)
    if world.rank == 0:
        write_partitions()
        Path("protocol.json").write_text(json.dumps(record_protocol(), indent=1) + "\n")
    world.Barrier()
    runs = {name: write_run(name, options, world) for name, options in RUNS.items()}
    for policy in EXCHANGES:
        _, state = exchange_halos(world, range(SAVED), halo=policy)
        halo, _ = exchange_halos(world, [SAVED], state, halo=policy)
        np.savez_compressed(f"exchanges/{policy}-{world.rank}.npz", next_halo=halo, **state)
    losses = {"repeats": write_repeats(world), "torch": write_torch_state(world)}
    if world.rank == 0:
        Path("losses.json").write_text(json.dumps(losses, indent=1) + "\n")
        run_command("replay runs/sni --intervals 3 5 --ratios 1 --out replay.json")
        Path("runs.json").write_text(json.dumps(runs, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
