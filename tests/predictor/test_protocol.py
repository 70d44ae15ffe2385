"""Bad messages, sent to a sanitized daemon that each test starts on a socket of its own."""

import os
import socket
import struct
import subprocess

import pytest

from snimpi.predictor.remote import MAGIC, OPENING, REPLY, REQUEST, Opcode, RemoteSite
from snimpi.predictor.site import LostError
from snimpi.predictor.window import Window
from tests.predictor.support import eventually

OK, MALFORMED, WRONG_VERSION, NO_MEMORY, BAD_WINDOW, _, BAD_STATE = range(7)
SIZE = 4 * os.sysconf("SC_PAGESIZE")  # of a small window


def request(operation, history=0, number=0, offset=0, version=1):
    return REQUEST.pack(MAGIC, version, 7, operation, history, number, offset)


def opening(history=0, forecaster=1, rows=10, width=4, size=SIZE):
    return request(Opcode.OPEN, history, forecaster) + OPENING.pack(rows, width, 0, size)


class Served:
    def __init__(self, program, folder):
        self.path, self.log, self.clients = f"\0snimpi-test-{os.getpid()}", folder / "log", []
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(self.path)
            listener.listen()
            with self.log.open("w") as log:
                command = [program, f"--listener={listener.fileno()}", "--memory-mib=1"]
                self.process = subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=log)

    def connect(self):
        client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        client.settimeout(60)
        client.connect(self.path)
        self.clients.append(client)
        return client


@pytest.fixture
def served(sanitized_daemon, tmp_path):
    served = Served(sanitized_daemon, tmp_path)
    yield served
    served.process.terminate()
    assert served.process.wait(60) == 0, served.log.read_text()
    for client in served.clients:
        client.close()


@pytest.fixture
def window():
    window = Window(10, 4, shared=True)
    yield window
    window.close()


def ask(client, message, *files):
    socket.send_fds(client, [message], files)
    return REPLY.unpack(client.recv(100))[3]


def test_every_size_and_offset_is_checked(served, window):
    client = served.connect()
    assert ask(client, opening(), window.file) == OK
    moving = [Opcode.PUSH, Opcode.FORECAST, Opcode.EXPORT, Opcode.LOAD]
    offsets = [SIZE - 16, SIZE + 4, 2**64 - 4, 2]
    malformed = [
        *(request(operation, 0, 1, offset) for operation in moving for offset in offsets),
        *(request(operation, history) for operation in moving for history in (1, 1024, 2**32 - 1)),
        *(request(operation, number=5) for operation in (Opcode.EXPORT, Opcode.LOAD)),
        *(request(0), request(4), request(10), request(12), b"x", b"GET / HTTP/1.1"),
        *(request(Opcode.PUSH)[:-1], request(Opcode.PUSH) + b"x"),
        *(opening(), opening(1)[:-1], opening(1) + bytes(5000)),
        *(opening(1, forecaster=5), opening(1, rows=2**31), opening(1, width=2**32 - 1)),
    ]
    assert [ask(client, message, window.file) for message in malformed] == [1] * len(malformed)
    assert ask(client, request(Opcode.HELLO, version=2)) == WRONG_VERSION
    assert ask(client, request(Opcode.LOAD)) == BAD_STATE
    assert ask(client, opening(1, rows=2**31 - 1, width=2**20, size=2**60)) == NO_MEMORY
    assert ask(client, opening(2**32 - 1), window.file) == NO_MEMORY
    assert ask(client, request(Opcode.PUSH, offset=SIZE - 160)) == OK


def test_window_that_could_fault_is_refused_and_no_file_is_kept(served, window):
    client = served.connect()
    assert ask(client, request(Opcode.HELLO)) == OK
    files = os.listdir(f"/proc/{served.process.pid}/fd")  # noqa: PTH208
    shrinkable = os.memfd_create("shrinkable")
    os.ftruncate(shrinkable, SIZE)
    assert ask(client, opening()) == BAD_WINDOW
    assert ask(client, opening(), shrinkable, shrinkable, shrinkable) == BAD_WINDOW
    assert ask(client, opening(size=SIZE + 1), window.file) == BAD_WINDOW
    assert ask(client, opening(size=100), window.file) == BAD_WINDOW
    os.close(shrinkable)
    assert ask(client, request(Opcode.HELLO)) == OK
    assert os.listdir(f"/proc/{served.process.pid}/fd") == files  # noqa: PTH208


def test_clients_are_kept_apart_and_a_vanished_one_is_freed(served):
    window = Window(1000, 200, shared=True)
    large = opening(forecaster=0, rows=1000, width=200, size=window.memory.nbytes)
    first, second = served.connect(), served.connect()
    assert ask(first, large, window.file) == OK
    assert ask(first, request(Opcode.PUSH)) == OK
    assert ask(second, request(Opcode.FORECAST)) == MALFORMED
    assert ask(second, large, window.file) == NO_MEMORY
    first.close()
    eventually(lambda: "client 1 vanished: pushes=1 " in served.log.read_text())
    assert ask(second, large, window.file) == OK
    window.close()


def test_client_that_reads_no_replies_holds_nobody_up(served):
    deaf = served.connect()
    with pytest.raises(ConnectionError):  # noqa: PT012
        while True:
            deaf.send(request(Opcode.HELLO))
    assert ask(served.connect(), request(Opcode.HELLO)) == OK


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_another_user_is_turned_away(served):
    os.seteuid(65534)
    try:
        stranger = served.connect()
    finally:
        os.seteuid(0)
    assert stranger.recv(100) == b""
    assert ask(served.connect(), request(Opcode.HELLO)) == OK


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (b"hello", "not snimpi-dpu"),
        (struct.pack("<4s3I", b"SNIP", 2, 1, 2), "protocol 2 and this snimpi 1"),
        (struct.pack("<4s3I", b"SNIP", 1, 9, 0), "out of turn"),
    ],
)
def test_client_checks_the_answer(answer, reason):
    class Canned:
        def call(self, message, window):
            return answer

    with pytest.raises(LostError, match=reason):
        RemoteSite(Canned, None, maps_windows=False).connect()


@pytest.mark.parametrize("flags", [[], ["--threads=0"], ["--device=03:00.0"], ["--lease=soon"]])
def test_bad_flags_are_status_2(sanitized_daemon, flags):
    done = subprocess.run([sanitized_daemon, *flags], capture_output=True, timeout=60)
    assert done.returncode == 2
    assert done.stderr


def test_short_fuzz_run_is_clean(fuzzer, tmp_path):
    flags = ["-seed=1", "-runs=40000", "-max_len=512", "-len_control=0", "-close_fd_mask=2"]
    done = subprocess.run([fuzzer, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Done 40000 runs" in done.stderr
