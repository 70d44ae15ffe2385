"""Scores and their breakdown equal scikit-learn's, on one rank and on three."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from snimpi.tasks.metric_names import format_score
from tests.support.launch import on_ranks
from tests.support.scoring import score_cases


def class_cases():
    rng = np.random.default_rng(0)
    for nodes, classes in [(2, 2), (100, 2), (100, 5), (200, 33)]:
        tied = rng.integers(-2, 3, (nodes, classes))
        single = rng.integers(classes, size=nodes, dtype=np.int32)
        several = (rng.random((nodes, classes)) < 0.3).astype(np.uint8)
        single[:2], several[:2] = [0, 1], [[0], [1]]
        kinds = [tied, 0 * tied, rng.standard_normal(tied.shape)]
        for logits in kinds if nodes == 100 else kinds[2:]:
            yield from ((logits.astype(np.float32), labels) for labels in (single, several))
    logits[:, -1], several[:, -1] = -9, 0  # a class that is neither true nor predicted
    yield from ((logits.astype(np.float32), labels) for labels in (single % 7, several))


def target_cases():
    rng = np.random.default_rng(0)
    for shape in [(2, 1), (300, 1), (3000, 6)]:
        targets = (1e5 + rng.standard_normal(shape) * np.arange(1, shape[1] + 1)).astype(np.float32)
        yield targets + rng.standard_normal(shape), targets
    constant = np.full((50, 2), 0.1, np.float32)
    yield constant + np.array([0, 1]), constant


CLASSES, TARGETS = list(class_cases()), list(target_cases())
NO_NODES = [(outputs[:0], labels[:0]) for outputs, labels in CLASSES[:2]]


@pytest.fixture(scope="module")
def results():
    return on_ranks(3, score_cases, CLASSES + TARGETS + NO_NODES)


@pytest.fixture(params=[1, 3])
def found(request, results):
    return results[0][request.param]


def predicted(logits, labels):
    return logits > 0 if labels.ndim == 2 else logits.argmax(1)


def area(logits, labels):
    if labels.ndim == 1:
        chances = softmax(logits.astype(np.float64), 1)
        logits = chances if logits.shape[1] > 2 else logits - logits[:, ::-1]
        labels = np.eye(logits.shape[1])[labels]
    mixed = np.ptp(labels, axis=0) > 0
    return metrics.roc_auc_score(labels[:, mixed], logits[:, mixed])


def test_class_scores_match_with_ties_absent_classes_and_an_empty_rank(results):
    for one, three, (logits, labels) in zip(results[0][1], results[0][3], CLASSES, strict=False):
        chosen = predicted(logits, labels)
        expected = {
            "accuracy": metrics.accuracy_score(labels, chosen),
            "micro_f1": metrics.f1_score(labels, chosen, average="micro"),
            "macro_f1": metrics.f1_score(labels, chosen, average="macro", zero_division=0),
            "roc_auc": area(logits, labels),
        }
        for scores in (one, three):
            assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_per_class_scores_match_and_are_null_where_undefined(found):
    for scores, (logits, labels) in zip(found, CLASSES, strict=False):
        expected = metrics.precision_recall_fscore_support(
            labels, predicted(logits, labels), labels=range(logits.shape[1]), zero_division=np.nan
        )
        for name, values in zip(["precision", "recall", "f1", "support"], expected, strict=True):
            listed = [None if np.isnan(value) else value for value in values]
            assert scores["per_class"][name] == pytest.approx(listed)


def test_confusion_keeps_the_most_frequent_classes_and_lumps_the_rest(found):
    for scores, (logits, labels) in zip(found, CLASSES, strict=False):
        if labels.ndim == 2:
            assert "confusion" not in scores
            continue
        classes, width = scores["confusion"]["classes"], logits.shape[1]
        if width > 30:
            support = np.bincount(labels, minlength=width)
            assert (len(classes), classes[-1]) == (31, -1)
            assert support[classes[:-1]].min() >= np.delete(support, classes[:-1]).max()
        else:
            assert classes == list(range(width))
        lumped = (np.where(np.isin(each, classes), each, -1) for each in (labels, logits.argmax(1)))
        expected = metrics.confusion_matrix(*lumped, labels=classes)
        assert scores["confusion"]["counts"] == expected.tolist()


def test_regression_scores_match_far_from_zero_and_for_constant_targets(found):
    oracles = {
        "r2": metrics.r2_score,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
    }
    for scores, (values, targets) in zip(found[len(CLASSES) :], TARGETS, strict=False):
        for name, oracle in oracles.items():
            pair = targets.astype(np.float64), values
            assert scores[name] == pytest.approx(oracle(*pair))
            assert scores["per_target"][name] == pytest.approx(
                oracle(*pair, multioutput="raw_values")
            )


def test_sample_holds_real_pairs_from_all_over(found):
    for scores, (values, targets) in zip(found[len(CLASSES) :], TARGETS, strict=False):
        pairs = np.hstack([scores["sample"]["true"], scores["sample"]["predicted"]])
        place = {tuple(row): i for i, row in enumerate(np.hstack([targets[:, :4], values[:, :4]]))}
        places = [place[tuple(row)] for row in pairs]
        assert len(places) == min(500, len(values))
        if len(values) > 500:
            assert len(set(places)) == 500
            assert np.histogram(places, 5, (0, len(values)))[0].min() > 70


def test_no_nodes_give_no_score(found):
    for scores in found[-2:]:
        assert [scores[n] for n in ("accuracy", "micro_f1", "macro_f1", "roc_auc")] == [None] * 4


def test_every_rank_gets_the_same_and_the_sample_is_that_of_one_rank(results):
    assert results[0][3] == results[1][3] == results[2][3]
    one, three = ([each.get("sample") for each in results[0][ranks]] for ranks in (1, 3))
    assert one == three


def test_roc_auc_costs_each_rank_the_same_memory(results):
    peaks = np.array([each["peaks"] for each in results])
    assert (peaks.max(0) < 1.25 * peaks.min(0)).all()


def test_scores_read_as_percentages_or_in_their_units():
    scores = [("macro_f1", 0.80412), ("r2", -0.25), ("rmse", 123456.7), ("mae", 0.000123456)]
    assert [format_score(*s) for s in scores] == ["80.41%", "-0.2500", "123,457", "0.0001235"]
