"""Score against bytes for a GCN of width 64 on 4 ranks: the policies' tables in docs/scores.md.

    python -m benchmarks.policies [TABLE ...] [--seeds 3] [--kept]

Finished runs are kept (see `harness.kept_runs`). `--kept` only reports those that are there.
"""

import argparse
import statistics

from benchmarks import harness

RANKS = 4
RACE = [
    {"halo": name}
    for name in ("exact", "local", "stale", "pipelined", "sampled", "quantized", "sni", "corrected")
]
PAPER = {"halo": "sni", "drift": "none"}
FORECASTERS = [
    *(PAPER | {"forecaster": name} for name in ("hold", "trend", "holt")),
    *({"halo": f"benchmarks.forecasters:{name}"} for name in ("Arima", "Lstm")),
    {"halo": "sni", "forecaster": "hold"},
    {"halo": "sni"},
]
SMOOTH = [
    job | {"dropout": 0, "lr": 0.003}
    for job in (
        {"halo": "exact"},
        *(PAPER | {"ratio": 1, "forecaster": f} for f in ("hold", "trend", "trend-reuse", "auto")),
        {"halo": "sni", "forecaster": "hold"},
    )
]
DEFAULTS = [{"halo": "exact"}, {"halo": "corrected"}]
RATIOS = DEFAULTS + [{"halo": "corrected", "ratio": ratio} for ratio in (0.2, 0.1, 0.05)]
SPEED = [{"halo": "stale", "interval": 2}, {"halo": "sni", "halo_backward": "corrected"}]
TABLES = {  # each with its graphs and its jobs
    "race": (["blogcatalog"], RACE + SPEED),
    "forecasters": (["blogcatalog"], FORECASTERS),
    "smooth": (["blogcatalog"], SMOOTH),
    "ratios": (list(harness.CUTS)[:3], RATIOS),
}


def flags(job):
    settings = (
        f"--{name.replace('_', '-')} {value}" for name, value in job.items() if name != "halo"
    )
    return " ".join([job["halo"], *settings])


def row(graph, name, runs):
    sent = runs[0]["bytes"]
    return {
        "Graph": graph,
        "`--halo`": name,
        "Test score, %": harness.percent(runs),
        "Final loss": statistics.fmean(run["final_train_loss"] or float("nan") for run in runs),
        "Halo, MB": round(sent["halo"] / 1e6),
        "Times fewer": sent["halo_under_exact"] / sent["halo"] if sent["halo"] else "",
        "Warned": f"{sum(bool(run['warnings']) for run in runs)} of {len(runs)}",
    }


def plot(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = {"sni": "#0072b2", "corrected": "#d55e00"}
    points = {}
    for each in rows:
        score, _, spread = each["Test score, %"].partition(" ± ")
        if " " not in each["`--halo`"]:  # other settings would crowd the defaults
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
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kept", action="store_true")
    given = parser.parse_args()
    for name in given.tables:
        graphs, listed = TABLES[name]
        jobs = {(graph, flags(job)): (graph, job) for graph in graphs for job in listed}
        found = harness.kept_runs(jobs, RANKS, given.seeds, run=not given.kept)
        rows = [row(*key, runs) for key, runs in found.items() if runs]
        harness.report(f"policies-{name}", rows)
        if name == "race":
            plot(rows, harness.OUT / "score-vs-bytes.png")


if __name__ == "__main__":
    main()
