"""Each rank's own part is its batch (Cluster-GCN), with whole-graph steps between (LLCG)."""

from collections.abc import Iterator

from snimpi.training.batches.base import Batch, Batches


class PartBatches(Batches):
    """A linear first layer keeps its exact sums, which cost nothing after the first step."""

    def _set_up(self) -> None:
        whole, graph = self._whole, self._whole.training_graph
        streams = whole.streams.exact("halo")
        with whole.setting_up():
            self._step = whole.model.whole_step(graph.own_part(), streams, graph.part.train)
        whole.uses.append(streams)
        whole.build_all(training=self._options.correct_every is not None)

    def is_whole(self, step: int) -> bool:
        every = self._options.correct_every
        return every is not None and step % (every + 1) == every

    def epoch(self, first_step: int) -> Iterator[Batch]:
        yield Batch(self._step)
