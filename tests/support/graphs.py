"""Small seeded graphs under PyG's names."""

import numpy as np


def random_graph(nodes=150, degree=6, features=12, classes=4, seed=0, density=1.0):
    """Directed, with repeats and loops. Edges and features both tell something of the class."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    source = rng.integers(nodes, size=nodes * degree)
    alike = (source + classes * rng.integers(nodes, size=len(source))) % max(
        1, nodes - nodes % classes
    )
    target = np.where(rng.random(len(source)) < 0.6, alike, rng.integers(nodes, size=len(source)))
    x = rng.standard_normal((classes, features))[y] * 0.5 + rng.standard_normal((nodes, features))
    role = rng.permutation(nodes) % 5
    return {
        "edge_index": np.stack([source, target]),
        "x": (x * (rng.random(x.shape) < density)).astype(np.float32),
        "y": y,
        "train_mask": role < 3,
        "val_mask": role == 3,
        "test_mask": role == 4,
    }
