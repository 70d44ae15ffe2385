"""The settings of `snimpi partition`."""

import dataclasses
import numbers
from itertools import combinations
from typing import Any

from snimpi.errors import InputError
from snimpi.options import Options, flag, option, options_from

METHOD_NAMES = ("metis", "random", "range", "streaming", "hypergraph")
FORMAT_NAMES = (
    *("npz", "hdf5", "planetoid", "ogb", "reddit", "graphsaint", "igb"),
    *("mtx", "metis", "snap", "table", "konect", "graphml", "gml", "adjlist", "mat"),
    *("gexf", "pajek", "pyg"),
)
# The first that fits a table best is taken: decimal commas fit "," as well as ";".
SEPARATORS = {
    "colons": "::",
    "tab": "\t",
    "semicolon": ";",
    "pipe": "|",
    "comma": ",",
    "blank": " ",
}
OF_NODES = ("id_column", "label_column", "feature_columns", "split_column", "node_type_column")
# These say how to cut a graph, or name one graph's files and split. All others say how to read it.
NOT_FOR_READING = (
    *("method", "assignment", "like", "seed"),
    *("nodes", "features", "labels", "split", "split_index"),
)
JOINED_BY_COMMAS = (
    *("feature_columns", "edge_attr_columns", "label_column", "unlabelled"),
    *("source_type", "target_type"),
)
EXCLUSIVE = [
    *combinations(("method", "assignment", "like"), 2),
    ("labels", "label_column"),
    ("split", "split_column"),
    ("split", "split_index"),
    ("features", "feature_columns"),
    ("source_type", "same_ids"),
    ("source_type", "features"),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartitionOptions(Options):
    """How a source is read and cut."""

    method: str | None = option(
        None,
        "how to cut the graph (default: metis if it fits one rank, or streaming)",
        words=METHOD_NAMES,
    )
    assignment: str | None = option(None, "take each node's part from a .part file", metavar="FILE")
    like: str | None = option(
        None, "read as this partition was, and keep its nodes' parts and split", metavar="OLD"
    )
    seed: int = option(0, "seed of the method", least=0, below=2**31)
    task: str = option(
        "classification",
        "whether the labels are classes or numbers, or else edges are to be predicted",
        words=("classification", "regression", "link"),
    )
    directed: bool = option(False, "keep the direction of edges")
    format: str | None = option(None, "layout of SOURCE (default: by its path)", words=FORMAT_NAMES)
    split: str | None = option(None, "node ids under train, valid and test", metavar="FILE")
    split_index: int | None = option(None, "which of several splits to use (default: 0)", least=0)
    split_seed: int = option(0, "seed of the 60/20/20 split of a graph that has none", least=0)
    split_by: str = option(
        "id", "what decides a node's set in that split: its id, or its place", words=("id", "order")
    )
    labels: str | None = option(None, "a label per node: .npy, or a line each", metavar="FILE")
    class_names: bool = option(True, "name the classes as an array `class_names` does")
    features: str | None = option(
        None,
        "features: a row per node (.npy, sparse .npz) or a list per id (.json)",
        metavar="FILE",
    )
    lists: str | None = option(
        None,
        "what a list of features holds: values, or the columns that are 1 (default: by content)",
        words=("values", "columns"),
    )
    fill_empty: float | None = option(
        None, "stands in for empty and NaN features and edge attributes"
    )
    unlabelled: str | None = option(
        None, "labels that mean none, joined by commas", metavar="VALUE"
    )
    negative_classes: bool | None = option(
        None, "whether labels such as -1 are classes (default: only in -1, 1 or a wider scale)"
    )
    weighted: bool | None = option(
        None, "read edge weights (default: only those named edge_weight or weight)"
    )
    classes: int | None = option(None, "which of IGB's labels: 19 (default) or 2983", least=1)
    nodes: str | tuple[str, ...] | None = option(
        None, "table with one row per node, or one for each type", metavar="TABLE", several=True
    )
    id_column: str | None = option(None, "its column of ids", metavar="C")
    label_column: str | None = option(
        None, "its column of labels, or columns of targets", metavar="C"
    )
    feature_columns: str | None = option(
        None,
        "its features: names, patterns or FIRST:LAST, joined by commas",
        metavar="C,C",
        several=True,
    )
    split_column: str | None = option(None, "its column of train, valid or test", metavar="C")
    node_type_column: str | None = option(None, "its column of node types", metavar="C")
    source_column: str | None = option(None, "the edge table's column of senders", metavar="C")
    target_column: str | None = option(None, "the edge table's column of receivers", metavar="C")
    weight_column: str | None = option(None, "the edge table's column of weights", metavar="C")
    edge_type_column: str | None = option(None, "the edge table's column of types", metavar="C")
    edge_attr_columns: str | None = option(
        None, "the edge table's attributes, as for --feature-columns", metavar="C,C", several=True
    )
    source_type: str | None = option(
        None, "the senders' type, with ids of its own; or each table's, by commas", metavar="NAME"
    )
    target_type: str | None = option(None, "the receivers' type, likewise", metavar="NAME")
    same_ids: bool = option(False, "both ends are of one kind, despite names like user_id,item_id")
    separator: str | None = option(
        None,
        "what separates the tables' cells (default: by their content)",
        words=tuple(SEPARATORS),
    )
    header: str | None = option(
        None,
        "which tables name their columns (default: by their content)",
        words=("both", "edges", "nodes", "none"),
    )
    decimal: str | None = option(
        None, "the tables' decimal mark (default: by their content)", words=("point", "comma")
    )
    comments: bool | None = option(
        None, "whether a line such as `#Nodes 4` is a comment (default: by the content)"
    )
    drop_unknown: bool = option(False, "drop edges to nodes that the node table lacks")

    def __post_init__(self) -> None:
        names = {"\\t": "tab"} | {character: name for name, character in SEPARATORS.items()}
        if isinstance(self.separator, str):
            object.__setattr__(self, "separator", names.get(self.separator, self.separator))
        super().__post_init__()
        for first, second in EXCLUSIVE:
            if getattr(self, first) and getattr(self, second):
                raise InputError(f"{flag(first)} and {flag(second)} exclude each other. Drop one.")
        if bool(self.source_type) != bool(self.target_type):
            raise InputError("--source-type and --target-type go together. Give both.")

    @classmethod
    def from_keywords(cls, **options: Any) -> "PartitionOptions":
        """Take settings from Python: None means the default, and columns may come as a list."""
        for name in JOINED_BY_COMMAS:
            if isinstance(values := options.get(name), list | tuple):
                options[name] = ",".join(map(str, values))
        if isinstance(options.get("unlabelled"), numbers.Real):
            options["unlabelled"] = str(options["unlabelled"])
        return options_from(cls, options)

    @property
    def regression(self) -> bool:
        return self.task == "regression"

    @property
    def node_tables(self) -> tuple[str, ...]:
        return (
            (self.nodes,) if isinstance(self.nodes, str) and self.nodes else (*(self.nodes or ()),)
        )

    def given(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def reading(self) -> dict[str, Any]:
        """Return the given settings that another source of the same kind would need too."""
        return {name: value for name, value in self.given().items() if name not in NOT_FOR_READING}
