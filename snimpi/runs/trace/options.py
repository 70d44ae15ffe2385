"""What is traced."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.options import Options, flag, option

DEFAULT_ROWS = 256
DEFAULT_EPOCHS = "0:500"
ENDLESS = 2**62
_ITEM = re.compile(r"(\d{1,18})|(\d{0,18}):(\d{0,18})(?::([1-9]\d{0,17}))?")


class Selection:
    """Whole numbers, written as `3,10:20,100::2`. A range excludes its end, as in Python."""

    def __init__(self, text: str, setting: str) -> None:
        self._singles: list[int] = []
        self._ranges: list[range] = []
        for item in text.split(","):
            if not (match := _ITEM.fullmatch(item.strip())):
                raise InputError(
                    f"{flag(setting)} takes a list such as 0,5,10:20,100::2, not {item!r}."
                )
            single, first, end, step = match.groups()
            if single:
                self._singles.append(int(single))
            else:
                self._ranges.append(range(int(first or 0), int(end or ENDLESS), int(step or 1)))

    def marks(self, numbers: ArrayLike) -> HostArray:
        values = np.asarray(numbers, np.int64)
        marked = np.isin(values, self._singles)
        for each in self._ranges:
            within = (each.start <= values) & (values < each.stop)
            marked |= within & ((values - each.start) % each.step == 0)
        return marked

    def __contains__(self, number: int) -> bool:
        return number in self._singles or any(number in each for each in self._ranges)


@dataclass(frozen=True, kw_only=True)
class TraceOptions(Options):
    trace: bool = option(False, "record some halo rows, true and as used, in RUN/trace")
    trace_rows: int | None = option(
        None, f"rows per stream (default: {DEFAULT_ROWS}, or all of --trace-nodes)", least=1
    )
    trace_nodes: str | None = option(None, "node ids (default: a random choice)", metavar="LIST")
    trace_layers: str | None = option(None, "layers, from 0 (default: all)", metavar="LIST")
    trace_epochs: str | None = option(None, f"epochs (default: {DEFAULT_EPOCHS})", metavar="LIST")
    trace_backward: bool = option(False, "also trace the gradients' streams")

    def __post_init__(self) -> None:
        for name in ("trace_nodes", "trace_layers", "trace_epochs"):
            if (given := getattr(self, name)) is None:
                continue
            listed = isinstance(given, Iterable) and not isinstance(given, str)
            text = ",".join(map(str, given)) if listed else str(given)
            Selection(text, name)
            object.__setattr__(self, name, text)
        super().__post_init__()
        for field in dataclasses.fields(TraceOptions):
            if not self.trace and getattr(self, field.name) != field.default:
                raise InputError(f"{flag(field.name)} needs --trace. Add that, or drop it.")
