"""Streams whose work is put off until something waits for it.

A clock says how much of each stream's work is certain to be done. With those, two uses of the same
memory that no event puts in order are refused, however the work happens to run.
"""

import functools
import itertools
import time
import weakref
from collections import deque

from cupy import _machine
from cupy._machine import MisuseError, lock, require, thread

_numbers = itertools.count(0x1000)
_by_pointer = weakref.WeakValueDictionary()
events = weakref.WeakValueDictionary()
_host_clock = {}
late_faults = []  # found where nothing can be raised
before_work = []  # called before anything is queued


def _learn(clock, other):
    clock.update({stream: n for stream, n in other.items() if n > clock.get(stream, 0)})


def stream_at(pointer):
    require(pointer in _by_pointer, "that is no live stream")
    return _by_pointer[pointer]


def get_current_stream(device_id=-1):
    return getattr(thread, "stream", None) or _default_stream(getattr(thread, "device", 0))


@functools.cache
def _default_stream(device):
    return Stream(non_blocking=True)


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        require(non_blocking, "a blocking stream would wait for the default one")
        self.ptr, self._device = next(_numbers), getattr(thread, "device", 0)
        self._queue, self._queued, self._run, self._clock = deque(), 0, 0, {}
        self._awaited, self._outer = [], []
        _by_pointer[self.ptr] = self

    def __enter__(self):
        self._outer.append(getattr(thread, "stream", None))
        thread.stream = self
        return self

    def __exit__(self, *args):
        thread.stream = self._outer.pop()

    def record(self, event=None):
        event = event or Event()
        _machine.counts["events"] += 1
        with lock:
            _learn(self._clock, _host_clock)
            event._stream, event._place, event._clock = self, self._queued, dict(self._clock)
        return event

    def wait_event(self, event):
        stream, place = event._stream, event._place
        with lock:
            self._enqueue(lambda: stream._advance(place))
            self._awaited.append((self._queued, stream, place))
            _learn(self._clock, event._clock)

    def _enqueue(self, work, reads=(), writes=()):
        """`work` returns False if it must be tried again. Spans are (block, address, bytes)."""
        require(getattr(thread, "device", 0) == self._device, "the stream is another GPU's")
        with lock:
            for call in before_work:
                call()
            require(not late_faults, late_faults and late_faults.pop())
            self._push(work, reads, writes)

    def _push(self, work, reads=(), writes=()):
        _learn(self._clock, _host_clock)
        self._queued += 1
        self._clock[self.ptr] = self._queued
        self._queue.append((work, reads, writes))
        for writing, spans in enumerate([reads, writes]):
            for block, start, size in spans:
                self._use(block, start, start + size, writing)

    def _use(self, block, start, end, writing):
        for stream, uses in block.uses.items():
            known = self._clock.get(stream, 0)
            if stream != self.ptr and uses:
                block.uses[stream] = uses = {use: n for use, n in uses.items() if n > _done(stream)}
                for (low, high, wrote), place in uses.items():
                    clash = (wrote or writing) and low < end and start < high and place > known
                    require(not clash, "a race: two streams use this memory in no set order")
        block.uses.setdefault(self.ptr, {})[start, end, writing] = self._queued

    def _advance(self, place):
        """Other streams go first where they may, so that nothing is done early by chance."""
        self._awaited = [each for each in self._awaited if each[0] > self._run]
        if not all(other._advance(far) for own, other, far in self._awaited if own <= place):
            return False
        while self._run < place:
            try:
                if self._queue[0][0]() is False:
                    return False
            except MisuseError:
                self._queue[0] = (lambda: None, (), ())  # said once
                raise
            self._run += 1
            self._queue.popleft()
        return True


def _done(stream):
    return _host_clock.get(stream, 0)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._timed, self._asked = not disable_timing, False
        self.ptr = next(_numbers)
        events[self.ptr] = self

    def _poll(self):
        """One glance finds nothing done that nobody has waited for; polling runs the work."""
        require(getattr(thread, "device", 0) == self._stream._device, "this would open GPU 0")
        with lock:
            if self._known():
                return True
            if not self._asked:
                self._asked = True
                _machine.counts["host waits"] += 1
                return False
            if not self._stream._advance(self._place):
                time.sleep(1e-4)  # leave the core to the rank that is awaited
                return False
            _learn(_host_clock, self._clock)
            return True

    def _known(self):
        return all(place <= _done(stream) for stream, place in self._clock.items())


def get_elapsed_time(start_event, end_event):
    """A microsecond for each piece of work."""
    for event in (start_event, end_event):
        require(event._timed and event._known(), "the event is untimed or has not been waited for")
    return (end_event._place - start_event._place) / 1000
