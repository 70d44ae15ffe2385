"""Measures how much the halo's policy changes the model's predictions in an epoch."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.streams import EXACT, Streams
from snimpi.training.trainer import Trainer


class Probe:
    """Compares an epoch's forward pass with an exact one at the same weights and dropout."""

    def __init__(self, trainer: Trainer, streams: Streams, train: HostArray) -> None:
        """`train` marks this rank's training nodes, which are the ones compared."""
        self._trainer, self._comm, self._backend = trainer, streams.comm, streams.backend
        self._rows = np.flatnonzero(train).astype(np.int32)
        self._check = streams.harm_check
        self._check.can_probe = streams.lossy and streams.forward != EXACT

    @contextmanager
    def around(self, epoch: int | None) -> Iterator[None]:
        """Probe the whole-graph step that is taken within, if the harm check asks for that."""
        if epoch is None or not self._check.probe_due(epoch):
            yield
            return
        trainer, seen = self._trainer, list[HostArray]()
        self._backend.trim()  # the two passes need buffers of different sizes
        exact, gain = self._exact_pass()
        self._backend.trim()
        trainer.observer = lambda logits: seen.append(self._training_rows(logits))
        yield
        trainer.observer = None
        with np.errstate(all="ignore"):  # a run that diverges is reported elsewhere
            measures = trainer.task.disagreement(exact, seen[0]).sum(0, dtype=float)
            own = [len(exact), gain, *measures]
            nodes, gain, *sums = np.sum(self._comm.allgather(own, "control"), 0)
        self._check.take_probe(epoch, min(sums) / nodes, learning=gain > 0)

    def _exact_pass(self) -> tuple[HostArray, float]:
        """Return the training nodes' logits, and by how much their loss is below that of zeros."""
        logits, losses = self._trainer.exact_logits(), self._backend.empty(2)
        rows = self._training_rows(logits)
        self._trainer.task.loss(logits, losses[:1])
        self._backend.clear(logits)
        self._trainer.task.loss(logits, losses[1:])
        loss, of_zeros = self._backend.download(losses).tolist()
        return rows, of_zeros - loss

    def _training_rows(self, logits: Array) -> HostArray:
        picked = self._backend.empty((len(self._rows), logits.shape[1]))
        self._backend.gather(logits, self._backend.upload(self._rows), picked)
        return self._backend.download(picked)
