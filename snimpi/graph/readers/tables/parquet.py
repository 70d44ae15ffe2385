"""Parquet: one file, or a folder of parts whose `key=value` subfolders are columns too."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from snimpi.errors import InputError
from snimpi.graph import limits
from snimpi.graph.readers.tables.table import CellBatch, Table
from snimpi.graph.source import reading


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def open_parquet(path: Path, files: list[Path]) -> Table:
    with reading(path):
        schema = pyarrow.parquet.read_schema(files[0])
        keys = _folder_keys(path, files) if path.is_dir() else [{}]
        # Of an index that counts in even steps, pandas saves only the rule.
        indices = (schema.pandas_metadata or {}).get("index_columns", []) if len(files) == 1 else []
        ranges = [each for each in indices if isinstance(each, dict) and each.get("name")]
    extra = [
        key for key in dict.fromkeys(k for each in keys for k in each) if key not in schema.names
    ]
    names = [*schema.names, *extra, *(str(each["name"]) for each in ranges)]

    def batches() -> Iterator[CellBatch]:
        rows = max(limits.BLOCK_ENTRIES // max(len(names), 64), 1)
        for part, values in zip(files, keys, strict=True):
            with reading(part), pyarrow.parquet.ParquetFile(part) as file:
                if file.schema_arrow.names != schema.names:
                    raise InputError(
                        f"{part} has other columns than {files[0].name}.\n"
                        "Give a folder with the parts of one table, and nothing else."
                    )
                first = 0
                for batch in file.iter_batches(rows, use_threads=False):
                    at = np.arange(first, first := first + len(batch))
                    columns = [pa.repeat(values.get(key), len(at)) for key in extra]
                    columns += [pa.array(each["start"] + each["step"] * at) for each in ranges]
                    yield CellBatch(batch.columns + columns, at + 1, part)

    return Table(path, names, batches)


def _folder_keys(folder: Path, files: list[Path]) -> list[dict[str, Any]]:
    """Return, for each file, the values that its folders' names give, as text."""
    paths = [f"/{file.relative_to(folder)}" for file in files]
    keys = {name.partition("=")[0] for x in paths for name in x.split("/")[:-1] if "=" in name}
    hive = pyarrow.dataset.HivePartitioning(pa.schema([(key, pa.string()) for key in sorted(keys)]))
    return [pyarrow.dataset.get_partition_keys(hive.parse(path)) for path in paths]
