"""Scores over several ranks equal scikit-learn's."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from tests.support.launch import on_ranks
from tests.support.scoring import score_cases


def cases():
    rng = np.random.default_rng(0)
    for nodes, classes in [(7, 2), (200, 2), (200, 5)]:
        logits = rng.integers(-2, 3, (nodes, classes)).astype(np.float32)  # many ties
        yield logits, (np.arange(nodes) % classes).astype(np.int32)
        yield (
            logits,
            np.vstack(
                [rng.random((nodes - 2, classes)) < 0.3, [[0] * classes, [1] * classes]]
            ).astype(np.uint8),
        )


def expected(logits, labels):
    if labels.ndim == 2:
        predicted, area = logits > 0, metrics.roc_auc_score(labels, logits)
    elif logits.shape[1] == 2:
        predicted, area = (
            logits.argmax(1),
            metrics.roc_auc_score(labels, logits[:, 1] - logits[:, 0]),
        )
    else:
        probabilities = softmax(logits.astype(np.float64), 1)
        predicted, area = (
            logits.argmax(1),
            metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        )
    return {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "micro_f1": metrics.f1_score(labels, predicted, average="micro"),
        "roc_auc": area,
    }


def test_scores_match_scikit_learn_with_ties_and_an_empty_rank():
    listed = list(cases())
    for scores in on_ranks(3, score_cases, listed):
        for found, case in zip(scores, listed, strict=True):
            assert found == pytest.approx(expected(*case), abs=1e-12)
