"""`--memory-gib`: what a rank cannot do without, and what that leaves for its rows."""

import gc
import logging
import math
from collections.abc import Sequence

import numpy as np

from snimpi.errors import InputError
from snimpi.halo.stream import Stream
from snimpi.halo.streams import Streams
from snimpi.models.config import ModelConfig

GIB = 2**30
FLOAT = 4
WORKING_BYTES = 48 << 20  # chunks, the kernels' buffers, and modules that load late
ATTENTION_OPERANDS = 4  # whole arrays that its backward pass reads at random
SCORING_COPIES = 3  # of the logits
MESSAGE_COPIES = 2  # the pool keeps blocks of several sizes, and policies widen or code them

log = logging.getLogger("snimpi")


def apply_cap(gib: float, config: ModelConfig, uses: Sequence[Streams], *, saves: bool) -> None:
    """Set the backend's allowance, or refuse the cap. All ranks call this after set-up.

    A run that `saves` checkpoints copies its policies' state to the host between two epochs.
    """
    backend, comm = uses[0].backend, uses[0].comm
    streams = [stream for use in uses for stream in use.opened]
    for stream in streams:
        stream.make_resident()
    gc.collect()
    backend.trim()
    held, peak = backend.memory_bytes()
    held += WORKING_BYTES + sum(map(_saved_halo_bytes, streams))
    operands = _operand_bytes(config, backend.spilled_rows, streams)

    def needed() -> float:
        kept = sum(stream.policy.kept_bytes() for stream in streams)
        messages = MESSAGE_COPIES * max(map(_message_bytes, streams), default=0)
        return held + kept + messages + max(operands, kept * (saves and backend.name == "cpu"))

    keeps = any(stream.policy.kept_bytes() for stream in streams)
    if any(comm.allgather(keeps and needed() > gib * GIB)):
        for use in uses:
            use.keep_less()
    least = max(comm.allgather(max(needed(), peak)))
    if least > gib * GIB:
        enough = math.ceil(102 * least / GIB) / 100  # the next start may differ by a few pages
        raise InputError(
            f"--memory-gib {gib:g} is too little for this graph and model: the least that would "
            f"do is {enough:g}.\nGive that, or use more ranks, --precision bf16 or a smaller "
            "--hidden."
        )
    backend.allowance = int(gib * GIB - needed())


def broken_cap(gib: float | None, streams: Streams) -> list[str]:
    """Return a warning for the summary, if any rank has passed the cap after all."""
    if gib is None:
        return []
    peak = max(streams.comm.allgather(streams.backend.memory_bytes()[1], "control")) / GIB
    if peak <= gib:
        return []
    warning = f"A rank peaked at {peak:.2f} GiB, over --memory-gib {gib:g}. Give a lower cap."
    if streams.comm.rank == 0:
        log.warning("warning: %s", warning, extra={"in_summary": True})
    return [warning]


def _operand_bytes(config: ModelConfig, rows: int, streams: Sequence[Stream]) -> int:
    """Return the most bytes of spilled rows that a rank needs at one time."""
    widths = [each.width * (1 if each.role.linear else ATTENTION_OPERANDS) for each in streams]
    return FLOAT * rows * max(*widths, *config.widths[1:], SCORING_COPIES * config.widths[-1])


def _saved_halo_bytes(stream: Stream) -> int:
    """Attention saves its halo for the backward pass."""
    saved = not stream.role.linear and not stream.role.backward
    return FLOAT * stream.width * saved * stream.route.incoming.rows


def _message_bytes(stream: Stream) -> int:
    policy = stream.policy
    as_stored = stream.role.linear and policy.takes_bf16 and not policy.kept_bytes()
    value = np.dtype(policy.backend.row_type).itemsize if as_stored else FLOAT
    return value * stream.width * (stream.route.incoming.rows + stream.route.outgoing.rows)
