"""A tiny typed graph as tables: authors and papers with features of their own, and bare venues."""

import os

import numpy as np

COUNTS = {"author": 36, "paper": 30, "venue": 4}
ENDS = {
    "appears_in": ("paper", "venue"),
    "reviews": ("author", "paper"),
    "writes": ("author", "paper"),
}
_rng = np.random.default_rng(0)
LABELS = np.arange(36) % 3
FEATURES = {
    "author": _rng.normal(size=(36, 4)).round(2),
    "paper": _rng.normal(size=(30, 3)).round(2),
}
TRAIN = np.arange(36) < 24
# Each edge type's pairs. An author may both write and review a paper.
PAIRS = {
    name: np.argwhere(_rng.random((COUNTS[source], COUNTS[target])) < 0.15)
    for name, (source, target) in ENDS.items()
}


def write_table(path, header, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
    return path


def write_library(folder, edge_types=tuple(ENDS), unit=1, origin=0):
    """Return the `graph` and `nodes` of a job. `unit` and `origin` rescale the papers' features."""
    splits = ["train"] * 24 + ["valid"] * 6 + ["test"] * 6
    authors = zip(range(36), LABELS, splits, *FEATURES["author"].T, strict=True)
    papers = zip(range(30), *(origin + unit * FEATURES["paper"].T), strict=True)
    return {
        "graph": [
            write_table(folder / f"{name}.csv", [f"{end}_id" for end in ENDS[name]], PAIRS[name])
            for name in edge_types
        ],
        "nodes": [
            write_table(folder / "author.csv", ["id", "label", "split", *"abcd"], authors),
            write_table(folder / "paper.csv", ["id", *"uvw"], papers),
        ],
    }


def predictions(run, source):
    import snimpi

    os.chdir(run.parent)  # where the partition goes
    return [snimpi.predict(run, only=only, **source) for only in (None, ["author-7", "venue-1"])]
