"""Tensors that last from step to step, and what has been derived from them.

A constant is known by its identity, never by value, so that all ranks decide alike without talking.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

T = TypeVar("T")


@dataclass(eq=False)
class Constant:
    version: int
    symmetric: bool  # of edges or their weights: whether each edge has its like in reverse
    _derived: dict[Hashable, Any] = field(default_factory=dict)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._derived:
            with torch.inference_mode(False), torch.no_grad():  # training may use it later
                self._derived[key] = make()
        return self._derived[key]  # type: ignore[no-any-return]


_KNOWN: Any = WeakIdKeyDictionary()


def keep(tensor: Tensor, *, symmetric: bool = False) -> None:
    if not tensor.is_inference() and not constant(tensor):
        _KNOWN[tensor] = Constant(tensor._version, symmetric)


def constant(tensor: Tensor) -> Constant | None:
    """Return the tensor's record if it is kept, is unchanged since, and needs no gradient."""
    found = _KNOWN.get(tensor)
    return (
        found if found and found.version == tensor._version and not tensor.requires_grad else None
    )
