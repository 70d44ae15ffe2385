"""model.npz: weights by name, as plain arrays."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError

Weights = Mapping[str, HostArray]


def checked_weights(
    path: Path, stored: Weights, initial: Weights, *, own: bool = False
) -> dict[str, HostArray]:
    """Return the weights that were `stored` in a file, which must fit `initial`.

    The file may leave out LayerNorm's weights, unless it is a run's `own` model.
    """
    cure = "Give the --model, --layers, --hidden and other sizes that it was trained with."
    if own:
        cure = "It does not fit the run.json beside it. Restore both, or train again."
    for name in sorted(stored.keys() - initial.keys()):
        if name.startswith(("layers.", "norms.", "input.", "learned_")):
            raise InputError(f"{path} holds `{name}`, which this model does not have.\n{cure}")
    weights = {}
    for name, default in initial.items():
        if name not in stored and (own or not name.startswith("norms.")):
            raise InputError(f"{path} lacks `{name}`.\n{cure}")
        value = stored.get(name, default)
        if value.shape != default.shape:
            raise InputError(
                f"{path}: `{name}` has the shape {value.shape}, but this model needs "
                f"{default.shape} (weights are in × out).\n{cure}"
            )
        if value.dtype.kind not in "fiu" or not (abs(value) <= np.finfo(np.float32).max).all():
            raise InputError(f"{path}: `{name}` holds values that are not finite real numbers.")
        weights[name] = value.astype(np.float32)
    return weights
