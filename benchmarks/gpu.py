"""On one GPU: the SpMM against cuSPARSE, the epoch against PyG, and `sni` by predictor placement.

The targets are 1.2 times cuSPARSE's best algorithm and 2 times PyG. It needs no METIS.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import snimpi
from benchmarks.gpu_peers import HIDDEN, cusparse_products
from benchmarks.harness import OUT, ROOT, report, train_all
from snimpi.graph import generate, read_manifest, read_part

LARGE = [("products-like", 10), ("reddit-like", 4)]
SPLIT = ("products-like", 2)  # for two ranks, which may have to share the GPU
REPEATS = 9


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


def seconds(cuda, work):
    """The median on the GPU's own clock, after one run to warm up."""
    work()
    stamps = [cuda.stamp()]
    for _ in range(REPEATS):
        work()
        stamps.append(cuda.stamp())
    return statistics.median(map(cuda.seconds_between, stamps, stamps[1:]))


def spmm_rows(cuda, name, folder, bandwidth):
    edges = read_part(folder, 0, 1).edges
    matrix, rng = cuda.sparse(edges), np.random.default_rng(0)
    for width in (HIDDEN, read_manifest(folder).classes):
        rows = cuda.upload(rng.random((edges.shape[1], width), np.float32))
        out = cuda.zeros(rows.shape)
        own = seconds(cuda, partial(cuda.spmm, matrix, rows, out))
        found, peers = cuda.download(out[:1000]), {}
        for algorithm, product in cusparse_products(cuda, edges, matrix, rows, out):
            cuda.clear(out)
            peers[algorithm] = seconds(cuda, product)
            np.testing.assert_allclose(cuda.download(out[:1000]), found, rtol=1e-3)
        best = min(peers, key=peers.get)
        yield {
            "graph": name,
            "width": width,
            "ms": 1000 * own,
            "cuSPARSE ms": 1000 * peers[best],
            "its best algorithm": best,
            "times cuSPARSE": peers[best] / own,
            "gathered GB/s": round(edges.nnz * (4 * width + 8) / own / 1e9),
            "copy GB/s, read + written": round(bandwidth / 1e9),
        }


def spmm(large, size):
    from snimpi.backends.cuda import CudaBackend

    cuda = CudaBackend()
    with cuda.running():
        both = cuda.zeros((2, int(2**28 * size)))
        bandwidth = both.nbytes / seconds(cuda, partial(cuda.copy, both[0], both[1]))
        del both
        return [row for each in large.items() for row in spmm_rows(cuda, *each, bandwidth)]


def epoch_row(name, folder):
    settings = {"device": "cuda", "halo": "exact", "hidden": HIDDEN, "epochs": 12, "eval_every": 99}
    [own] = train_all([settings | {"graph": folder}], 1)
    command = [sys.executable, "-m", "benchmarks.gpu_peers", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    peer = None if done.returncode else json.loads(done.stdout)
    if peer is None:
        print(f"PyG could not be timed: {done.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
    return {
        "graph": name,
        "epoch ms": 1000 * own["epoch_seconds"],
        "PyG ms": 1000 * peer["seconds"] if peer else "not measured",
        "times PyG": peer["seconds"] / own["epoch_seconds"] if peer else "not measured",
        "GPU GB": own["peak_gpu_bytes"] / 1e9,
        "PyG GPU GB": peer["bytes"] / 1e9 if peer else "not measured",
    }


def placement_rows(folder):
    common = {"graph": folder, "device": "cuda", "hidden": HIDDEN, "epochs": 20, "eval_every": 99}
    cases = [{"halo": "exact"}]
    cases += [{"halo": "sni", "warmup": 5, "predictor": at} for at in ("device", "host", "daemon")]
    for case, run in zip(cases, train_all([common | case for case in cases], 2), strict=True):
        steady = [record["time"] for record in run["metrics"][5:]]
        yield {
            "halo": case["halo"],
            "predictor": case.get("predictor", ""),
            "transport": run["transport"],
            "epoch ms": 1000 * run["epoch_seconds"],
            **{
                f"{activity} ms": 1000 * statistics.fmean(time[activity] for time in steady)
                for activity in ("policy", "halo_wait", "predictor_wait")
            },
            "fallbacks": run["predictor"]["fallbacks"],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="multiplies every graph's scale")
    parser.add_argument("--prepare", action="store_true", help="only generate the graphs")
    options = parser.parse_args()
    large, split = graphs(options.size)
    if not options.prepare:
        report("gpu-spmm", spmm(large, options.size))
        report("gpu-epoch", [epoch_row(*each) for each in large.items()])
        report("gpu-predictor", list(placement_rows(split)))


if __name__ == "__main__":
    main()
