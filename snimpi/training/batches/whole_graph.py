"""The lasting steps on all own rows, each built when it is first needed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from snimpi.backends.base import HostArray
from snimpi.graph.part import Manifest, Part
from snimpi.halo.streams import Streams
from snimpi.models.graph import LocalGraph
from snimpi.models.model import Model, Step
from snimpi.training.options import TrainOptions
from snimpi.training.placing import place


class WholeGraph:
    """Building a step talks to the peers, so all ranks ask for the same steps in the same order."""

    def __init__(
        self, model: Model, options: TrainOptions, manifest: Manifest, part: Part, streams: Streams
    ) -> None:
        self.model, self.manifest, self.streams = model, manifest, streams
        self.uses: list[Streams] = []
        self.setup_seconds = 0.0
        self._train, self._valid, self._test = part.train, part.valid, part.test
        self._may_code_validation = streams.lossy and not options.exact_validation
        self.graph = self.training_graph = LocalGraph(manifest, part, streams, options.normalize)
        if options.inductive:
            self.training_graph = LocalGraph(manifest, part, streams, options.normalize, part.train)
        with self.setting_up():
            self.placement = place(options, model, self.training_graph, streams)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Count the time of what is computed ahead for the training steps."""
        began = time.perf_counter()
        yield
        self.setup_seconds += time.perf_counter() - began

    @cached_property
    def training(self) -> Step:
        with self.setting_up():
            return self._step(self.training_graph, self._train, self.streams)

    @cached_property
    def fitting(self) -> Step:
        """The training nodes, with the true halo."""
        return self._step(self.training_graph, self._train, self.streams.exact())

    @cached_property
    def validation(self) -> Step:
        if self.graph is self.training_graph and self.model.aggregates_once(self.graph):
            with self.setting_up():  # later sampled steps take their sums from it
                self.graph.aggregated_features(self.model.weigh)
        return self._step(self.graph, self._valid, self.streams.exact())

    @cached_property
    def coded_validation(self) -> Step | None:
        """A cheaper validation that only chooses the best epoch, if the policy has one."""
        coded = self.streams.validation() if self._may_code_validation else None
        return self._step(self.graph, self._valid, coded) if coded else None

    @cached_property
    def testing(self) -> Step:
        """The last pass, which scores the validation nodes too."""
        return self._step(self.graph, self._valid | self._test, self.streams.exact())

    def build_all(self, *, training: bool = True) -> None:
        """Build every step now, so that the rest of the graph can be freed."""
        names = ["training", "validation", "coded_validation"] if training else ["validation"]
        for name in [*names, "testing", "fitting"]:
            getattr(self, name)
        del self.graph, self.training_graph

    def _step(self, graph: LocalGraph, nodes: HostArray, streams: Streams) -> Step:
        self.uses.append(streams)
        return self.model.whole_step(graph, streams, nodes)
