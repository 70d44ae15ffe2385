"""Score against bytes for every policy, on 8 ranks at width 64: the tables of docs/scores.md.

    python -m benchmarks.policies [TABLE ...] [--seeds N] [--graphs NAME ...] [--only TEXT ...]

Each finished run is kept under build/benchmarks/runs/ and is not repeated: delete that folder after
changing the code. `--kept` runs nothing, and reports whichever runs are there.
"""

import argparse
import hashlib
import json
import statistics

from benchmarks import harness

RANKS = 8
METHODS = {"blogcatalog": "metis", "amazon-computers": "random", "coauthor-cs": "random"}
RACE = [
    {"halo": "exact"},
    {"halo": "local"},
    {"halo": "stale"},
    {"halo": "stale", "interval": "auto"},
    {"halo": "sni"},
    {"halo": "sni", "interval": "auto"},
    {"halo": "pipelined"},
    {"halo": "sampled"},
    {"halo": "quantized"},
    {"halo": "quantized", "bits": "auto"},
    {"halo": "corrected"},
    {"halo": "corrected", "ratio": 0.15},
]
SNI = [
    {"halo": "exact"},
    {"halo": "stale"},
    {"halo": "sni", "forecaster": "trend", "drift": "none"},
    {"halo": "sni", "drift": "mean"},
    {"halo": "sni", "forecaster": "hold"},
    {"halo": "sni"},
]
CHANGES = [
    {"dropout": 0},
    {"norm": "layer"},
    {"hidden": 256},
    {"layers": 6},
    {"lr": 0.003},
    {"lr": 0.03},
    {"epochs": 1000},
]
PUBLISHED = SNI[2]
PAPER = [
    {"halo": "exact"},
    PUBLISHED,
    *(PUBLISHED | {"ratio": ratio} for ratio in (0.05, 1)),
    *(PUBLISHED | {"interval": interval} for interval in (2, 10)),
    *(PUBLISHED | {"forecaster": name} for name in ("trend-reuse", "holt", "auto")),
    {"halo": "stale"},
    {"halo": "stale", "interval": 2},
    {"halo": "sni"},
    {"halo": "sni", "interval": 10},
    {"halo": "sni", "warmup": 0},
    *({"halo": halo, "lr": 0.03} for halo in ("exact", "sni")),
    *({"halo": "sni", "ranks": ranks} for ranks in (2, 4, 16)),
]
TABLES = {  # each with its graphs, its jobs and its seeds
    "corrected": (list(METHODS), [RACE[0], *RACE[-2:]], 5),
    "sni": (list(METHODS)[:2], SNI, 3),
    "race": (["blogcatalog"], RACE, 3),
    "settings": (
        ["blogcatalog"],
        [{"halo": halo} | change for change in CHANGES for halo in ("exact", "corrected")],
        3,
    ),
    "paper": (["blogcatalog"], PAPER, 3),
}


def flags(job):
    return " ".join([job["halo"], *(f"--{k} {v}" for k, v in job.items() if k != "halo")])


def kept_run(graph, job, seed):
    name = hashlib.sha256(json.dumps([graph, job, seed], sort_keys=True).encode()).hexdigest()
    return harness.OUT / "runs" / f"{name[:16]}.json"


def summaries(graph, job, seeds, run=True):
    """A job may name its own `ranks`."""
    paths = [kept_run(graph, job, seed) for seed in range(seeds)]
    missing = [seed for seed, path in enumerate(paths) if run and not path.exists()]
    if missing:
        job = dict(job)
        ranks = job.pop("ranks", RANKS)
        part = harness.public_graph(graph, ranks, METHODS[graph])
        jobs = [{"graph": part, "hidden": 64, "threads": 1, "seed": seed} | job for seed in missing]
        for seed, summary in zip(missing, harness.train_all(jobs, ranks), strict=True):
            paths[seed].parent.mkdir(parents=True, exist_ok=True)
            paths[seed].write_text(json.dumps(summary | {"metrics": None}))
    return [json.loads(path.read_text()) for path in paths if path.exists()]


def row(graph, job, runs):
    sent = runs[0]["bytes"]
    total = sum(sent[kind] for kind in ("halo", "weights", "evaluation", "setup"))
    losses = [run["final_train_loss"] or float("nan") for run in runs]
    return {
        "Graph": graph,
        "`--halo`": flags(job),
        "Seeds": len(runs),
        "Test score, %": harness.percent(runs),
        "Final training loss": statistics.fmean(losses),
        "Halo, MB": round(sent["halo"] / 1e6),
        "Times fewer": sent["halo_under_exact"] / sent["halo"] if sent["halo"] else "",
        "Total, MB": round(total / 1e6),
    }


def plot(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = {"sni": "#0072b2", "corrected": "#d55e00"}
    points = {}
    for each in rows:
        score, _, spread = each["Test score, %"].partition(" ± ")
        if "auto" not in each["`--halo`"]:  # they would crowd their fixed twins
            points[each["`--halo`"]] = each["Halo, MB"], float(score), float(spread or 0)
    for name, (size, score, spread) in points.items():
        if name in ("exact", "local"):
            axes.axhline(score, color="0.7", linewidth=0.8, linestyle="--", zorder=0)
        if name == "local":
            axes.annotate("local: no halo", (0.01, score + 0.3), xycoords=("axes fraction", "data"))
            continue
        colour = colours.get(name.split()[0], "0.35")
        axes.errorbar(size, score, spread, fmt="o", color=colour, linewidth=1)
        below = any(0.4 < x / size < 2.5 and 0 < y - score < 2 for x, y, _ in points.values())
        place = score - spread - 0.4 if below else score + spread + 0.4
        label = name.replace(" --", "\n--", 1)
        axes.text(size, place, label, ha="center", va="top" if below else "bottom", color=colour)
    axes.set(xscale="log", xlabel="Halo bytes in 200 epochs, MB", ylabel="Test accuracy, %")
    title = f"{rows[0]['Graph']}, {RANKS} ranks (bars: deviation over seeds)"
    axes.set_title(title, loc="left", fontsize=10)
    axes.margins(0.12, 0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="|".join(TABLES), default=list(TABLES))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--graphs", nargs="+", choices=METHODS)
    parser.add_argument("--only", nargs="+", help="jobs whose flags end in one of these")
    parser.add_argument("--kept", action="store_true")
    given = parser.parse_args()
    for name in given.tables:
        graphs, jobs, seeds = TABLES[name]
        rows = [
            row(graph, job, runs)
            for graph in given.graphs or graphs
            for job in jobs
            if flags(job).endswith(tuple(given.only or [""]))
            and (runs := summaries(graph, job, given.seeds or seeds, run=not given.kept))
        ]
        if rows:
            harness.report(f"policies-{name}", rows)
        if rows and name == "race":
            first = [each for each in rows if each["Graph"] == rows[0]["Graph"]]
            plot(first, harness.OUT / "score-vs-bytes.png")


if __name__ == "__main__":
    main()
