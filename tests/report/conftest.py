import pytest

from tests.support.graphs import random_graph
from tests.support.runs import train_all

SNI = {"warmup": 8, "interval": 4, "ratio": 0.3, "forecaster": "trend", "drift": "none"}


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A folder of small runs, by name."""
    folder = tmp_path_factory.mktemp("runs")
    job = {"graph": random_graph(), "hidden": 8, "epochs": 30, "eval_every": 5, "ranks": 2}
    jobs = {
        "exact": job | {"halo": "exact", "trace": True},
        "sni": job | SNI | {"halo": "sni", "trace": True},
        "lone": job | {"ranks": 1, "graph": random_graph(seed=1)},
    }
    outcomes = train_all({name: each | {"out": folder / name} for name, each in jobs.items()})
    assert not any(outcome.error for outcome in outcomes.values())
    return folder
