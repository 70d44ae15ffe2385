"""Ids that look like a spreadsheet's formulas stay apart in a CSV, and read back as they were."""

import csv
from contextlib import chdir
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import snimpi
from snimpi.graph.spelling import guarded, unguarded
from tests.support.launch import on_ranks

IDS = ["=1", "'=1", "''=1", "'a", "@b", "-1", "'-1", "c"]
LABELS = ["=x", "'=x"] * 4


@settings(derandomize=True, deadline=None)
@given(st.text("'=+-@1.a ", max_size=5))
def test_guard_can_be_undone_and_leaves_no_formula(cell):
    assert unguarded(guarded(cell)) == cell
    assert not guarded(cell).lstrip().startswith(("=", "@"))


def write(name, rows):
    with open(name, "w", newline="") as file:  # noqa: PTH123
        csv.writer(file).writerows(rows)


def round_trip(folder):
    with chdir(folder):
        write("edges.csv", [["source", "target"], *pairwise(IDS)])
        write("nodes.csv", [["id", "label", "a"], *zip(IDS, LABELS, [0.5, 1.5] * 4, strict=True)])
        snimpi.train("edges.csv", nodes="nodes.csv", hidden=4, epochs=1, out="run")
        snimpi.predict("run", "edges.csv", "out.csv", nodes="nodes.csv", truth=True)
        cells = [row[0] for row in csv.reader((folder / "out.csv").read_text().splitlines())]
        found = {"cells": cells[1:], "whole": snimpi.predict("run", "edges.csv", nodes="nodes.csv")}
        for name, ids in [("as written", cells), ("as in the graph", IDS)]:
            write("ids.txt", zip(ids, strict=True))
            found[name] = snimpi.predict("run", "edges.csv", nodes="nodes.csv", only="ids.txt")
        table = {"nodes": "out.csv", "label_column": "true_label", "feature_columns": "prob*"}
        snimpi.train("edges.csv", **table, hidden=4, epochs=1, out="second")
        return found | {"second": snimpi.predict("second", "edges.csv", **table, truth=True)}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return on_ranks(1, round_trip, tmp_path_factory.mktemp("formulas"))[0]


def test_no_two_ids_share_a_cell(found):
    assert sorted(found["cells"]) == sorted(["'=1", "''=1", "'''=1", "'a", "'@b", "-1", "'-1", "c"])


def test_list_of_ids_may_come_from_the_csv_or_from_the_graph(found):
    assert list(found["as written"]["node"]) == list(found["whole"]["node"])
    assert list(found["as in the graph"]["node"]) == IDS


def test_predictions_serve_as_a_node_table(found):
    second = dict(zip(found["second"]["node"], found["second"]["true_label"], strict=True))
    assert second == dict(zip(IDS, LABELS, strict=True))
