"""Batches of training nodes with their sampled neighbourhoods, as in GraphSAGE."""

from collections.abc import Iterator
from typing import NamedTuple

from snimpi.backends.random import random_key
from snimpi.sampling.ahead import Ahead
from snimpi.sampling.neighbourhoods import Drawn, Neighbourhoods
from snimpi.sampling.options import BATCH_SIZE
from snimpi.sampling.order import NodeOrder
from snimpi.sampling.sampler import Fanout
from snimpi.tasks.base import Examples
from snimpi.training.batches.base import Batch, Batches
from snimpi.transport.communicator import Communicator


class StepPlan(NamedTuple):
    """All that a step's draws depend on, beside the seed."""

    number: int
    batch_size: int
    fanouts: tuple[Fanout, ...]


class NeighbourBatches(Batches):
    def _set_up(self) -> None:
        self._set_up_sampling()
        if self._options.memory_gib:  # the cap is measured once all that lasts is there
            self._whole.build_all(training=False)

    def _set_up_sampling(self) -> None:
        whole, graph, comm = self._whole, self._whole.training_graph, self._whole.streams.comm
        with whole.setting_up():
            self._order = NodeOrder(self._task.train, graph.host_ids, whole.manifest.nodes, comm)
            self._neighbourhoods = Neighbourhoods(whole.model, graph, whole.streams)
            self._ahead = Ahead(self._draw, whole.streams)

    def is_whole(self, step: int) -> bool:
        return False

    def epoch(self, first_step: int) -> Iterator[Batch]:
        options = self._options
        size = options.batch_size or BATCH_SIZE
        steps = options.steps_per_epoch or -(-self._order.count // size)
        return self._batches(StepPlan(first_step, size, options.fanouts(options.layers)), steps)

    def _batches(self, first: StepPlan, steps: int) -> Iterator[Batch]:
        streams = self._whole.streams
        before = streams.comm.counter.by_kind["halo"]
        for number in range(first.number, first.number + steps):
            with streams.backend.stopwatch("sampling"):
                drawn, examples = self._ahead.result(first._replace(number=number))
                self._ahead.begin(first._replace(number=number + 1))
                step = self._neighbourhoods.step(drawn, "halo")
            yield Batch(step, examples)
        streams.sampled_bytes += streams.comm.counter.by_kind["halo"] - before

    def _draw(self, plan: StepPlan, comm: Communicator) -> tuple[Drawn, Examples]:
        """Each pass over the training nodes has its own shuffle, cut into equal batches."""
        count, seed = self._order.count, self._options.seed
        batches = -(-count // plan.batch_size)
        round_, index = divmod(plan.number, batches)
        start, stop = (count * each // batches for each in (index, index + 1))
        rows = self._order.rows(start, stop, random_key(seed, "batches", plan.batch_size, round_))
        key = random_key(seed, "neighbours", plan.number)
        examples = self._task.examples(plan.number, comm, Examples(rows, stop - start))
        assert examples.rows is not None
        return self._neighbourhoods.draw(examples.rows, plan.fanouts, key, comm, "halo"), examples
