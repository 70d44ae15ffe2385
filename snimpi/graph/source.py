"""A graph as a reader finds it: what is per node in memory, edges and features still on disk."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import InitVar, dataclass, field
from typing import Any, NamedTuple
from zipfile import BadZipFile
from zlib import error as zlib_error

import numpy as np
from numpy.typing import NDArray

from snimpi.disk import FULL
from snimpi.errors import InputError
from snimpi.graph.limits import check_node_count

log = logging.getLogger("snimpi")
SPLITS = ("train", "valid", "test")
MOST_NAMED = 200  # unused things in one message
Split = dict[str, NDArray[Any]]  # masks or indices, by SPLITS


class Edges(NamedTuple):
    """A run of edges, as node indices from 0."""

    senders: NDArray[Any]
    receivers: NDArray[Any]
    weights: NDArray[Any] | None = None
    types: NDArray[Any] | None = None  # numbers or text
    attributes: NDArray[Any] | None = None  # a row for each edge

    @property
    def width(self) -> int:
        return 0 if self.attributes is None else self.attributes.shape[1]

    def where(self, keep: NDArray[np.bool_]) -> "Edges":
        return Edges._make(None if each is None else each[keep] for each in self)


@dataclass(kw_only=True)
class Source:
    """A graph that is not yet checked. Each stage of partitioning checks what it takes."""

    name: str  # for messages
    nodes: int
    edges: Iterable[Edges]  # read once
    symmetric: bool = False  # the layout means each edge in both directions
    directed: bool = False  # the layout means each edge in one direction only
    features: Any = None  # any matrix that `arrays.row_blocks` takes
    feature_names: Iterable[str] | None = None  # one for each feature; read once
    labels: NDArray[Any] | None = None  # numbers or text; NaN, -1 or "" for none
    labels_are_cells: bool = False  # text that stands for numbers, if all of it does
    class_names: list[str] | None = None  # of labels that are numbers from 0
    target_names: list[str] | None = None  # of a regression, if the source names them
    splits: list[Split] = field(default_factory=list)
    node_names: NDArray[Any] | None = None  # the user's ids, unless they are the indices
    table_rows: NDArray[Any] | None = None  # each node's row in the user's table of nodes
    node_types: NDArray[Any] | None = None  # numbers or text
    node_type_names: list[Any] | None = None  # of types that are numbers
    node_type_counts: list[int] | None = None  # these two as in a `Manifest`
    node_type_columns: list[tuple[int, int]] | None = None
    edge_type_names: list[Any] | None = None
    first_id: InitVar[int] = 0  # of a layout that numbers its nodes in a row

    def __post_init__(self, first_id: int) -> None:
        check_node_count(self.name, self.nodes)
        if first_id:
            self.node_names = np.arange(first_id, first_id + self.nodes)


def report_unused(name: object, things: list[str]) -> None:
    """Name what a source holds that is not read. Python shows a warning unasked."""
    if things:
        more = f" and {len(things) - MOST_NAMED:,} more" * (len(things) > MOST_NAMED)
        log.warning("%s: unused: %s%s.", name, ", ".join(things[:MOST_NAMED]), more)


@contextmanager
def reading(name: object, *faults: type[Exception]) -> Iterator[None]:
    """Report a library's failure to read a file as bad input. `faults` add to the usual errors."""
    faults += OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib_error
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        cause = error.strerror or "No such file"
        raise InputError(f"{name} cannot be opened: {cause}. Check the path.") from error
    except faults as error:
        if getattr(error, "errno", None) in FULL:
            raise  # from a scratch file, and no fault of the input
        raise InputError(
            f"{name} cannot be read: {str(error)[:300].rstrip('.')}.\n"
            "It is damaged, cut short or in another layout: copy it again, or give --format."
        ) from error
