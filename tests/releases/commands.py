"""Many commands in one process, since each start takes a second."""

import contextlib
import io
import runpy
import shlex
import sys

from tests.support.launch import on_ranks


def run_commands(folder, lines):
    """The status, the output and the message of each command line, run in `folder` on one rank."""
    return dict(zip(lines, on_ranks(1, _run_all, folder, lines)[0], strict=True))


def _run_all(folder, lines):
    with contextlib.chdir(folder):
        return [run_command(line) for line in lines]


def run_command(line):
    sys.argv = ["snimpi", *shlex.split(line)]
    output, message = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(message):
        try:
            runpy.run_module("snimpi", run_name="__main__")
        except SystemExit as end:
            return end.code, output.getvalue(), message.getvalue()
