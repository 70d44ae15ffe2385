"""A module's method, with snimpi around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from torch.nn import Module

from snimpi.torch import calls
from snimpi.torch.adapters.layers import normalising_once


class Host(Protocol):
    def enter(self, method: "Method", args: Any, kwargs: Any) -> Any:
        """Make the call, by way of `method.run`."""


@dataclass(eq=False, repr=False)
class Method:
    """It is an attribute of the module, so a deep copy of that has methods of its own."""

    host: Host
    name: str  # of the module
    module: Module
    attribute: str
    __wrapped__: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.host.enter(self, args, kwargs)

    def run(self, args: Any, kwargs: Any) -> Any:
        with calls.calling(self.name, self.module), normalising_once(self.module):
            return self.__wrapped__(*args, **kwargs)
