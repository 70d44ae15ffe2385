"""Replay's figures against NumPy, against training itself, and on made-up trajectories."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

from snimpi import InputError
from snimpi.report.replay import Grid, replay
from snimpi.runs.trace import layout
from tests.support.launch import snimpi

STREAM = "layer1-forward"


def read(run, name):
    with h5py.File(run / "trace" / "index.h5") as trace:
        return trace["streams"][STREAM][name][:].astype(np.float64)


def trial(result, interval, forecaster, ratio=None):
    wanted = {"interval": interval, "forecaster": forecaster, "ratio": ratio}
    return next(t for t in result["streams"][STREAM]["grid"] if wanted.items() <= t.items())


def made_up(folder, true, epochs=None):
    traced = layout.Traced(true.shape[2], {"node_id": [0, 1], "least_ratio": [0.25, 0.75]})
    notes = {"own_rows": False, "config": {"halo": "exact", "dropout": 0, "input_dropout": 0}}
    epochs = list(epochs or range(len(true)))
    piece = layout.new_piece({STREAM: traced}, "")
    for place, (epoch, rows) in enumerate(zip(epochs, true, strict=True)):
        layout.put(piece, place, {"epoch": epoch, f"streams/{STREAM}/true": rows})
    index = layout.Index([{STREAM: traced}], "", notes, epochs, [[True]] * len(epochs))
    layout.save(piece, folder / "rank-0.h5")
    layout.save(index.image(), folder / "index.h5")
    return folder


def parabola(epochs):
    return np.arange(epochs)[:, None, None] ** 2 * np.array([[[3.0, 4.0], [0.0, 1.0]]])


def test_error_of_hold_is_what_numpy_computes(runs, tmp_path):
    done = snimpi("replay", runs / "exact", "--out", tmp_path / "replay.json")
    assert "open-loop" in done.stdout, done.stderr
    assert "warning" not in done.stdout
    held = trial(json.loads((tmp_path / "replay.json").read_text()), 5, "hold")

    true = read(runs / "exact", "true")
    epoch = np.arange(20, len(true))
    staleness = (epoch - 19) % 5
    for chosen, reported in [
        (staleness > 0, held["error"]),
        *((staleness == n, error) for n, error in enumerate(held["error_by_staleness"], 1)),
    ]:
        now, then = true[epoch[chosen]], true[(epoch - staleness)[chosen]]
        assert reported == pytest.approx(np.linalg.norm(then - now) / np.linalg.norm(now), 1e-6)


def test_replay_of_a_runs_own_settings_gives_the_error_that_it_had(runs, caplog):
    result = replay(
        runs / "sni", Grid(warmup=8, intervals=[4], ratios=[0.3], forecasters=["trend"])
    )
    assert "not a trace of an exact run" in caplog.text
    skipped = read(runs / "sni", "exchanged") == 0
    true, used = (read(runs / "sni", name)[skipped] for name in ("true", "used"))
    expected = np.linalg.norm(used - true) / np.linalg.norm(true)
    assert trial(result, 4, "trend", 0.3)["error"] == pytest.approx(expected, 1e-6)


def test_parabola_has_its_epsilon_and_mostly_breaks_the_bound(tmp_path):
    result = replay(made_up(tmp_path, parabola(16)), Grid(warmup=1, intervals=[3], ratios=[1.0]))
    assert result["streams"][STREAM]["epsilon"] == pytest.approx(10)
    # Held from epoch t, a row is off by (2tΔ + Δ²) ε / 2: within the bound only from t = 0.
    assert trial(result, 3, "hold")["bound_holds_per_row"] == pytest.approx(1 / 5)


def test_autoregressive_fit_finds_a_law_that_holding_misses(tmp_path):
    growing = 1.1 ** np.arange(16)[:, None, None] * np.array([[[3.0, 4.0], [0.0, 1.0]]])
    result = replay(made_up(tmp_path, growing), Grid(warmup=4, intervals=[3], ratios=[1.0]))
    assert trial(result, 3, "autoregressive", 1)["error"] < 1e-6
    assert trial(result, 3, "hold")["error_by_staleness"] == pytest.approx([1 / 11, 21 / 121], 1e-5)


def test_suggestion_is_the_longest_interval_within_the_tolerance(tmp_path):
    rows = (100 + np.arange(13))[:, None, None] * np.ones((1, 2, 2))
    trace, grid = (
        made_up(tmp_path, rows),
        Grid(warmup=1, intervals=[2, 4, 12], ratios=[1.0], forecasters=["hold"]),
    )
    assert replay(trace, replace(grid, tolerance=0.03))["suggested"]["interval"] == 4
    assert replay(trace, replace(grid, tolerance=0.001))["suggested"] is None


def test_longest_stretch_of_a_trace_with_gaps_is_replayed(tmp_path):
    trace = made_up(tmp_path, parabola(8), [0, 1, 5, 6, 7, 8, 9, 20])
    assert replay(trace, Grid(warmup=2))["epochs"] == [5, 9]
    with pytest.raises(InputError, match="5 consecutive epochs"):
        replay(trace, Grid())


def test_diverged_trace_is_refused(tmp_path):
    rows = parabola(5)
    rows[3, 0, 0] = np.inf
    with pytest.raises(InputError, match="not finite in epoch 3"):
        replay(made_up(tmp_path, rows), Grid(warmup=1))


def test_what_is_no_whole_trace_is_refused_by_name(runs, tmp_path):
    copy = shutil.copytree(runs / "exact" / "trace", tmp_path / "copy")
    (copy / "rank-1.h5").unlink()
    for path, words in [
        (copy, r"rank-1\.h5 cannot be read"),
        (copy / "rank-0.h5", "one rank's file"),
        (runs / "lone", "holds no trace"),
        (runs / "lone" / "model.npz", "cannot be read"),
    ]:
        with pytest.raises(InputError, match=words):
            replay(path, Grid())


@pytest.mark.parametrize(
    "setting", [{"intervals": [3, 1]}, {"ratios": [0]}, {"forecasters": ["x"]}]
)
def test_a_bad_value_in_a_list_is_refused_by_its_flag(setting):
    with pytest.raises(InputError, match=f"--{min(setting)} takes"):
        Grid(**setting)
