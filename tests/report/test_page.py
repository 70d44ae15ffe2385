"""The report shows the runs' own figures, keeps their names text, and needs no other file."""

import base64
import json
import shutil
from html.parser import HTMLParser

import h5py
import numpy as np
import pytest

from snimpi import InputError
from snimpi.report import costs, curves
from snimpi.report.page import SECTIONS, report
from snimpi.report.runs import read_runs
from tests.support.launch import finish, start
from tests.support.runs import read_run

AWKWARD = "_<img src=x onerror=alert(1)> $\\nope{$ {{7*7}} &amp; 试验"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.addresses = "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_page_is_whole_and_keeps_names_text(runs, tmp_path):
    awkward = shutil.copytree(runs / "sni", tmp_path / AWKWARD)
    script = "import sys; sys.modules['mpi4py.MPI'] = None; import snimpi.cli.main as m; m.main()"
    done = finish(start(["-c", script, "report", runs / "exact", awkward], cwd=tmp_path))
    assert (done.returncode, done.stderr) == (0, "")  # and without MPI, as on a login node

    page = Page(tmp_path / "report" / "report.html")
    assert f". {AWKWARD}" in page.text
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    for section in (each for each in SECTIONS if each.name != "predicted"):
        png = (tmp_path / "report" / f"{section.name}.png").read_bytes()
        assert f"data:image/png;base64,{base64.b64encode(png).decode()}" in page.addresses
    summary = json.loads((awkward / "summary.json").read_text())
    assert f"{summary['test_score']:.2%}" in page.text
    assert f"{summary['bytes']['halo'] / summary['bytes']['halo_under_exact']:.2%}" in page.text


def test_plots_show_the_runs_figures(runs):
    loaded, metrics = read_runs([runs / "sni"]), read_run(runs / "sni").metrics
    scored = [(r["epoch"] + 1, r["valid_score"]) for r in metrics if "valid_score" in r]
    np.testing.assert_array_equal(curves.scores(loaded).axes[0].lines[0].get_xydata(), scored)
    bars = costs.time_split(loaded).axes[0].patches
    mean = np.mean([record["seconds"] for record in metrics[2:]])
    assert sum(bar.get_width() for bar in bars) == pytest.approx(mean)

    with h5py.File(runs / "sni" / "trace" / "index.h5") as trace:
        true, used = (trace["streams/layer1-forward"][name][9] for name in ("true", "used"))
    by_epoch, by_staleness = curves.forecast_errors(loaded).axes[:2]
    expected = np.linalg.norm(used - true) / np.linalg.norm(true)
    assert by_epoch.lines[0].get_ydata()[9] == pytest.approx(expected, 1e-5)
    assert by_staleness.lines[0].get_xdata().tolist() == [1, 2, 3]
    (name,) = by_epoch.figure.legends[0].get_texts()
    assert f"{loaded[0].facts['test_score']:.2%}" in name.get_text()


def test_unfinished_runs_and_other_graphs_are_marked(runs, tmp_path, caplog):
    killed = shutil.copytree(runs / "exact", tmp_path / "killed")
    (killed / "summary.json").unlink()
    (killed / "trace" / "rank-0.h5").write_bytes(b"")
    (killed / "metrics.jsonl").write_text('{"epoch": 0, "lo')
    text = Page(report([killed, runs / "lone"], tmp_path / "out").path).text
    for words in ("unfinished", "did not all train on the same graph", "needs a run with --trace"):
        assert words in text
    assert "a trace is left out" in caplog.text


def test_folder_that_is_no_run_is_refused(runs, tmp_path):
    with pytest.raises(InputError, match="is not a run"):
        report([runs / "sni" / "trace"], tmp_path / "out")
    assert not (tmp_path / "out").exists()
