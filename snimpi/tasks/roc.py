"""The exact area under the ROC curve, by a sample sort: each rank counts one range of scores."""

import numpy as np
from scipy.special import softmax

from snimpi.backends.base import HostArray
from snimpi.tasks.totals import total
from snimpi.transport.communicator import Communicator

SCORES_AT_ONCE = 2**19  # on a rank, unless one class has more
SAMPLES_PER_RANK = 32
# The nodes that share a score. NumPy sorts complex keys by class (real), then score (imaginary).
TIE = np.dtype([("key", np.complex128), ("positives", np.int32), ("negatives", np.int32)])


def roc_auc(logits: HostArray, labels: HostArray, comm: Communicator) -> float | None:
    """Return the mean over the classes, each against the rest, that have both kinds of node."""
    classes = logits.shape[1]
    if labels.ndim == 2:
        scores, truths = logits, labels != 0
    elif classes == 2:
        scores, truths = np.diff(logits.astype(np.float64)), labels[:, None] == 1
    else:
        scores = softmax(logits.astype(np.float64), axis=1)
        truths = labels[:, None] == np.arange(classes)
    counts = total([len(truths), *truths.sum(0)], comm)
    positives, negatives = counts[1:], counts[0] - counts[1:]
    mixed = np.flatnonzero(positives * negatives)
    if not len(mixed):
        return None
    step = max(1, SCORES_AT_ONCE // max(comm.allgather(len(scores), "evaluation")))
    wins = []
    for batch in np.split(mixed, range(step, len(mixed), step)):
        ties = [_ties(place, scores[:, c], truths[:, c]) for place, c in enumerate(batch)]
        wins.append(_wins(_own_range(np.concatenate(ties), comm), negatives[batch], comm))
    return float(np.mean(np.concatenate(wins) / (positives * negatives)[mixed]))


def _ties(place: int, scores: HostArray, positive: HostArray) -> HostArray:
    """Count equal scores, so that a collapsed model does not send all nodes to one rank."""
    values, counts = np.unique(scores, return_counts=True)
    ties = np.empty(len(values), TIE)
    ties["key"].real, ties["key"].imag = place, values
    found = np.searchsorted(values, np.sort(scores[positive]))
    ties["positives"] = np.bincount(found, minlength=len(values))
    ties["negatives"] = counts - ties["positives"]
    return ties


def _own_range(ties: HostArray, comm: Communicator) -> HostArray:
    """Deal the ranks' sorted ties out, so that rank 0 has the lowest keys, and so on."""
    stride = max(1, int(total([len(ties)], comm)[0]) // (SAMPLES_PER_RANK * comm.size))
    # Staggered, or ranks with like scores would all offer the same few quantiles.
    offered = ties["key"][stride * comm.rank // comm.size :: stride]
    samples = np.sort(np.concatenate(comm.allgather(offered, "evaluation")))
    bounds = samples[np.arange(1, comm.size) * len(samples) // comm.size]
    runs = comm.alltoall(np.split(ties, np.searchsorted(ties["key"], bounds)), "evaluation")
    own: HostArray = np.concatenate(runs)
    return own[np.argsort(own["key"], kind="stable")]


def _wins(ties: HostArray, negatives: HostArray, comm: Communicator) -> HostArray:
    """Count each class's pairs in which a positive outscores a negative. A tie counts half."""
    keys, first = ties["key"], np.ones(len(ties), bool)
    first[1:] = keys[1:] != keys[:-1]
    starts = np.flatnonzero(first)
    winners, losers = (
        np.add.reduceat(ties[n], starts, 0, np.int64) for n in ("positives", "negatives")
    )
    places = keys.real[starts].astype(np.intp)
    on_lower_ranks = sum(comm.allgather(int(losers.sum()), "evaluation")[: comm.rank])
    of_earlier_classes = (negatives.cumsum() - negatives)[places]
    beaten = on_lower_ranks + losers.cumsum() - losers / 2 - of_earlier_classes
    return total(np.bincount(places, winners * beaten, len(negatives)), comm)
