"""What happens between epochs: callbacks, timed checkpoints, the records and the progress bar."""

import io
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest

import snimpi
from tests.cluster.support import SMALL, attempt, before_epoch, last_state, small_partition
from tests.support.launch import on_ranks
from tests.support.runs import read_run

JOB = {"epochs": 12, "halo": "exact"}
PAUSE = 0.05


class PrunedError(Exception):
    pass


class NotebookOutput(io.StringIO):
    __module__ = "ipykernel.iostream"


def callback_runs(graph):
    from mpi4py import MPI

    rank, lines, results = MPI.COMM_WORLD.rank, [], {}

    def on_last_rank(act):
        return (lambda line: act() if line["epoch"] == 5 else None) if rank == 2 else None

    def raising(name, error):
        def act():
            raise error

        try:
            snimpi.train(graph, out=name, callback=on_last_rank(act), **SMALL, **JOB)
        except Exception as caught:
            results[name] = type(caught).__name__, str(caught), caught is error

    attempt(graph, "whole", resume=True, callback=lambda line: lines.append(line) or 7, **JOB)
    results["stop"] = attempt(graph, "stop", callback=on_last_rank(lambda: True), **JOB)[0]
    results["six"] = attempt(graph, "six", **JOB | {"epochs": 6})[0]
    raising("pruned", PrunedError("enough"))
    raising("unpicklable", PrunedError(lambda: 0))
    attempt(graph, "pruned", resume=True, **JOB)
    results["no function"] = attempt(graph, "none", callback="f" if rank == 1 else None)[0]
    return results | {"lines": lines}


def timed_runs(graph):
    from snimpi.training import checkpoints, loop

    class Clock:
        """It stands still, but for one rank's jump."""

        now, perf_counter = 0, time.perf_counter

        @classmethod
        def monotonic(cls):
            return cls.now

    with patch.object(loop, "time", Clock), before_epoch(4, 1, lambda: setattr(Clock, "now", 601)):
        attempt(graph, "timed", checkpoint_every="10m", **JOB)
    attempt(graph, "untimed", **JOB)
    with patch.object(checkpoints, "save_arrays", wraps=checkpoints.save_arrays) as saves:
        for epochs in (3, 6):
            attempt(graph, "often", checkpoint_every=1, resume=True, epochs=epochs)
    return [call.args[0] for call in saves.call_args_list]


def watched_runs(graph):
    from snimpi.runs.folder import RunFolder

    opened, real_open, real_append = [], Path.open, RunFolder.append

    def counting(path, *arguments, **keywords):
        opened.append(path.name)
        return real_open(path, *arguments, **keywords)

    def slowly(*arguments, **keywords):
        time.sleep(PAUSE)
        real_append(*arguments, **keywords)

    with patch.object(Path, "open", counting), patch.object(RunFolder, "append", slowly):
        slow = attempt(graph, "slow", ranks=1, **JOB)[0]
    return opened.count("metrics.jsonl"), slow


def all_runs(graph, folder):
    with chdir(folder):
        with redirect_stdout(NotebookOutput()) as shown:  # before anything sets up logging
            snimpi.train(graph, out="notebook", **SMALL, **JOB)
        results = {"shown": shown.getvalue(), "watched": watched_runs(graph)}
        return results | callback_runs(graph) | {"saves": timed_runs(graph)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("epochs")


@pytest.fixture(scope="module")
def ranks(folder):
    return on_ranks(3, all_runs, small_partition(folder / "graph"), folder)


def test_every_ranks_callback_gets_the_lines_of_the_metrics(folder, ranks):
    expected = [line | {"out": "whole"} for line in read_run(folder / "whole").metrics]
    assert len(expected) == 12
    assert [each["lines"] for each in ranks] == [expected] * 3


def test_one_ranks_callback_ends_the_run_as_if_that_epoch_were_its_last(folder, ranks):
    for each in ranks:
        for key in ("status", "epochs", "best_epoch", "valid_score", "test_score"):
            assert each["stop"][key] == each["six"][key]
        assert "callback ended the run after 6" in each["stop"]["notes"][-1]
    assert "valid_score" in read_run(folder / "stop").metrics[-1]


def test_callbacks_exception_reaches_every_caller_and_the_run_can_go_on(folder, ranks):
    assert [each["pruned"] for each in ranks] == [
        ("PrunedError", "enough", r == 2) for r in range(3)
    ]
    assert [each["unpicklable"][0] for each in ranks] == ["RunError", "RunError", "PrunedError"]
    assert "on rank 2" in ranks[0]["unpicklable"][1]
    assert not (folder / "unpicklable/summary.json").exists()
    assert (folder / "unpicklable/checkpoints/epoch-000006").exists()
    assert last_state(folder / "pruned") == last_state(folder / "whole")


def test_callback_that_is_no_function_is_refused_on_every_rank(ranks):
    assert all("takes a function" in str(each["no function"]) for each in ranks)


def test_one_ranks_clock_makes_all_save_and_other_epochs_send_nothing_for_it(folder, ranks):
    saved = sorted(path.name for path in (folder / "timed/checkpoints").iterdir())
    assert saved == ["epoch-000005", "epoch-000012"]
    timed, plain = (
        [line["bytes"]["control"] for line in read_run(folder / name).metrics]
        for name in ("timed", "untimed")
    )
    assert [epoch for epoch in range(12) if timed[epoch] != plain[epoch]] == [5]


def test_no_checkpoint_is_written_under_a_name_that_another_had(ranks):
    folders = [path.parent for path in ranks[1]["saves"]]
    assert len(set(folders)) == len(folders) == 6


def test_metrics_file_stays_open_and_its_writing_counts_in_the_epochs_time(ranks):
    openings, summary = ranks[0]["watched"]
    assert openings <= 2
    assert summary["epoch_seconds"] > PAUSE


def test_notebook_shows_a_bar_on_the_first_rank(ranks):
    assert "12/12" in ranks[0]["shown"]
    assert "valid" in ranks[0]["shown"]
    assert ranks[1]["shown"] == ""
