"""The split and the true labels that `predict --truth` writes beside the predictions."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.graph import Manifest, Part, with_split
from snimpi.graph.source import SPLITS
from snimpi.graph.store.manifest import Contents
from snimpi.graph.targets import packed
from snimpi.inference.writers import Columns
from snimpi.runs.trained import Trained
from snimpi.tasks.table import TASKS
from snimpi.transport.communicator import Communicator

# By the bits of `packed`. A node may be in no set, or in several.
SPLIT_NAMES = np.array(
    ["+".join(name for bit, name in enumerate(SPLITS) if bits >> bit & 1) for bits in range(8)],
    object,
)

log = logging.getLogger("snimpi")


def label_array(names: list[Any]) -> HostArray:
    return np.array(names, object if names and isinstance(names[0], str) else None)


def as_in_training(
    trained: Trained, folder: Path, contents: Contents, part: Part, comm: Communicator
) -> Part:
    """Return the part under the run's split if this is the training graph, or else unchanged."""
    wanted = trained.graph["fingerprint"]
    if contents.fingerprint == wanted:
        return part
    for index, stored in enumerate(contents.stored_splits):
        if stored["fingerprint"] == wanted:
            return with_split(folder, contents, part, index=index)[1]
    if isinstance(file := trained.record["config"].get("split"), str):
        with suppress(InputError):  # the file has gone, or is about another graph
            with comm.together():
                other, split = with_split(folder, contents, part, file=file)
            if all(comm.allgather(other.fingerprint == wanted)):
                return split
    if comm.rank == 0:
        log.warning(
            "warning: %s was trained on another graph or split, so `split` is that of %s.",
            trained.run,
            folder,
        )
    return part


class Truth:
    """The given graph's labels, under its own names: it may have other classes than the run."""

    def __init__(self, trained: Trained, folder: Path, manifest: Manifest) -> None:
        found = TASKS[manifest.task].labels_are if manifest.classes else "no labels"
        assert trained.task
        learnt = trained.task.labels_are
        if found != learnt:
            raise InputError(
                f"{folder} has {found}, but {trained.run} predicts {learnt}.\n"
                "Drop --truth, or give a graph with such labels."
            )
        self._folder, self._regression = folder, manifest.regression
        self._names, self._order = label_array(manifest.label_names), None
        if manifest.regression or manifest.multilabel:
            self._order = _places(trained.graph["label_names"], manifest.label_names, folder)

    def stored(self, part: Part) -> Columns:
        """Return the compact columns that travel to rank 0."""
        assert part.labels is not None
        if part.labelled is None:
            raise InputError(
                f"{self._folder} does not record which nodes are labelled, as --truth needs.\n"
                "Run `snimpi partition` again."
            )
        labels = part.labels if self._order is None else part.labels[:, self._order]
        bits = packed({name: getattr(part, name) for name in SPLITS})
        return {"split": bits, "labelled": part.labelled, "true": labels}

    def spelt_out(self, block: Columns) -> Columns:
        """Take the `stored` columns out of `block`, and return them in the user's terms."""
        true, labelled = block.pop("true"), block.pop("labelled")
        if self._order is None:
            true = np.where(labelled, self._names[true], "" if self._names.dtype == object else -1)
        elif self._regression:
            true = np.where(labelled[:, None], true, np.float32("nan"))
        name = "true" if self._regression else "true_label"
        return {"split": SPLIT_NAMES[block.pop("split")], "labelled": labelled, name: true}


def _places(wanted: list[Any], offered: list[Any], folder: Path) -> list[int]:
    """Match columns by name, or by position where one side has only numbered them."""
    named = isinstance(wanted[0], str) and isinstance(offered[0], str)
    keys, given = ([str(name).strip().casefold() for name in each] for each in (wanted, offered))
    if wanted == offered or (not named and len(wanted) == len(offered)):
        return list(range(len(wanted)))
    if named and all(given.count(key) == 1 for key in keys):
        return [given.index(key) for key in keys]
    raise InputError(
        f"The {len(offered)} column(s) of labels in {folder} do not match the run's {len(wanted)}, "
        f"which begin with {wanted[0]}.\nDrop --truth, or give a graph with the same columns."
    )
