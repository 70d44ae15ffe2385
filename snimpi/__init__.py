"""Full-graph GNN training over MPI and NCCL that forecasts the halo instead of fetching it."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from snimpi.errors import InputError, RunError, StoppedError
from snimpi.signatures import spell_out

if TYPE_CHECKING:
    from snimpi import report
    from snimpi.graph import partition
    from snimpi.halo.dropin import HaloExchange
    from snimpi.halo.policy import Cost, Halo, Policy
    from snimpi.inference.predict import predict
    from snimpi.training.job import train

__version__ = "0.2.0"
__all__ = [
    "Cost",
    "Halo",
    "HaloExchange",
    "InputError",
    "Policy",
    "RunError",
    "StoppedError",
    "partition",
    "predict",
    "report",
    "train",
]

# Loaded on first use, since most of them start MPI, which a login node may not allow.
_HOMES = {
    "partition": "snimpi.graph",
    "train": "snimpi.training.job",
    "predict": "snimpi.inference.predict",
    "HaloExchange": "snimpi.halo.dropin",
    "Cost": "snimpi.halo.policy",
    "Halo": "snimpi.halo.policy",
    "Policy": "snimpi.halo.policy",
}
_OPTIONS = {
    "partition": ["snimpi.graph.settings:PartitionOptions"],
    "train": ["snimpi.training.options:TrainOptions", "snimpi.training.options:RepeatOptions"],
    "predict": ["snimpi.inference.predict:PredictOptions"],
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "report":  # a package that can be called
        return importlib.import_module("snimpi.report")
    if name not in _HOMES:
        raise AttributeError(f"module 'snimpi' has no attribute {name!r}")
    found = getattr(importlib.import_module(_HOMES[name]), name)
    if name in _OPTIONS and not hasattr(found, "__signature__"):
        spell_out(found, [pkgutil.resolve_name(group) for group in _OPTIONS[name]])
    return found
