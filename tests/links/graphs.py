"""Small graphs with held-out edges, as tables."""

import numpy as np

USERS, ITEMS, ENTITIES = 40, 50, 45
RELATIONS = ("knows", "likes", "owns")


def ratings(seed=0):
    """Distinct (user, item) pairs by split. A user prefers the items of its own group."""
    rng = np.random.default_rng(seed)
    alike = np.arange(USERS)[:, None] % 4 == np.arange(ITEMS) % 4
    pairs = np.argwhere(rng.random(alike.shape) < np.where(alike, 0.8, 0.03))
    return _split(pairs, rng)


def triples(seed=0):
    """Distinct (head, tail, relation) by split. The head is the lower number."""
    rng = np.random.default_rng(seed)
    found = np.argwhere(rng.random((ENTITIES, ENTITIES, len(RELATIONS))) < 0.12)
    return _split(found[found[:, 0] < found[:, 1]], rng)


def _split(edges, rng):
    role = rng.permutation(len(edges)) % 8
    return {"train": edges[role > 1], "valid": edges[role == 0], "test": edges[role == 1]}


def write(path, edges):
    if edges.shape[1] == 2:
        lines = ["user_id,item_id", *(f"{user},{item}" for user, item in edges)]
    else:
        lines = ["head,relation,tail", *(f"{h},{RELATIONS[r]},{t}" for h, t, r in edges)]
    path.write_text("\n".join(lines) + "\n")
    return str(path)


def job(folder, name, edges, **options):
    """Write the splits' tables, and return the keywords of `train` for them."""
    files = {split: write(folder / f"{name}-{split}.csv", each) for split, each in edges.items()}
    held_out = {f"{split}_edges": file for split, file in files.items() if split != "train"}
    settings = {"task": "link", "model": "lightgcn", "hidden": 8, "layers": 2, "negatives": 5}
    return {"graph": files["train"], **held_out, **settings, "epochs": 4, "ranks": 1} | options
