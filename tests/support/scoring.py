"""The ranks' side of the tests of scores, apart so that they need not import scikit-learn."""

import tracemalloc

import numpy as np


def score_cases(cases):
    """Each case's scores and breakdown on 3 ranks, of which one is empty, and on rank 0 alone."""
    from mpi4py import MPI

    from snimpi.tasks import roc
    from snimpi.transport.job import joined

    with joined(MPI.COMM_SELF) as alone:
        on_one = [_scores(*case, slice(None), alone) for case in cases if not MPI.COMM_WORLD.rank]
    with joined() as comm:
        spread = _spread_of_roc_auc(comm)
        roc.SCORES_AT_ONCE = 1500  # so that 33 classes go in three batches
        shares = [np.split(np.arange(len(each[0])), [len(each[0]) // 3] * 2) for each in cases]
        on_three = [_scores(*c, s[comm.rank], comm) for c, s in zip(cases, shares, strict=True)]
    return {1: on_one, 3: on_three, "peaks": spread}


def _scores(outputs, labels, own, comm):
    from snimpi.tasks.classes import class_breakdown
    from snimpi.tasks.metric_names import CLASSIFICATION, REGRESSION
    from snimpi.tasks.metrics import METRICS
    from snimpi.tasks.regression import target_breakdown

    ids, outputs, labels = np.arange(len(labels))[own], outputs[own], labels[own]
    if labels.dtype == np.float32:
        names, more = REGRESSION, target_breakdown(outputs, labels, ids, comm)
    else:
        names, more = CLASSIFICATION, class_breakdown(outputs, labels, comm)
    return {name: METRICS[name](outputs, labels, comm) for name in names} | more


def _spread_of_roc_auc(comm):
    """This rank's peak memory for distinct scores, sorted ones, and equal ones."""
    from snimpi.tasks.metrics import METRICS

    rng, peaks = np.random.default_rng(comm.rank), []
    labels, scores = rng.integers(2, size=(30000, 1), dtype=np.uint8), rng.random((30000, 1))
    for each in (scores, scores + comm.rank, 0 * scores):
        tracemalloc.start()
        METRICS["roc_auc"](each.astype(np.float32), labels, comm)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return peaks
