"""Repeats, folders of runs, the scores by class or target, and damaged files."""

import json
import shutil

import numpy as np
import pytest

import snimpi
from snimpi import InputError
from snimpi.report import costs, curves, page, predictions
from snimpi.report.runs import groups_of, read_runs
from tests.report.test_page import AWKWARD, Page


@pytest.fixture
def variant(runs, tmp_path):
    """Makes a copy of a run, with other settings, graph facts and results."""

    def make(name, config=(), graph=(), **results):
        folder = shutil.copytree(runs / "lone", tmp_path / name)
        summary = json.loads((folder / "summary.json").read_text())
        summary["config"].update(config)
        summary["graph"].update(graph)
        (folder / "summary.json").write_text(json.dumps(summary | results))
        return folder

    return make


@pytest.fixture
def text_of(monkeypatch, tmp_path):
    """The page's text, without the plots, which take most of the time."""
    monkeypatch.setattr(page, "SECTIONS", [])
    return lambda *runs: Page(snimpi.report(runs, tmp_path / "report").path).text


def test_only_seed_and_split_may_differ_within_a_row(variant, text_of, tmp_path):
    scores = [0.5, 0.6, 0.85, 0.7]
    for place, score in enumerate(scores):
        split, seed = divmod(place, 2)
        repeat = {"split_index": split, "seed": seed}, {"fingerprint": str(split)}
        variant(f"all/sage/split-{split}-seed-{seed}", *repeat, test_score=score)
    variant("all/sage/late", {"split_index": 0, "seed": 9}, {"fingerprint": "0"}, status="diverged")
    text = text_of(tmp_path / "all")
    assert f"{np.mean(scores):.2%} ± {np.std(scores, ddof=1):.2%} (of 4)" in text
    assert "do not compare" not in text

    variant("all/other/lr", {"lr": 0.5})
    variant("all/other/ranks", ranks=3)
    variant("all/other/twin", {"split_index": 0, "seed": 0})
    loaded = read_runs([tmp_path / "all/sage", tmp_path / "all"])
    named = [(group[0].name, len(group)) for group in groups_of(loaded)]
    assert named == [("sage", 5), ("lr", 1), ("ranks", 1), ("twin", 1)]
    assert "do not compare" in text_of(tmp_path / "all")
    plot = curves.scores(loaded)
    assert (len(plot.axes[0].lines), len(plot.legends[0].get_texts())) == (8, 4)
    first, second, *_ = costs.time_split(loaded).axes[0].containers[0]
    assert first.get_width() == pytest.approx(second.get_width())  # a mean, not a sum


def test_limit_counts_rows_and_not_repeats(variant, tmp_path):
    for number in range(65):
        variant(f"seeds/seed-{number}", {"seed": number})
        variant(f"rates/{number}", {"lr": number}, valid_score=number / 100)
    loaded = read_runs([tmp_path / "seeds"])
    assert [run.facts["config"]["seed"] for run in loaded] == list(range(65))
    assert [int(run.name) for run in read_runs([tmp_path / "rates"])] == list(range(64, 0, -1))
    variant("rates/other graph", graph={"fingerprint": "other"})
    with pytest.raises(InputError, match="at most 64 runs, not 66"):
        read_runs([tmp_path / "rates"])


@pytest.mark.parametrize(("metric", "order"), [("accuracy", "bcad"), ("rmse", "acbd")])
def test_rows_are_ranked_by_mean_validation_score(variant, text_of, tmp_path, metric, order):
    for lr, (name, scores) in enumerate({"a": [0.9, 0.1], "b": [0.7], "c": [0.6]}.items()):
        for seed, score in enumerate(scores):
            results = {"metric": metric, "valid_score": score, "test_score": 1 - score}
            variant(
                f"all/{name}/{seed}" if scores[1:] else f"all/{name}",
                {"lr": lr, "seed": seed},
                **results,
            )
    variant("all/d", {"lr": 9}, metric=metric, valid_score=0.65, status="diverged")
    rows = groups_of(read_runs([tmp_path / "all"]))
    assert "".join(group[0].name for group in rows) == order
    assert f"best by validation is 1. {order[0]}," in text_of(tmp_path / "all")
    variant("all/e", metric="macro_f1")
    assert "best by validation" not in text_of(tmp_path / "all")


def test_one_point_is_a_sixth_of_the_close_up(runs):
    loaded = read_runs([runs / "lone"])
    for record, score in zip(loaded[0].metrics[4::5], [0.1, 0.5, 0.8, 0.9, 0.91, 0.9], strict=True):
        record["valid_score"] = score
    whole, _, close, _ = curves.scores(loaded).axes  # one rank sends no bytes to plot against
    low, high = close.get_ylim()
    assert whole.get_ylim()[0] < 0.1
    assert low < 0.9 < 0.91 < high < low + 0.06


def test_classes_are_pooled_over_repeats_and_their_names_stay_text(variant, tmp_path):
    names = {"label_names": [AWKWARD, "$a$", 7, "rare"]}
    confusions = [([0, 1, 2], np.arange(9)), ([1, 0, -1], 10 * np.arange(9))]
    for seed, (classes, counts) in enumerate(confusions):
        scores = {name: [0.2 + seed / 5, 1, 0, None] for name in ("precision", "recall", "f1")}
        variant(
            f"all/{seed}",
            {"seed": seed},
            names,
            per_class=scores | {"support": [5, 4, 3, 0]},
            confusion={"classes": classes, "counts": counts.reshape(3, 3).tolist()},
        )
    loaded = read_runs([tmp_path / "all"])
    (table,) = predictions.tables(loaded)
    assert table.rows[::3] == [[AWKWARD, *["30.00%"] * 3, "5"], ["rare", "–", "–", "–", "0"]]
    panel = predictions.confusion(loaded).axes[0]
    assert [int(each.get_text()) for each in panel.texts] == [40, 31, 52, 13, 4, 25, 76, 67, 88]
    assert [each.get_text() for each in panel.get_yticklabels()][1:] == ["$a$", "(others)"]
    shown = snimpi.report(tmp_path / "all")
    assert (shown.path, "<img src=x" in shown.html) == (None, False)


def test_regression_is_shown_in_its_own_units(variant, text_of):
    sample = {"true": [[1, 10], [2, 20]], "predicted": [[1.5, 11], [2.5, 19]]}
    run = variant(
        "prices",
        graph={"classes": 2, "label_names": ["price", "size"]},
        metric="rmse",
        test_score=1234.4,
        per_target={"r2": [0.5, None], "rmse": [2.5, 3], "mae": [2, 1]},
        sample=sample,
        per_class=None,
        confusion=None,
    )
    loaded = read_runs([run])
    size = predictions.predicted_against_true(loaded).axes[1]
    assert size.lines[0].get_xydata().tolist() == [[10, 11], [20, 19]]
    assert curves.scores(loaded).axes[0].get_ylabel() == "validation rmse, lower is better"
    assert predictions.tables(loaded)[0].rows[0] == ["price", "0.5000", "2.5", "2"]
    assert all(words in text_of(run) for words in ("1,234", "2 target(s)"))


@pytest.mark.parametrize(
    "damage",
    [
        {"per_class": {"f1": [1]}},
        {"confusion": {"classes": [0, 9], "counts": [[1, 2], [3, 4]]}},
        {"sample": {"true": [[1]], "predicted": [["1"]]}},
        {"baseline_score": "high"},
        {"halo_bytes_by_pair": [[1, 2], [3]]},
    ],
)
def test_damaged_result_is_named(variant, damage):
    with pytest.raises(InputError, match=f"`{min(damage)}` is missing or wrong"):
        read_runs([variant("run", **damage)])


def test_damaged_lines_of_metrics_are_left_out(variant, caplog):
    path = variant("run") / "metrics.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    damages = [{"time": None}, {"time": {"dense": "1"}}, {"bytes": {}}, {"loss": "low"}]
    damages += [{"valid_score": [1]}, {"bytes": records[0]["bytes"] | {"weights": None}}]
    for record, damage in zip(records, damages, strict=False):
        record |= damage
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert read_runs([path.parent])[0].metrics == records[6:]
    assert "6 damaged line(s)" in caplog.text


@pytest.mark.parametrize("runs_given", [[], None, 3, {"test_score": 1}])
def test_what_is_no_run_is_refused(runs_given):
    with pytest.raises(InputError, match="A report"):
        snimpi.report(runs_given)
