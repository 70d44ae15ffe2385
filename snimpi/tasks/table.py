"""The tasks by name. `Manifest.task` says which one a graph's labels call for."""

from snimpi.tasks.base import NodeTask
from snimpi.tasks.classes import SingleLabel
from snimpi.tasks.labels import MultiLabel
from snimpi.tasks.regression import Regression

TASKS: dict[str, type[NodeTask]] = {
    "classes": SingleLabel,
    "labels": MultiLabel,
    "regression": Regression,
}
