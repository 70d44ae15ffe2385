"""Kipf and Welling's GCN on Cora, which they published at 81.5%, on 4 ranks over 10 seeds."""

import tomllib

from benchmarks.harness import ROOT, over_seeds, percent, public_graph, report


def main():
    recipe = tomllib.loads((ROOT / "recipes/cora.toml").read_text())
    job = {name.replace("-", "_"): value for name, value in recipe.items()}
    runs = over_seeds(job | {"graph": public_graph("cora", 4)}, ranks=4, seeds=10)
    report("cora", [{"graph": "cora", "test accuracy": percent(runs)}])


if __name__ == "__main__":
    main()
