"""What a model's first layer takes: the scaled features, or the result of its input layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter, functional

from snimpi.errors import InputError
from snimpi.models.inputs import INPUT_BIAS, INPUT_WEIGHT
from snimpi.models.parameters import LEARNED
from snimpi.runs.trained import Trained


class Inputs(Module):
    weight: Any  # of the input layer, with each node type's rows in turn; None without features
    bias: Any
    mean: Tensor  # node types × features, or one row if the types share their columns
    scale: Tensor

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        if trained.scaling is None:
            raise InputError(
                f"{trained.run} is of a release that did not store how it scaled the features.\n"
                "Train it again, or use `snimpi predict`."
            )
        self.config, self.by_row = trained.model_config, trained.options.normalize == "row"
        mean, scale, *_ = trained.scaling
        self.columns = self.config.types.columns or ((0, len(mean)),)
        owned = np.array([np.isin(range(len(mean)), range(*each)) for each in self.columns])
        apart = mean.any() and (owned.sum(0) <= 1).all()
        self.register_buffer("mean", torch.tensor(mean * owned if apart else mean[None]))
        self.register_buffer("scale", torch.tensor(scale))
        stored = {**trained.weights, **trained.learned}
        self.weight, self.bias, self.learned_rows = (
            Parameter(torch.tensor(stored[name])) if name in stored else None
            for name in (INPUT_WEIGHT, INPUT_BIAS, LEARNED)
        )

    def forward(self, x: Tensor | None, node_type: Tensor | None, dtype: torch.dtype) -> Tensor:
        if self.learned_rows is not None and self.weight is None:
            return self.learned_rows  # which every node then has
        needs_types = len(self.mean) > 1 or (self.config.learns_inputs and len(self.columns) > 1)
        if needs_types and node_type is None:
            raise InputError("This model tells node types apart. Give `node_type` too.")
        if not self.config.learns_inputs:
            return self._scaled(x, node_type).to(dtype)
        rows = self._scaled(x, node_type).to(dtype)
        types = rows.new_zeros(len(rows), dtype=torch.int64)
        types = node_type if needs_types and node_type is not None else types
        out: Tensor = self.bias[types]
        weights = self.weight.split([stop - start for start, stop in self.columns])
        for number, ((start, stop), weight) in enumerate(zip(self.columns, weights, strict=True)):
            out[types == number] += rows[types == number, start:stop] @ weight
        if self.learned_rows is not None:
            learners = torch.isin(types, types.new_tensor(self.config.learned_types))
            if learners.sum() != len(self.learned_rows):
                raise InputError(
                    f"This model learned rows for {len(self.learned_rows):,} nodes, but is given "
                    f"{learners.sum():,}.\nGive the nodes that it was trained on, in their order."
                )
            out[learners] += self.learned_rows
        return out

    def _scaled(self, x: Tensor | None, node_type: Tensor | None) -> Tensor:
        """Scale in float64, since float32 would blur a column such as a time."""
        if x is None or x.shape[1:] != self.scale.shape:
            raise InputError(
                f"This model takes {len(self.scale)} features for each node, as `x`.\n"
                "Give the columns that it was trained on, in their order."
            )
        x = (x.to_dense() - self.mean[node_type if len(self.mean) > 1 else 0]) * self.scale
        return functional.normalize(x, p=1) if self.by_row else x
