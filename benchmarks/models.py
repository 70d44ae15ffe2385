"""GraphSAGE on Amazon Computers, beside its published score."""

from benchmarks.harness import over_seeds, percent, public_graph, report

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


if __name__ == "__main__":
    job = PUBLISHED_SETTINGS | {"graph": public_graph("amazon-computers", RANKS), "threads": 1}
    score = percent(over_seeds(job, RANKS, seeds=3))
    report("models-published", [{"model": "sage", "test": score, "published": f"{PUBLISHED}"}])
