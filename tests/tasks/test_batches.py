"""A task's loss and score for the logits of only some own rows."""

from types import SimpleNamespace

import numpy as np

from tests.support.launch import on_ranks

NODES, WIDTH = 30, 3


def test_a_batch_gives_what_a_split_of_just_its_nodes_gives():
    on_ranks(1, _compare_batches_with_splits)


def _compare_batches_with_splits():
    from snimpi.backends.cpu import CpuBackend
    from snimpi.tasks.base import Examples, TaskOptions
    from snimpi.tasks.table import TASKS
    from snimpi.transport.job import joined

    random = np.random.default_rng(0)
    labels = {
        "classes": random.integers(WIDTH, size=NODES, dtype=np.int32),
        "labels": random.integers(2, size=(NODES, WIDTH), dtype=np.uint8),
        "regression": random.normal(size=(NODES, WIDTH)).astype(np.float32),
    }
    logits, ids = random.normal(size=(NODES, WIDTH)).astype(np.float32), np.arange(NODES)
    batch, rest, sample = np.array([7, 2, 11]), np.r_[0:2, 3:7, 8:11, 12:20], np.array([28, 21, 25])
    manifest = SimpleNamespace(classes=WIDTH, train_nodes=20, valid_nodes=3, test_nodes=0)
    masks = {"train": ids < 20, "valid": np.isin(ids, sample), "test": ids < 0}
    with joined() as comm:
        for name, kind in TASKS.items():
            part = SimpleNamespace(labels=labels[name], node_ids=ids, **masks)
            task = kind(manifest, part, comm, CpuBackend(), TaskOptions())

            def loss(gradient, *rows_and_nodes, task=task):
                task.loss(gradient, out := np.ones(1, np.float32), Examples(*rows_and_nodes))
                return out[0], gradient

            whole, gradient = loss(logits.copy())
            own, own_gradient = loss(logits[batch], batch, 5)
            np.testing.assert_allclose(own_gradient * 5, gradient[batch] * 20, rtol=1e-5)
            others = loss(logits[rest], rest, 5)[0]
            np.testing.assert_allclose((own + others) * 5, whole * 20, rtol=1e-5)
            assert loss(logits[:0], batch[:0], 5)[0] == 0
            score = task.score(logits[sample], "valid", sample)
            np.testing.assert_allclose(score, task.score(logits, "valid"))
