"""manifest.json: what a partition folder holds, and how it came about."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from snimpi.errors import InputError
from snimpi.graph.part import Manifest
from snimpi.graph.store.migration import migrate_manifest

# A partition gets the lowest version that no older snimpi would misread.
FORMAT_VERSION, REGRESSION_VERSION, PRECISE_VERSION = VERSIONS = 1, 2, 3
MANIFEST = "manifest.json"
IF_PRESENT = (
    *("edge_features", "edge_type_names", "node_type_names", "part_typed_edges"),
    *("node_type_counts", "node_type_columns", "edge_type_ends", "reversed_edges"),
    *("feature_offsets", "float64_targets", "lacks_labelled"),
)
CURE = "Copy the whole folder again, or run `snimpi partition` again."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents(Manifest):
    """All that manifest.json holds."""

    identity: str  # of the graph and its layout; each part's file repeats it
    source: str
    method: str
    sparse_features: bool
    duplicates: int
    loops: int
    isolated: int
    unlabelled: int
    part_rows: list[int]
    part_edges: list[int]
    part_feature_entries: list[int]
    part_cut_edges: list[int]  # in-edges from other parts
    part_halo_rows: list[int]
    part_sent_rows: list[int]  # boundary rows, once for each peer that needs them
    part_typed_edges: list[int] | None = None
    # Each split's numbers of nodes and its fingerprint, and what else a fingerprint hashes.
    stored_splits: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    digests: list[str] = dataclasses.field(default_factory=list)
    lacks_labelled: bool = False  # the parts have no such dataset beside their multi-label rows


def part_file(folder: Path, part: int) -> Path:
    return folder / f"part-{part:05d}.h5"


def is_partition(path: Path) -> bool:
    """Whether a folder is meant as a partition, whole or not."""
    if next(path.glob("part-[0-9][0-9][0-9][0-9][0-9].h5"), None):
        return True
    return (path / MANIFEST).is_file() and b'"part_rows"' in (path / MANIFEST).read_bytes()


def write_manifest(folder: Path, contents: Contents) -> None:
    fields = dataclasses.asdict(contents)
    fields = {name: value for name, value in fields.items() if value or name not in IF_PRESENT}
    version = REGRESSION_VERSION if contents.regression else FORMAT_VERSION
    if contents.feature_offsets or contents.float64_targets:
        version = PRECISE_VERSION
    stored = {"format_version": version, "checksum": _checksum(fields), **fields}
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
    (folder / MANIFEST).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_manifest(folder: str | os.PathLike[str]) -> Contents:
    path = Path(folder, MANIFEST)
    try:
        fields = dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(
            f"{folder} is not a whole partition: {MANIFEST}: {error.strerror}.\n{CURE}"
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}.\n{CURE}") from error
    if (version := fields.pop("format_version", None)) not in VERSIONS:
        raise InputError(
            f"{path} has format version {version}, but this snimpi reads up to "
            f"{VERSIONS[-1]}.\nUpgrade snimpi, or run `snimpi partition` again."
        )
    if fields.pop("checksum", None) != _checksum(fields):
        raise InputError(f"{path} was changed after it was written.\n{CURE}")
    try:
        return msgspec.convert(migrate_manifest(fields), Contents)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}.\n{CURE}") from error


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


def parts_of_rank(folder: object, parts: int, rank: int, ranks: int) -> range:
    """Return the consecutive parts that one rank joins."""
    if parts % ranks:
        raise InputError(
            f"{folder} has {parts} part{'s' * (parts != 1)}, but this job has {ranks} ranks.\n"
            f"Start it with `mpirun -n {parts}`, or run `snimpi partition ... --parts {ranks}`."
        )
    return range(rank * parts // ranks, (rank + 1) * parts // ranks)
