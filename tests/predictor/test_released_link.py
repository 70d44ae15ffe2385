"""Either end of the DOCA link, built from the last release, works with today's other end."""

import ctypes
import subprocess
from ctypes import byref, c_double, c_size_t, c_void_p

import pytest

from snimpi.predictor import doca
from tests.predictor.conftest import make_daemon
from tests.predictor.support import converse, in_child, opened
from tests.support.launch import ROOT

RELEASE = "815236e"


class ReleasedBinding:
    """Stands where the Cython module and its connection would."""

    def __init__(self, path):
        self.library, self.maps = ctypes.CDLL(str(path)), {}
        self.library.client_connect.restype = self.library.client_share.restype = c_void_p

    def Connection(self, address, timeout):  # noqa: N802
        self.client = c_void_p(self.library.client_connect(address, c_double(timeout)))
        assert self.client
        return self

    def _ask(self, function, start, size):
        answer, length = c_void_p(), c_size_t()
        result = function(self.client, start, c_size_t(size), byref(answer), byref(length))
        return result, ctypes.string_at(answer, length.value)

    def call(self, message):
        return self._ask(self.library.client_call, message, len(message))[1]

    def share(self, memory):
        start = memory.ctypes.data
        mapped, descriptor = self._ask(self.library.client_share, c_void_p(start), memory.nbytes)
        self.maps[start] = c_void_p(mapped)
        return descriptor

    def unshare(self, memory):
        self.library.client_unshare(self.maps.pop(memory.ctypes.data))

    def close(self):
        for mapped in self.maps.values():
            self.library.client_unshare(mapped)
        self.library.client_close(self.client)


def meets_the_released_daemon(rig):
    rig.become_host()
    with rig.dpu(program=rig.folder / "snimpi-dpu"), opened("doca") as predictor:
        assert converse(predictor)


def meets_the_released_client(rig):
    rig.become_host()
    doca.load_binding = lambda: ReleasedBinding(rig.folder / "client.so")
    with rig.dpu() as dpu, opened("doca") as predictor:
        assert converse(predictor)
    assert "refusals=0" in dpu.last_words


def test_released_client_and_daemon_work_with_the_new_ones(rig, monkeypatch):
    sources = subprocess.run(["git", "archive", RELEASE, "dpu"], cwd=ROOT, capture_output=True)
    if sources.returncode:
        pytest.skip("this checkout lacks the release's commit")
    monkeypatch.chdir(rig.folder)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(rig.stand_in))
    subprocess.run(["tar", "x"], input=sources.stdout, check=True)
    subprocess.run(make_daemon("DOCA=yes", "CFLAGS=", f"BUILD={rig.folder}"), check=True)
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "doca-comch"], text=True)
    client = ["dpu/doca/client.c", "dpu/doca/common.c"]
    subprocess.run(["cc", "-shared", "-fPIC", *client, *flags.split(), "-oclient.so"], check=True)
    in_child(meets_the_released_daemon, rig)
    in_child(meets_the_released_client, rig)
