"""Stores a sample of every format, as the snimpi that it imports writes them.

Run it once for each release, with that release's code, and never again for that folder:

    mpirun -n 2 python -m tests.releases.make_samples tests/releases/VERSION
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
    "stale": DENSE | {"halo": "stale"},
    "sni": DENSE | {"trace": True, "trace_rows": 6, "trace_layers": "1"},
    "sni-published": DENSE | {"forecaster": "trend", "drift": "none"},
    "sni-auto-interval": DENSE | {"interval": "auto"},
    "sni-preaggregated": DENSE | {"preaggregate": True},
    "sni-both-ways": DENSE | {"halo_backward": "sni", "input_dropout": 0.1},
    "corrected": DENSE | {"halo": "corrected"},
    "corrected-preaggregated": DENSE | {"halo": "corrected", "preaggregate": True},
    "pipelined": DENSE | {"halo": "pipelined", "smoothing": 0.5},
    "quantized": DENSE | {"halo": "quantized", "bits": "auto"},
    "gat-stale": DENSE | {"model": "gat", "heads": 2, "halo": "stale"},
    "gat-corrected": DENSE | {"model": "gat", "halo": "corrected"},
    "decoupled-sni": DENSE | {"model": "decoupled"},
    "sparse": SMALL | {"graph": "partitions/sparse", "model": "sage", "normalize": "row"},
    "tables": SMALL | {"graph": "partitions/tables", "halo": "stale", "layers": 2},
}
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


def write_run(name, options, world):
    """A run that ended at a checkpoint, its predictions, and the losses with which it went on."""
    out = f"runs/{name}"
    snimpi.train(**options, out=out, epochs=SAVED, checkpoint_every=SAVED)
    snimpi.predict(out, options["graph"], f"predictions/{name}.npz")
    if world.rank == 0:
        shutil.copytree(out, "resumed")
    world.Barrier()
    snimpi.train(**options, out="resumed", epochs=RESUMED, resume=True)
    lines = Path("resumed/metrics.jsonl").read_text().splitlines()
    world.Barrier()
    if world.rank == 0:
        shutil.rmtree("resumed")
    return {"options": options, "next_losses": [json.loads(line)["loss"] for line in lines[SAVED:]]}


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
                {"operation": remote.Operation(operation).name, "request": message.hex()}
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
        window.block(inbox, 2)[:], window.index(inbox, 2)[:] = 0.5, [3, 1]
        history.update(window.index(inbox, 2), window.block(inbox, 2))
        history.forecast(9, outbox)
        state = history.export_state()
        site.release(window)
        history = site.open(window, name)
        history.load_state(state)
        history.forecast(10, outbox)
        site.release(window)
    site.call(remote.Operation.GOODBYE)
    served.kill()
    return {"window_bytes": window.memory.nbytes, "steps": steps}


def main(folder):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    socket.gethostname = lambda: "sample"  # summary.json names its hosts
    if world.rank == 0:
        for name in ("predictions", "exchanges"):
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
    if world.rank == 0:
        run_command("replay runs/sni --intervals 3 5 --ratios 1 --out replay.json")
        Path("runs.json").write_text(json.dumps(runs, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
