"""Partitions a source, when the user asks or before training."""

import dataclasses
import hashlib
import logging
import numbers
import os
import pickle
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snimpi.errors import InputError
from snimpi.graph.archives import part_files
from snimpi.graph.datasets.catalogue import CATALOGUE
from snimpi.graph.datasets.fetching import fetch
from snimpi.graph.datasets.synthetic import built_in_graph
from snimpi.graph.limits import MOST_PARTS
from snimpi.graph.partitioning.predecessor import read_as_before
from snimpi.graph.readers import read_source, source_files
from snimpi.graph.readers.feature_files import add_labels
from snimpi.graph.readers.formats.heterogeneous import Heterogeneous
from snimpi.graph.readers.memory import is_networkx, named_arrays
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.store.describe import summary
from snimpi.graph.store.manifest import FORMAT_VERSION, is_partition, parts_of_rank, read_manifest
from snimpi.graph.store.writing import staged
from snimpi.graph.team import Team
from snimpi.options import flag

log = logging.getLogger("snimpi")
HOME = Path("partitions")
# Raise it whenever a source would be read or stored differently, so that `train` partitions anew.
IMPORT_VERSION = 9


def partition(
    source: Any, parts: int | None = None, out: str | os.PathLike[str] | None = None, **options: Any
) -> Path:
    """Split a graph into `parts` files under `out` (by default partitions/NAME-PARTS).

    `source` is a path, a list of the paths of edge tables, a mapping of NumPy or SciPy arrays
    under PyG's names, a PyG `Data` or `HeteroData`, or a NetworkX graph. The options are the flags
    of `snimpi partition`. An earlier partition at `out` is replaced once the new one is whole.
    """
    return partition_on(Team(), source, parts, out, options)


def partition_on(
    team: Team,
    source: Any,
    parts: int | None,
    out: str | os.PathLike[str] | None,
    options: dict[str, Any],
) -> Path:
    """Do what `partition` does, on all ranks of a team, which must share the source and `out`."""
    source, settings = _settled(source, options)
    if settings.like:
        if parts not in (None, old := read_manifest(settings.like).parts):
            raise InputError(f"{settings.like} has {old} parts, which --like keeps. Drop --parts.")
        parts = old
    if parts is None:
        raise InputError("The number of parts is missing. Give --parts K, or --like OLD.")
    if isinstance(source, Path) and is_partition(source):
        raise InputError(f"{source} is a partition already. Give the graph that it was made from.")
    folder = Path(out) if out is not None else HOME / f"{_short_name(source)}-{parts}"
    _build(source, parts, folder, settings, team, replace=True)
    return folder


def ensure_partition(source: Any, ranks: int, **options: Any) -> Path:
    """Return a partition of `source` for `ranks` ranks, made unless an up-to-date one exists.

    None stands for the built-in graph, and a public graph's name for its download. `split_index`
    is left to `with_split`, and so is `split` if the source is a partition.
    """
    name = "demo" if source is None else None
    if isinstance(source, str) and source in CATALOGUE and not Path(source).exists():
        source = fetch(source)
    source, settings = _settled(built_in_graph() if source is None else source, options)
    settings = dataclasses.replace(settings, split_index=None)
    if isinstance(source, Path) and is_partition(source):
        given = [key for key, value in options.items() if value is not None]
        if given := [key for key in given if key not in ("split", "split_index")]:
            raise InputError(
                f"{source} is partitioned already, so {flag(given[0])} would do nothing.\n"
                "Drop it, or give it to `snimpi partition`."
            )
        parts_of_rank(source, read_manifest(source).parts, 0, ranks)
        return source
    parts = read_manifest(settings.like).parts if settings.like else ranks
    parts_of_rank(settings.like, parts, 0, ranks)
    folder = HOME / f"{name or _short_name(source)}-{parts}-{_stamp(source, settings)}"
    if is_partition(folder):
        log.info("Reusing the partition in %s.", folder)
    else:
        _build(source, parts, folder, settings, Team(), replace=False)
    return folder


def _settled(source: Any, options: dict[str, Any]) -> tuple[Any, PartitionOptions]:
    """Return the source and its settings, with what --like and a folder's files add to them."""
    settings, source = PartitionOptions.from_keywords(**options), _path_or_arrays(source)
    if settings.like:
        settings = PartitionOptions.from_keywords(**read_as_before(options))
    if isinstance(source, Path) and (source / "graph.npz").is_file():
        split, source = source / "split.npz", source / "graph.npz"
        if split.is_file() and settings.split is None and settings.split_index is None:
            settings = dataclasses.replace(settings, split=str(split))
    return source, settings


def _build(
    source: Any, parts: int, out: Path, options: PartitionOptions, team: Team, *, replace: bool
) -> None:
    from snimpi.graph.partitioning.build import Build

    if not isinstance(parts, numbers.Integral) or not 1 <= int(parts) <= MOST_PARTS:
        raise InputError(f"--parts takes a whole number from 1 to {MOST_PARTS}, not {parts!r}.")
    try:
        # The inner block ends on all ranks before rank 0 clears the scratch or moves the result.
        with team.failing_together(), ExitStack() as stack, team.failing_together():
            folder, scratch = team.on_root(
                lambda: stack.enter_context(staged(out, replace=replace))
            )
            if not folder.is_dir():
                raise InputError(
                    f"Rank {team.rank} does not see the folder that rank 0 made beside {out}.\n"
                    "Give an --out on a file system that all ranks share."
                )
            graph = None if team.rank else read_source(source, options, scratch)
            if graph and options.labels:
                add_labels(graph, Path(options.labels))
            contents = Build(graph, int(parts), options, team, scratch).write(folder)
    except MemoryError as error:
        raise InputError(
            f"Memory ran out while partitioning {_short_name(source)}.\n"
            "Use --method streaming, or a machine with more memory."
        ) from error
    if contents:
        log.info("%s\nWrote %s.", summary(contents), out)


def _path_or_arrays(source: Any) -> Any:
    if isinstance(source, list | tuple) and {*map(_is_path, source)} == {True}:
        return [*map(Path, source)] if source[1:] else Path(source[0])
    if is_networkx(source):
        from snimpi.graph.readers.formats.networks import NetworkxGraph

        return NetworkxGraph(source, "The graph in memory")
    if hasattr(source, "edge_types") and hasattr(source, "node_types"):
        return Heterogeneous.in_memory(source)
    return Path(source) if _is_path(source) else named_arrays(source)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _short_name(source: Any) -> str:
    if isinstance(source, list):
        return _short_name(source[0])
    if not isinstance(source, Path):
        return "graph"
    path = source.resolve()
    name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    # cora/graph.npz and pubmed/graph.npz must not replace each other's partitions.
    return f"{path.parent.name}-{name}" if name in ("graph", "edges", "data") else name


def _stamp(source: Any, options: PartitionOptions) -> str:
    """Return a hash that changes whenever the source, a file beside it or an option does."""
    digest = hashlib.sha256(repr((FORMAT_VERSION, IMPORT_VERSION, options.given())).encode())
    digest.update(read_manifest(options.like).identity.encode() if options.like else b"")
    extras = [options.split, options.assignment, options.features, options.labels]
    extras += options.node_tables
    files = [file for name in extras if name for file in part_files(Path(name))]
    if isinstance(source, Path | list):
        for path in source if isinstance(source, list) else [source]:
            files += source_files(path, options)
    else:
        pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
        pickler.fast = True  # equal content then gives equal bytes, whichever objects are shared
        pickler.dump(source)
    for file in filter(Path.exists, files):
        status = file.stat()  # unlike the time of modification, ctime survives no `cp -p`
        state = file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        digest.update(repr(state).encode())
    return digest.hexdigest()[:12]
