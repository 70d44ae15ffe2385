"""Whether the savings can be left on: every model under `corrected` and `sni`, beside `exact`.

    python -m benchmarks.safety [--seeds 3] [--only TEXT ...] [--kept]

Finished runs are kept (see `harness.kept_runs`). `--kept` only reports those that are there.
"""

import argparse
import statistics

from benchmarks import harness

RANKS = 4
MODELS = {
    "gcn": {},
    "sage": {"model": "sage"},
    "gat": {"model": "gat"},
    "gat, 4 heads": {"model": "gat", "heads": 4},
    "decoupled": {"model": "decoupled"},
}
TOLOKERS = {"model": "sage", "metric": "roc_auc", "norm": "layer", "residual": True}
CELLS = {
    **{(graph, name): job for graph in list(harness.CUTS)[:3] for name, job in MODELS.items()},
    ("tolokers", "sage"): TOLOKERS | {"normalize": "standard", "dropout": 0.2},
    ("blogcatalog", "gcn, 6 layers"): {"layers": 6, "norm": "layer", "residual": True},
    ("amazon-computers", "gcn, no dropout"): {"dropout": 0},
    ("blogcatalog", "gcn, 1,000 epochs"): {"epochs": 1000},
    ("blogcatalog", "gcn, width 256"): {"hidden": 256},
}
POLICIES = {name: {"halo": name} for name in ("exact", "corrected", "sni")}
POLICIES["corrected --ratio 0.1"] = {"halo": "corrected", "ratio": 0.1}


def outcome(runs):
    """The score, the mean final loss, and a dagger for each run that warned."""
    if not runs:
        return ""
    loss = statistics.fmean(run["final_train_loss"] or float("nan") for run in runs)
    daggers = "†" * sum(bool(run["warnings"]) for run in runs)
    return f"{harness.percent(runs)} ({loss:.3f}){daggers}"


def savings(runs, exact):
    """Times fewer bytes: of the halo in training, and of everything."""
    if not runs or not exact:
        return ""
    halo = exact[0]["bytes"]["halo"] / runs[0]["bytes"]["halo"]
    return f"{halo:.3g}"


def row(graph, model, runs):
    scores = {f"`{policy}`": outcome(runs[policy]) for policy in POLICIES}
    fewer = {f"Fewer: `{p}`": savings(runs[p], runs["exact"]) for p in ("corrected", "sni")}
    return {"Graph": graph, "Model": model} | scores | fewer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="rows that end in one of these")
    parser.add_argument("--kept", action="store_true")
    given = parser.parse_args()
    jobs = {
        (graph, model, policy): (graph, job | settings)
        for (graph, model), job in CELLS.items()
        for policy, settings in POLICIES.items()
        if f"{graph} {model} {policy}".endswith(tuple(given.only))
    }
    found = harness.kept_runs(jobs, RANKS, given.seeds, run=not given.kept)
    cells = {cell: {policy: found.get((*cell, policy)) for policy in POLICIES} for cell in CELLS}
    harness.report("safety", [row(*key, runs) for key, runs in cells.items() if any(runs.values())])


if __name__ == "__main__":
    main()
