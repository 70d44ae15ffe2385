"""Two network namespaces of our own, joined by a rate-limited link. It needs root and MPICH."""

import json
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

from benchmarks.harness import MPIRUN

OVER_TCP = [
    "MPIR_CVAR_NOLOCAL=1",
    "MPIR_CVAR_CH4_NETMOD=ofi",
    "FI_PROVIDER=tcp",
    "FI_TCP_IFACE=eth0",
]
SHAPES = {100: "rate 100mbit burst 64kb", 1000: "rate 1gbit burst 256kb"}  # by Mbit/s


def _run(line):
    return subprocess.run(line.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


def _wait_until_up(end):
    for _ in range(100):
        if "state UP" in _run(f"ip -n {end} link show eth0"):
            return
        time.sleep(0.1)
    raise RuntimeError(f"the link in {end} did not come up")


class Link:
    def __init__(self):
        self.ends = [f"snimpi-{os.getpid()}-{side}" for side in "ab"]

    def launcher(self, command):
        near, far = (["ip", "netns", "exec", end] for end in self.ends)
        return [
            *near,
            "env",
            *OVER_TCP,
            MPIRUN,
            "-n",
            "1",
            *command,
            ":",
            "-n",
            "1",
            *far,
            *command,
        ]

    def bytes_sent(self):
        """By the interfaces' own counters, both directions together."""
        shown = [json.loads(_run(f"ip -n {end} -json -stats link show eth0")) for end in self.ends]
        return sum(interface["stats64"]["tx"]["bytes"] for (interface,) in shown)


@contextmanager
def shaped_link(megabits):
    """`megabits` is a key of SHAPES, or None for no limit."""
    link = Link()
    with ExitStack() as undo:
        for end in link.ends:
            _run(f"ip netns add {end}")
            undo.callback(_run, f"ip netns delete {end}")
        _run(f"ip -n {link.ends[0]} link add eth0 type veth peer name eth0 netns {link.ends[1]}")
        for number, end in enumerate(link.ends, 1):
            _run(f"ip -n {end} addr add 10.77.0.{number}/24 dev eth0")
            _run(f"ip -n {end} link set lo up")
            _run(f"ip -n {end} link set eth0 up")
            if megabits:
                _run(f"tc -n {end} qdisc replace dev eth0 root tbf {SHAPES[megabits]} latency 50ms")
        for end in link.ends:  # the kernel takes up to a second to notice the carrier
            _wait_until_up(end)
        yield link
