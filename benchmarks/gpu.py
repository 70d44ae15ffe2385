"""On one GPU: the SpMM against cuSPARSE, PyG by the epoch and to an accuracy, tunings, policies.

The targets are 1.2 times cuSPARSE's best algorithm and 3 times PyG. It needs no METIS.
"""

import argparse
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import snimpi
from benchmarks.gpu_peers import HIDDEN, SETTLING, cusparse_products
from benchmarks.harness import OUT, ROOT, report, train_all
from snimpi.backends.attention import SCORE_FIELDS, SOFTMAX_FIELDS, Sources, attention_of
from snimpi.graph import generate, read_manifest, read_part
from snimpi.halo.streams import Streams

LARGE = [("products-like", 10), ("reddit-like", 4)]
SPLIT = ("products-like", 2)  # for two ranks, which may have to share the GPU
HEADS = 4
PRECISIONS = "float32", "bf16"  # on a GPU, int8 is bf16
GCN = {"device": "cuda", "layers": 3, "hidden": HIDDEN, "dropout": 0.5, "eval_every": 999}
ABSENT = "not measured"


def graph(shape, scale, parts):
    out = OUT / "partitions" / f"{shape}-{scale:g}-range-{parts}"
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as folder:
            source = generate(Path(folder, "graph.npz"), shape=shape, scale=scale)
            snimpi.partition(source, parts, out, method="range")
    return out


def graphs(size):
    """The large graphs by name, and the split one."""
    wanted = [(shape, scale * size, 1) for shape, scale in LARGE] + [(SPLIT[0], SPLIT[1] * size, 2)]
    with ProcessPoolExecutor(len(wanted)) as pool:
        *large, split = pool.map(graph, *zip(*wanted, strict=True))
    names = [f"{shape} × {scale:g}" for shape, scale, _ in wanted]
    return dict(zip(names, large, strict=False)), split


def seconds(cuda, work, repeats):
    """The median on the GPU's own clock, after one run to warm up."""
    work()
    stamps = [cuda.stamp()]
    for _ in range(repeats):
        work()
        stamps.append(cuda.stamp())
    return statistics.median(map(cuda.seconds_between, stamps, stamps[1:]))


def random_rows(cuda, count, width):
    return cuda.upload(np.random.default_rng(0).random((count, width), np.float32))


def spmm_rows(cuda, folder, options):
    both = cuda.zeros((2, int(2**28 * options.size)))
    bandwidth = both.nbytes / seconds(cuda, partial(cuda.copy, both[0], both[1]), options.repeats)
    edges = read_part(folder, 0, 1).edges
    matrix = cuda.sparse(edges)
    for width in (HIDDEN, read_manifest(folder).classes):
        rows = random_rows(cuda, edges.shape[1], width)
        out = cuda.zeros(rows.shape)
        own = seconds(cuda, partial(cuda.spmm, matrix, rows, out), options.repeats)
        found, peers = cuda.download(out[:1000]), {}
        np.testing.assert_allclose(found, edges[:1000] @ cuda.download(rows), rtol=1e-3)
        for algorithm, product in cusparse_products(cuda, edges, matrix, rows, out):
            cuda.clear(out)
            peers[algorithm] = seconds(cuda, product, options.repeats)
            np.testing.assert_allclose(cuda.download(out[:1000]), found, rtol=1e-3)
        best = min(peers, key=peers.get, default=None)
        yield {
            "width": width,
            "ms": 1000 * own,
            "cuSPARSE ms": 1000 * peers[best] if best else ABSENT,
            "its best algorithm": best or ABSENT,
            "times cuSPARSE": peers[best] / own if best else ABSENT,
            "gathered GB/s": round(edges.nnz * (4 * width + 8) / own / 1e9),
            "copy GB/s, read + written": round(bandwidth / 1e9),
        }


def sweep_rows(cuda, folder, options):
    from snimpi.backends.cuda.tasks import Tuning

    edges, attention = read_part(folder, 0, 1).edges, attention_of(cuda)
    widths = HIDDEN, read_manifest(folder).classes, SCORE_FIELDS * HEADS, SOFTMAX_FIELDS * HEADS
    rows, narrow, scores, softmax = (random_rows(cuda, edges.shape[0], width) for width in widths)
    out, narrow_out, back, pulls = (cuda.zeros(x.shape) for x in (rows, narrow, rows, scores))

    def attend(sources):
        attention.attend(sources, softmax, out)
        attention.targets_backward(sources, None, out, softmax, pulls)
        attention.sources_backward(sources, out, softmax, pulls, back)

    for piece in options.piece:
        cuda.tuning = Tuning(piece=piece)
        matrix = cuda.sparse(edges)  # symmetric, so its own transpose
        works = {
            f"SpMM at {HIDDEN}": partial(cuda.spmm, matrix, rows, out),
            f"SpMM at {widths[1]}": partial(cuda.spmm, matrix, narrow, narrow_out),
            "attention both ways": partial(attend, Sources(matrix, matrix, rows, scores)),
        }
        for block, in_flight in itertools.product(options.block, options.in_flight):
            cuda.tuning = Tuning(block, piece, in_flight)
            repeats = -(-options.repeats // 3)
            times = {f"{n}, ms": 1000 * seconds(cuda, work, repeats) for n, work in works.items()}
            yield asdict(cuda.tuning) | times


def on_each_graph(name, rows_of, large, options):
    from snimpi.backends.cuda import CudaBackend

    cuda = CudaBackend()
    with cuda.running():
        for (shape, _), (title, folder) in zip(LARGE, large.items(), strict=True):
            rows = [{"graph": title} | row for row in rows_of(cuda, folder, options)]
            report(f"gpu-{name}-{shape}", rows)


def own_epoch(folder, epochs, precision):
    """By the wall clock, from one epoch's end to the next: the host and the records count too."""
    stamps, end_epoch = [], Streams.end_epoch

    def stamped(*arguments):
        end_epoch(*arguments)
        stamps.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as out, mock.patch.object(Streams, "end_epoch", stamped):
        job = GCN | {"halo": "exact", "epochs": epochs, "precision": precision}
        summary = snimpi.train(folder, out=Path(out, "run"), **job)
    return float(np.diff(stamps[SETTLING - 1 :]).mean()), summary["peak_gpu_bytes"]


def from_pyg(*words):
    """Return what a function of gpu_peers.py measures in a process of its own, or None."""
    command = [sys.executable, "-m", "benchmarks.gpu_peers", *map(str, words)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        print(f"PyG could not be timed: {done.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
    return None if done.returncode else json.loads(done.stdout)


def own_seconds(folder, batches, target):
    """Return the set-up and the epochs until the exact validation score reaches the target."""
    records = []

    def reached(record):
        records.append(record)
        return record.get("valid_score", -1) >= target

    job = GCN | {"batches": batches, "eval_every": 1, "exact_validation": True, "epochs": 100}
    with tempfile.TemporaryDirectory() as out:
        summary = snimpi.train(folder, out=Path(out, "run"), callback=reached, **job)
    spent = summary["setup_seconds"] + sum(record["seconds"] for record in records)
    return spent if summary["valid_score"] >= target else math.inf


def accuracy_rows(folder, smaller, options):
    times = {}
    for batches in ("auto", "whole"):
        own_seconds(smaller, batches, 0)  # which compiles the kernels
        times[f"snimpi, {batches}"] = own_seconds(folder, batches, options.target)
    peers = from_pyg("accuracy", folder, options.peer, options.target) or {"not run": ABSENT}
    auto = times["snimpi, auto"]
    for name, spent in (times | {f"PyG, {name}": each for name, each in peers.items()}).items():
        ratio = ABSENT if spent == ABSENT else spent / auto
        yield {"system": name, f"seconds to {options.target:.1%}": spent, "times auto's": ratio}


def epoch_row(title, folder, precision, options):
    epochs = SETTLING + options.repeats
    own, own_bytes = own_epoch(folder, epochs, precision)
    peer = from_pyg("epoch", folder, options.peer, epochs, precision)
    return {
        "graph": f"{title}, {precision}",
        "epoch ms": 1000 * own,
        "PyG ms": 1000 * peer["seconds"] if peer else ABSENT,
        "times PyG": peer["seconds"] / own if peer else ABSENT,
        "GPU GB": own_bytes / 1e9,
        "PyG GPU GB": peer["bytes"] / 1e9 if peer else ABSENT,
    }


def policy_rows(folder, options):
    common = GCN | {"graph": folder, "epochs": SETTLING + 2 * options.repeats}
    cases = [{"halo": "exact"}, {"halo": "corrected"}]
    for place in ("device", "host", "daemon"):
        cases.append({"halo": "sni", "warmup": SETTLING, "predictor": place})
    for case, run in zip(cases, train_all([common | case for case in cases], 2), strict=True):
        steady = run["metrics"][SETTLING:]
        yield {
            "halo": case["halo"],
            "predictor": case.get("predictor", ""),
            "transport": run["transport"],
            "epoch ms": 1000 * statistics.fmean(each["seconds"] for each in steady),
            **{
                f"{activity} ms": 1000 * statistics.fmean(each["time"][activity] for each in steady)
                for activity in ("policy", "halo_wait", "predictor_wait")
            },
            "fallbacks": run["predictor"]["fallbacks"],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add, parts = parser.add_argument, ["graphs", "spmm", "sweep", "policies", "epoch", "accuracy"]
    add("part", nargs="?", choices=parts, help="only this; `graphs` generates what all of them use")
    add("--prepare", action="store_true", help=argparse.SUPPRESS)  # the earlier name for `graphs`
    add("--size", type=float, default=1, help="multiplies every graph's scale")
    add("--repeats", type=int, default=9, help="timed runs or epochs; a third of that in the sweep")
    add("--target", type=float, default=0.795, help="the validation accuracy of `accuracy`")
    add("--peer", choices=["cuda", "cpu"], default="cuda", help="where PyG runs")
    add("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="of `epoch`")
    add("--block", type=int, nargs="+", default=[64, 128, 256], help="threads")
    add("--piece", type=int, nargs="+", default=[128, 512, 2048], help="entries of a long row")
    add("--in-flight", type=int, nargs="+", default=[2, 4, 8], help="rows loaded ahead")
    options = parser.parse_args()
    wanted = [] if options.prepare else [options.part] if options.part else parts
    large, split = graphs(options.size)
    for name, rows_of in [("spmm", spmm_rows), ("sweep", sweep_rows)]:
        if name in wanted:
            on_each_graph(name, rows_of, large, options)
    if "policies" in wanted:
        report("gpu-policies", list(policy_rows(split, options)))
    if "epoch" in wanted:  # last, as a process that has joined MPI may not start mpirun
        for (shape, _), (title, folder) in zip(LARGE, large.items(), strict=True):
            rows = [epoch_row(title, folder, each, options) for each in options.precision]
            report(f"gpu-epoch-{shape}", rows)
    if "accuracy" in wanted:
        report("gpu-accuracy", list(accuracy_rows(next(iter(large.values())), split, options)))


if __name__ == "__main__":
    main()
