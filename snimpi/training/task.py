"""What is learnt: the loss on the training nodes, and the score on the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from snimpi.backends.base import Array, Backend, HostArray
from snimpi.graph.part import Manifest, Part
from snimpi.options import Options, option
from snimpi.training.scores import METRICS
from snimpi.transport.team import Team


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    metric: str | None = option(
        None, "the score (default: accuracy; micro_f1 for multi-label graphs)", words=METRICS
    )


def task_defaults(manifest: Manifest) -> dict[str, Any]:
    """What the task's settings come to if they are left out."""
    return {"metric": "micro_f1" if manifest.multilabel else "accuracy"}


class Task:
    def __init__(
        self, manifest: Manifest, part: Part, team: Team, backend: Backend, options: TaskOptions
    ) -> None:
        assert part.labels is not None
        self.metric = options.metric or task_defaults(manifest)["metric"]
        self._team, self._backend = team, backend
        self._multilabel = manifest.multilabel
        self._scale = 1 / manifest.train_nodes / (manifest.classes if self._multilabel else 1)
        self._counted = self._backend.upload(part.train.astype(np.uint8))
        self._train_labels = self._backend.upload(
            part.labels if self._multilabel else np.where(part.train, part.labels, np.int32(-1))
        )
        self._scored = {
            name: (self._backend.upload(np.flatnonzero(mask).astype(np.int32)), part.labels[mask])
            for name, mask in [("valid", part.valid), ("test", part.test)]
        }

    def record(self) -> dict[str, Any]:
        """What run.json keeps of the task."""
        return {"metric": self.metric}

    def loss(self, logits: Array, out: Array) -> None:
        """Overwrite `out[0]` with this rank's share of the loss, `logits` with its gradient."""
        if self._multilabel:
            self._backend.sigmoid_loss(logits, self._train_labels, self._counted, self._scale, out)
        else:
            self._backend.softmax_loss(logits, self._train_labels, self._scale, out)

    def score(self, logits: Array, nodes: str) -> float | None:
        """Over the `valid` or `test` nodes; None if there are none, or a logit is not finite."""
        index, labels = self._scored[nodes]
        picked = self._backend.empty((len(labels), logits.shape[1]))
        self._backend.gather(logits, index, picked)
        rows: HostArray = self._backend.download(picked)
        if not all(self._team.allgather(bool(np.isfinite(rows).all()), "evaluation")):
            return None
        return METRICS[self.metric](rows, labels, self._team)
