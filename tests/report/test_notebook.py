"""The example notebook runs in a real kernel, and ends in a plotted report."""

import json
import statistics

import nbformat
from nbclient import NotebookClient

from tests.support.launch import ROOT, TIMEOUT, environment


def test_notebook_goes_from_arrays_to_a_report(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    env = environment(IPYTHONDIR=str(tmp_path / "ipython"))
    client = NotebookClient(notebook, timeout=TIMEOUT, startup_timeout=TIMEOUT)
    client.execute(cwd=str(tmp_path), env=env)

    runs = sorted(tmp_path.glob("runs/notebook/gcn/*/summary.json"))
    scores = [json.loads(run.read_text())["test_score"] for run in runs]
    assert min(scores) > 0.5  # chance is a quarter
    assert notebook.cells[-3].outputs[-1].text.startswith(f"{scores[0]:.2%}")
    shown = notebook.cells[-1].outputs[-1].data["text/html"]
    assert f"{statistics.mean(scores):.2%} ± {statistics.stdev(scores):.2%}" in shown
    assert '<img alt="Confusion matrix" src="data:image/png' in shown
    assert "geology" in shown
    assert not (tmp_path / "report").exists()
