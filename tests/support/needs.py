"""What some tests need from outside: its absence skips them, and fails them in CI."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.launch import ROOT


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def public_data(name):
    """A path under the folder of public graphs, which SNIMPI_DATA names."""
    path = Path(os.environ.get("SNIMPI_DATA", ROOT.parent / "shared" / "data"), name)
    if not path.exists():
        missing(f"{name} is absent: point SNIMPI_DATA at the folder of public graphs")
    return path


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")
