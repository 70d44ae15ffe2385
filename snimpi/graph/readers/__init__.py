"""The layouts that a source may have. A reader's module is imported only when it is chosen."""

import importlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from snimpi.errors import InputError, NotInSourceError
from snimpi.graph.archives import is_archive, part_files, unpack
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.feature_files import add_features
from snimpi.graph.readers.formats.heterogeneous import Heterogeneous
from snimpi.graph.readers.named import from_named_arrays
from snimpi.graph.settings import OF_NODES, PartitionOptions
from snimpi.graph.source import Source, report_unused
from snimpi.options import flag


@dataclass(frozen=True)
class Format:
    """A layout. `reader` names a `module.function(path, options, scratch)` of this package."""

    reader: str
    suffixes: tuple[str, ...] = ()  # of a layout that is one file
    files: tuple[str, ...] = ()  # of a layout that is a folder; the first pattern marks it
    options: tuple[str, ...] = ()  # that it takes, of those that not every layout does


_NAMED = ("weighted", "split_index")
_TABLE = (
    *(*OF_NODES, "nodes", "drop_unknown", "header", "decimal", "comments", "weighted"),
    *("source_column", "target_column", "weight_column", "edge_attr_columns", "edge_type_column"),
    *("same_ids", "separator", "source_type", "target_type"),
)
FORMATS = {
    "npz": Format("named.read_npz", (".npz",), options=_NAMED),
    "hdf5": Format("named.read_hdf5", (".h5", ".hdf5", ".hdf"), options=_NAMED),
    "planetoid": Format("formats.planetoid.read", files=("ind.*.graph", "ind.*")),
    "ogb": Format("formats.ogb.read", files=("raw/*.*z", "split/*/*"), options=("split_index",)),
    "reddit": Format(
        "formats.benchmarks.read_reddit", files=("reddit_data.npz", "reddit*graph.npz")
    ),
    "graphsaint": Format(
        "formats.benchmarks.read_graphsaint", files=("adj_full.npz", "feats.npy", "*.json")
    ),
    "igb": Format(
        "formats.benchmarks.read_igb",
        files=("paper__cites__paper/edge_index.npy", "paper/*.npy"),
        options=("classes",),
    ),
    "mtx": Format("formats.matrix_market.read", (".mtx", ".mm"), options=("weighted",)),
    "metis": Format("formats.metis.read", (".graph", ".metis"), options=("weighted",)),
    "snap": Format(
        "tables.graph.read", (".txt", ".edges", ".edgelist", ".el", ".dat", ".data"), options=_TABLE
    ),
    "table": Format(
        "tables.graph.read", (".csv", ".tsv", ".tab", ".cites", ".parquet", ".pq"), options=_TABLE
    ),
    "konect": Format("tables.graph.read_konect", (".konect",), options=_TABLE),
    "graphml": Format("formats.networks.read_graphml", (".graphml",), options=_TABLE),
    "gml": Format("formats.networks.read_gml", (".gml",), options=_TABLE),
    "adjlist": Format("formats.networks.read_adjacency_list", (".adjlist",), options=_TABLE),
    "mat": Format("formats.matlab.read", (".mat",), options=_NAMED),
    "gexf": Format("formats.networks.read_gexf", (".gexf",), options=_TABLE),
    "pajek": Format("formats.pajek.read", (".net", ".paj", ".pajek"), options=_TABLE),
    "pyg": Format("formats.pyg.read", (".pt", ".pth"), options=_NAMED),
}
# What to do with files that no reader takes, by their suffixes.
WAYS_IN = {
    (".pkl", ".pickle", ".gpickle", ".joblib"): "A pickle can run code. If you trust it, load it "
    "in Python and give its graph to snimpi.partition",
    (".bin", ".dgl"): "If it is DGL's, give torch_geometric.utils.from_dgl(graph) to "
    "snimpi.partition",
    (".json",): "If it is NetworkX's, give networkx.node_link_graph(data) to snimpi.partition",
    (".xlsx", ".xls", ".ods"): "Save the sheets of edges and of nodes as CSV",
    (".npy",): "Save the edges with numpy.savez, as `edge_index`",
    (".dot", ".gv", ".gt", ".gephi", ".rds", ".cys"): "Export the graph as GraphML",
}


def read_source(source: Any, options: PartitionOptions, scratch: Path) -> Source:
    """Read a path, a list of tables, a dict of arrays, a `Heterogeneous` or a `NetworkxGraph`."""
    if isinstance(source, Path) and is_archive(source) and source.exists():
        inner = unpack(source, Path(tempfile.mkdtemp(dir=scratch), source.name), source)
        return replace(read_source(inner, options, scratch), name=str(source))
    if isinstance(source, list) or (isinstance(source, Path) and options.source_type):
        graph = _read_tables(source if isinstance(source, list) else [source], options, scratch)
    elif isinstance(source, Path):
        name, path = _locate(source, options)
        _refuse_idle_options(options, FORMATS[name].options, f"{source}, whose format is {name}")
        module, function = FORMATS[name].reader.rsplit(".", 1)
        reader = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        graph = reader(path, options, scratch)
    elif isinstance(source, dict):
        _refuse_idle_options(options, _NAMED, "arrays in memory")
        graph = from_named_arrays(Arrays(source, "The graph in memory"), options)
    elif isinstance(source, Heterogeneous):
        _refuse_idle_options(options, _NAMED, "a HeteroData")
        graph = source.read(options)
    else:
        _refuse_idle_options(options, _TABLE, "a NetworkX graph")
        graph = source.read(options, scratch)
    if options.features:
        add_features(graph, options, scratch)
    return graph


def _read_tables(sources: list[Path], options: PartitionOptions, scratch: Path) -> Source:
    """Read a table for each type of edge, or one whose two ends have types."""
    from snimpi.graph.readers.tables.graph import read_several

    for source in sources:
        if (name := _locate(source, options)[0]) not in ("table", "snap", "adjlist"):
            raise NotInSourceError(
                f"{source} is in the format {name}, but types are made of tables of edges.\n"
                "Give it alone, and without --source-type and --target-type."
            )
    _refuse_idle_options(options, _TABLE, "tables")
    return read_several(sources, options, scratch)


def source_files(source: Path, options: PartitionOptions) -> list[Path]:
    """List every file that reading `source` may open."""
    if is_archive(source):
        return [source]
    name, path = _locate(source, options)
    files = sorted(file for pattern in FORMATS[name].files for file in path.glob(pattern))
    return files or part_files(path)


def _locate(path: Path, options: PartitionOptions) -> tuple[str, Path]:
    """Return the format's name, and the file or folder that its reader takes."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    formats = {options.format: FORMATS[options.format]} if options.format else FORMATS
    if path.is_dir():
        return _locate_in_folder(path, formats)
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save its content to one first.")
    for name, each in formats.items():
        if any(map(path.match, each.files[:2])) and any(path.parent.glob(each.files[0])):
            raise InputError(f"{path} is one file of a {name} graph. Give its folder instead.")
        if each.files and options.format:
            raise InputError(f"{path} is a file, but a {name} graph is a folder. Give that.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    for name, each in formats.items():
        if options.format or suffix in each.suffixes:
            return name, path
    if path.name.startswith("out."):
        return "konect", path
    if options.nodes:
        return "table", path
    for suffixes, way in WAYS_IN.items():
        if suffix in suffixes:
            raise InputError(f"{path}: snimpi reads no {suffix} file as a graph.\n{way}.")
    raise InputError(
        f"{path}: its name does not tell its layout.\nGive --format, one of {', '.join(FORMATS)}; "
        "or save the edges as CSV."
    )


def _locate_in_folder(path: Path, formats: dict[str, Format]) -> tuple[str, Path]:
    for folder in (path, path / "processed"):  # IGB nests its files
        for name, each in formats.items():
            if each.files and any(folder.glob(each.files[0])):
                return name, folder
    if (
        "konect" in formats
        and any(path.glob("meta.*"))
        and (graph := min(path.glob("out.*"), default=None))
    ):
        report_unused(path, sorted(file.name for file in path.glob("ent.*")))
        return "konect", graph
    parts = part_files(path)
    if formats.keys() & {"table", "snap"} and parts and all(map(_may_be_table, parts)):
        return "table", path
    held = sorted(each.name for each in path.glob("*"))
    raise InputError(
        f"{path} is neither a partition nor a graph in a known layout; it holds "
        f"{', '.join(held[:6]) or 'nothing'}{', ...' * (len(held) > 6)}.\n"
        "Give the graph's own file or folder."
    )


def _may_be_table(path: Path) -> bool:
    others = (each for each in FORMATS.values() if each.reader != "tables.graph.read")
    return not path.name.lower().endswith((".npy", *(e for each in others for e in each.suffixes)))


def _refuse_idle_options(options: PartitionOptions, taken: tuple[str, ...], source: str) -> None:
    particular = {name for each in FORMATS.values() for name in each.options}
    for name in sorted(options.given().keys() & particular - set(taken)):
        raise NotInSourceError(f"{flag(name)} does not apply to {source}. Drop it.", name)
