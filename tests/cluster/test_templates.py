"""Writing the templates out, and the sweep's file of runs."""

import os

import pytest

from snimpi import InputError
from snimpi.cli.sweep import read_sweep
from tests.releases.commands import run_commands
from tests.support.launch import ROOT


def test_templates_are_written_but_never_over_a_users_file(tmp_path):
    mine, link = tmp_path / "recipes/cora.toml", tmp_path / "recipes/reddit.toml"
    mine.parent.mkdir()
    mine.write_text("mine")
    link.symlink_to(tmp_path / "absent")
    (tmp_path / "file").touch()
    first, again, blocked = run_commands(
        tmp_path, ["templates", "templates --out .", "templates --out file"]
    ).values()
    assert (first[0], again[0], blocked[0]) == (0, 0, 2)
    assert (first[1].count("Kept your"), again[1].count("nothing new")) == (2, 3)
    assert (mine.read_text(), link.exists()) == ("mine", False)
    for home in ("jobs/slurm", "recipes", "examples"):
        for source in (path for path in (ROOT / home).iterdir() if path.is_file()):
            if (target := tmp_path / home / source.name) not in (mine, link):
                assert target.read_bytes() == source.read_bytes()
    assert os.access(tmp_path / "jobs/slurm/submit.sh", os.X_OK)


def read(folder, content):
    (folder / "runs.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sweep(folder / "runs.txt")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_split_as_by_a_shell_and_nothing_is_expanded(tmp_path, end):
    lines = [
        "\ufeff--lr 0.1\t--hidden=8  # it's small",
        "",
        "  # --lr 1",
        """--init "a # b.npz" --split run#2.npz""",
        "--init '$(touch made)' --split ../*",
    ]
    runs = read(tmp_path, end.join(lines))
    assert list(runs.values()) == [
        ["--lr", "0.1", "--hidden=8"],
        ["--init", "a # b.npz", "--split", "run#2.npz"],
        ["--init", "$(touch made)", "--split", "../*"],
    ]
    assert next(iter(runs)) == "lr_0.1_hidden=8"
    assert not any(set(name) & set("/$* ") for name in runs)
    assert read(tmp_path, end.join(lines[:2:-1])).keys() < runs.keys()  # names outlive an edit


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("--lr 1\n--init 'a", "line 2 has an open quote"),
        ("--lr 1 \\\n--hidden 8", "line 1 has an open quote, or ends in a backslash"),
        ("snimpi train --lr 1", "no flag"),
        ("--out=x", "sets --out"),
        ("--lr 1\n--lr  1", "line 2 repeats"),
        ("# none\n", "lists no run"),
        ("--lr 1".encode("utf-16"), "UTF-8"),
        ("--lr 1".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_bad_file_is_refused_by_its_line(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, content)
