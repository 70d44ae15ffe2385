"""The seconds until a validation accuracy: `--batches auto` beside whole-graph steps and DGL.

A time counts `setup_seconds` and the epochs. For `auto` it also counts the validations that steer
it, while the others' validations are free. The accuracy is always that of exact inference.
"""

import argparse
import itertools
import math
import os
import statistics
import subprocess
from pathlib import Path

from benchmarks.harness import (
    DATA,
    PLAIN,
    generated,
    partitioned,
    percent,
    public_graph,
    report,
    train_all,
)
from benchmarks.link import shaped_link
from benchmarks.peers import dgl_python

SEEDS = range(3)
PRODUCTS_TARGET, WORDNET_TARGET = 0.795, 0.80
SMALL_GRAPHS = ("blogcatalog", "amazon-computers", "coauthor-cs", "tolokers")
DGL_SETTINGS = {  # batch, rate and fan-outs
    "gcn": [(1024, 0.02, "10,5,5"), (512, 0.02, "10,5,5"), (512, 0.02, "10,3,3")],
    "sage": [(1024, 0.01, "10,10,10"), (2048, 0.005, "10,10,10")],
}


def products(scale, parts):
    return partitioned(generated("products-like", scale), f"products-like-{scale}", parts)


def whole_seconds(run, target):
    spent = itertools.accumulate(record["seconds"] for record in run["metrics"])
    reached = (s for s, r in zip(spent, run["metrics"], strict=True) if r["valid_score"] >= target)
    return run["setup_seconds"] + next(reached, math.inf)


def auto_seconds(job, target, ranks=1, launcher=None):
    """Return each seed's time. Its steps do not depend on --epochs, so longer and longer runs
    show when the weights that a user would get first reach the target."""
    seconds, epochs = [], 1
    for seed in SEEDS:
        for epochs in range(max(1, epochs - 1), 200):  # noqa: B020
            options = {"batches": "auto", "seed": seed, "epochs": epochs}
            (run,) = train_all([job | options], ranks, launcher)
            if run["valid_score"] >= target:
                break
        steering = sum(record["evaluation_seconds"] for record in run["metrics"][:-1])
        spent = run["setup_seconds"] + sum(each["seconds"] for each in run["metrics"]) + steering
        seconds.append(spent if run["valid_score"] >= target else math.inf)
        print(f"auto, seed {seed}: {run['steps']} steps, {seconds[-1]:.2f} s", flush=True)
    return statistics.median(seconds)


def dgl_seconds(script, source, model, target, limit):
    seconds = []
    for setting in DGL_SETTINGS[model]:
        words = [dgl_python(), script, source, model, 128, target, limit, *setting]
        done = subprocess.run(
            list(map(str, words)),
            env=os.environ | {"DGLBACKEND": "pytorch"},
            check=True,
            text=True,
            stdout=subprocess.PIPE,
        )
        print(f"DGL, {setting}: {done.stdout.splitlines()[-1]}", flush=True)
        seconds.append(float(done.stdout.split()[-1]))
    return min(seconds)


def race(name, times):
    rows = [{"system": k, "seconds": v, "× auto's": v / times["auto"]} for k, v in times.items()]
    report(f"time_to_accuracy-{name}", rows)


def race_on_products(script):
    job, target = {"graph": products(4, 1)}, PRODUCTS_TARGET
    (whole,) = train_all([job | {"epochs": 9, "eval_every": 1}], 1)
    times = {"auto": auto_seconds(job, target), "whole": whole_seconds(whole, target)}
    times["DGL"] = dgl_seconds(script, generated("products-like", 4), "gcn", target, 6)
    race("products", times)


def race_on_wordnet(script):
    source, target = Path(os.environ.get("WORDNET", DATA / "wordnet.npz")), WORDNET_TARGET
    if not source.exists():
        print(f"{source} is absent: docs/steps.md says what WORDNET should name.")
        return
    job = {"graph": partitioned(source, "wordnet", 1), "model": "sage"}
    watched = job | {"eval_every": 1}
    whole, undropped, auto = train_all(
        [watched, watched | {"dropout": 0, "epochs": 60}, job | {"batches": "auto"}], 1
    )
    times = {"auto": auto_seconds(job, target), "whole": whole_seconds(whole, target)}
    times["whole, --dropout 0"] = whole_seconds(undropped, target)
    times["DGL"] = dgl_seconds(script, source, "sage", target, 8 * times["auto"])
    race("wordnet", times)
    for name, run in [("whole", whole), ("auto", auto)]:
        seconds = sum(record["seconds"] for record in run["metrics"])
        print(f"{name} ends at {run['valid_score']:.2%}, {run['epochs']} epochs, {seconds:.0f} s")


def race_on_a_link(_):
    job, target = {"graph": products(1, 2)}, PRODUCTS_TARGET
    corrected = {"halo": "corrected", "epochs": 12, "eval_every": 1, "exact_validation": True}
    with shaped_link(1000) as link:
        (whole,) = train_all([job | corrected | PLAIN], 2, link.launcher)
        times = {"auto": auto_seconds(job, target, 2, link.launcher)}
    race("link", times | {"whole, corrected": whole_seconds(whole, target)})


def step_by_scale(_):
    """The first aggregation's share is shown apart: on a small graph it is soon complete."""
    rows = []
    for scale in (1, 10):
        job = {"graph": products(scale, 1), "batches": "neighbours", "fanout": 5}
        (run,) = train_all([job | {"steps_per_epoch": 10, "epochs": 6}], 1)
        steps = [
            (each["seconds"] / each["steps"], each["time"]["first_aggregate"] / each["steps"])
            for each in run["metrics"][1:]
        ]
        rows.append(
            {
                "scale": scale,
                "step (ms)": 1e3 * statistics.median(whole - first for whole, first in steps),
                "first aggregation (ms)": 1e3 * statistics.median(first for _, first in steps),
            }
        )
    report("time_to_accuracy-step", rows)


def small_graphs(_):
    rows = []
    for name, model in itertools.product(SMALL_GRAPHS, ("gcn", "sage", "gat")):
        job = {"graph": public_graph(name, 1), "model": model, "hidden": 64}
        job |= {"metric": "roc_auc"} if name == "tolokers" else {}
        jobs = [job | {"seed": s, "batches": each} for s in SEEDS for each in ("whole", "auto")]
        runs = train_all(jobs, 1)
        whole, auto = runs[::2], runs[1::2]
        seconds = [sum(run["total_seconds"] for run in each) for each in (whole, auto)]
        rows.append(
            {
                "graph": name,
                "model": model,
                "whole": percent(whole),
                "auto": percent(auto),
                "auto's steps": sum(run["steps"] for run in auto) // len(auto),
                "auto's time ÷ whole's": seconds[1] / seconds[0],
            }
        )
    report("time_to_accuracy-small", rows)


PARTS = {
    "products": race_on_products,
    "wordnet": race_on_wordnet,
    "link": race_on_a_link,
    "step": step_by_scale,
    "small": small_graphs,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    own = Path(__file__).with_name("peer_sampler.py")
    parser.add_argument("--peer", type=Path, default=own, help="a script with the same arguments")
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.peer)


if __name__ == "__main__":
    main()
