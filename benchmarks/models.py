"""Scores of the models on public graphs: beside a published figure, and under each policy."""

import argparse
from statistics import fmean

from benchmarks.harness import percent, public_graph, report, train_all

RANKS = 4
PUBLISHED = 93.25  # Luo, Shi and Wu 2024: GraphSAGE on Amazon Computers
PUBLISHED_SETTINGS = {
    "model": "sage",
    "layers": 4,
    "hidden": 64,
    "norm": "layer",
    "dropout": 0.3,
    "lr": 0.001,
    "weight_decay": 5e-5,
    "epochs": 1000,
    "halo": "exact",
}
MODELS = {
    "sage": {"model": "sage"},
    "gat": {"model": "gat", "heads": 4, "norm": "layer", "residual": True},
    "decoupled": {"model": "decoupled"},
    "gcn-4": {"layers": 4, "norm": "layer", "residual": True},
    "gcn-6": {"layers": 6, "norm": "layer", "residual": True},
}


def over_seeds(job, arguments):
    shortened = {"epochs": arguments.epochs} if arguments.epochs else {}
    jobs = [job | shortened | {"seed": seed, "threads": 1} for seed in range(arguments.seeds)]
    return train_all(jobs, RANKS)


def published(arguments):
    job = PUBLISHED_SETTINGS | {"graph": public_graph("amazon-computers", RANKS)}
    score = percent(over_seeds(job, arguments))
    report("models-published", [{"model": "sage", "test": score, "published": f"{PUBLISHED}"}])


def policies(arguments):
    rows, graph = [], public_graph("blogcatalog", RANKS)
    for name in arguments.models:
        for policy in arguments.policies:
            if (name, policy) == ("decoupled", "local"):
                continue
            runs = over_seeds(
                MODELS[name] | {"graph": graph, "hidden": 64, "halo": policy}, arguments
            )
            halo, weights = (
                fmean(run["bytes"][key] for run in runs) for key in ("halo", "weights")
            )
            rows.append(
                {
                    "model": name,
                    "policy": policy,
                    "test": percent(runs),
                    "final loss": fmean(run["final_train_loss"] for run in runs),
                    "halo MB": f"{halo / 1e6:.1f}",
                    "halo and weights MB": f"{(halo + weights) / 1e6:.1f}",
                }
            )
    report("models-policies", rows)


if __name__ == "__main__":
    tables = {"published": published, "policies": policies}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--policies", nargs="+", default=["exact", "local", "sni", "corrected"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="shorten the runs, for a quick trial")
    given = parser.parse_args()
    for table in given.tables:
        tables[table](given)
