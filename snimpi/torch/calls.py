"""The calls of distributed modules that are under way, outermost first."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch.nn import Module


@dataclass
class Call:
    name: str  # of the module, within its model
    module: Module
    passing: bool = False  # whether it is passing messages just now
    products: int = 0  # how many it has made with edges that may change
    fetched: dict[Any, Any] = field(default_factory=dict)  # so that no rows travel twice


STACK: list[Call] = []


def innermost() -> Call | None:
    return STACK[-1] if STACK else None


@contextmanager
def calling(name: str, module: Module) -> Iterator[Call]:
    STACK.append(Call(name, module))
    try:
        yield STACK[-1]
    finally:
        STACK.pop()
