# ruff: noqa: N802, N803
"""NCCL's calls over MPI. Messages between two ranks match by their order alone, as in NCCL."""

import itertools
import os
import pickle
import time

import numpy as np
from mpi4py import MPI

from cupy import _machine, _memory, _streams
from cupy._machine import require

available = True
NCCL_UINT8, NCCL_FLOAT32, NCCL_SUM = 1, 7, 0
_SIZES = {NCCL_UINT8: 1, NCCL_FLOAT32: 4}
_tags = itertools.count(20_000)
_group = None
_open = []  # communicators
_implicit_order = None  # NCCL reads the variable once

# For tests to set.
_async_error = None
_version = 22703
_unreachable = set()  # ranks, with which a connection is never made
_aligned_from = 2**15  # bytes; a longer message is copied too slowly unless aligned
_log = None  # a list, for each group's stream and peers


class NcclError(RuntimeError):
    pass


def get_version():
    return _version


def get_unique_id():
    return pickle.dumps((MPI.COMM_WORLD.rank, next(_tags)))


def groupStart():
    global _group
    require(_group is None, "a group is open already")
    _group = []


def groupEnd():
    global _group
    calls, _group = _group, None
    if calls:
        require(len({call[:2] for call in calls}) == 1, "one communicator and stream to a group")
        comm, stream = calls[0][:2]
        sends, receives = ([call[3:] for call in calls if call[2] is way] for way in (True, False))
        own = [sum(peer == comm._rank for peer, *_ in each) for each in (sends, receives)]
        require(own[0] == own[1], "a message to oneself needs its receive in the same group")
        if _log is not None:
            _log.append((stream, {peer for peer, *_ in sends + receives}))
        comm._queue(stream, sends, receives, _store)


def _store(receives, arrived):
    for (_, _, span), data in zip(receives, arrived, strict=True):
        _memory.at(*span[1:])[:] = np.frombuffer(data, np.uint8)


def _store_sum(receives, arrived):
    with np.errstate(all="ignore"):
        total = sum(np.frombuffer(data, np.float32) for data in arrived)
    _memory.at(*receives[0][2][1:], np.float32)[:] = total


def _received(source, tag):
    while not (message := MPI.COMM_WORLD.improbe(source, tag)):
        time.sleep(1e-3)
    return message.recv()


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        global _implicit_order
        if _implicit_order is None:
            _implicit_order = os.environ.get("NCCL_LAUNCH_ORDER_IMPLICIT") == "1"
        world, (root, self._tag) = MPI.COMM_WORLD, pickle.loads(commId)
        self._rank, self._ending, self._last = rank, None, None
        own = rank, world.rank, (os.environ.get("NCCL_HOSTID"), _machine.gpus[_machine.device()])
        if world.rank == root:
            table = sorted([own, *(_received(MPI.ANY_SOURCE, self._tag) for _ in range(ndev - 1))])
            for _, member, _ in table:
                if member != root:
                    world.send(table, member, self._tag)
        else:
            world.send(own, root, self._tag)
            table = _received(root, self._tag)
        ranks, self._members, gpus = zip(*table, strict=True)
        self._tag += 5000  # a quick peer's first message must not pass for part of the table
        if ranks != tuple(range(ndev)) or len(set(gpus)) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: invalid usage")
        _open.append(self)

    def send(self, sendbuf, count, datatype, peer, stream):
        self._add(True, sendbuf, count, datatype, peer, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._add(False, recvbuf, count, datatype, peer, stream)

    def _add(self, sending, address, count, datatype, peer, stream):
        require(_group is not None, "a send or receive outside a group can deadlock")
        span = _memory.span(address, count * _SIZES[datatype])
        require(span[2] < _aligned_from or address % 16 == 0, "NCCL would copy this byte by byte")
        _group.append((self, stream, sending, peer, ("message", count, datatype), span))

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        require((datatype, op) == (NCCL_FLOAT32, NCCL_SUM), "only float32 sums are known")
        peers, label = range(len(self._members)), ("sum", count, datatype)
        sends, receives = (
            [(peer, label, _memory.span(address, 4 * count)) for peer in peers]
            for address in (sendbuf, recvbuf)
        )
        self._queue(stream, sends, receives, _store_sum)

    def _queue(self, stream, sends, receives, store):
        require(not self._ending, "the communicator is closed")
        while _unreachable & {peer for peer, *_ in sends + receives}:
            time.sleep(1)  # connections are made within the first call that needs them
        _machine.counts["nccl calls"] += 1
        steps, queue = self._transfer(sends, receives, store), _streams.stream_at(stream)
        spans = [[span for *_, span in each] for each in (sends, receives)]

        def work():
            if not self._ending:
                return next(steps, True)
            for _, address, size in spans[1]:  # an abort ends what is in flight
                _memory.at(address, size).fill(0xFF)
            return True

        with _machine.lock:
            queue._enqueue(work, *spans)
            for other in _open:
                if other._last and (other is self or not _implicit_order or _version < 22600):
                    before, place = other._last
                    ordered = queue._clock.get(before, 0) >= place
                    require(ordered, "two of NCCL's operations in no set order can deadlock")
            self._last = stream, queue._queued

    def _transfer(self, sends, receives, store):
        world, arrived = MPI.COMM_WORLD, []
        requests = [
            world.isend((label, _memory.at(*span[1:]).tobytes()), self._members[peer], self._tag)
            for peer, label, span in sends
        ]
        for peer, label, _ in receives:
            while not (message := world.improbe(self._members[peer], self._tag)):
                yield False
            sent, data = message.recv()
            require(sent == label, f"rank {peer} sent {sent}, where {label} was expected")
            arrived.append(data)
        while not MPI.Request.Testall(requests):
            yield False
        store(receives, arrived)

    def check_async_error(self):
        if _async_error:
            raise NcclError(_async_error)

    def abort(self):
        self._end("aborted")

    def destroy(self):
        if self._last and not self._ending:
            stream, place = self._last
            require(place <= _streams._done(stream), "this would wait for peers with no deadline")
        self._end("destroyed")

    def _end(self, how):
        if not self._ending:
            self._ending = how
            _open.remove(self)
