"""Checks the parts of a run's files that only the report reads."""

import logging
import math
from pathlib import Path
from typing import Any

from snimpi.runs.record import Record, damaged

TABLES = {
    "per_class": ("precision", "recall", "f1", "support"),
    "per_target": ("r2", "rmse", "mae"),
}
RANKINGS = ("ranking", "baseline_ranking")

log = logging.getLogger("snimpi")


def sound_epochs(records: list[Record], path: Path) -> list[Record]:
    sound = [record for record in records if _is_epoch(record)]
    if len(sound) < len(records):
        log.warning("warning: %d damaged line(s) of %s left out.", len(records) - len(sound), path)
    return sound


def _is_epoch(record: Record) -> bool:
    time, sent = record.get("time"), record.get("bytes")
    return (
        isinstance(time, dict)
        and isinstance(sent, dict)
        and {"halo", "halo_if_exact"} <= sent.keys()
        and all(map(_is_size, [record["epoch"], record["seconds"], *time.values(), *sent.values()]))
        and all(_is_figure(record.get(name)) for name in ("loss", "valid_score"))
    )


def check_results(facts: Record, path: Path) -> None:
    """Refuse a damaged result. Any result may be absent, as from an older run."""
    outputs = facts["graph"]["classes"]

    def is_table(table: Record, names: tuple[str, ...]) -> bool:
        return _is_matrix([table[name] for name in names], len(names), outputs, _is_figure)

    def is_confusion(found: Record) -> bool:
        classes = found["classes"]
        known = all(type(each) is int and -1 <= each < outputs for each in classes)
        return known and _is_matrix(found["counts"], len(classes), len(classes), _is_size)

    def is_sample(found: Record) -> bool:
        shape = len(found["true"]), len(found["true"][0])
        both = (_is_matrix(found[name], *shape, _is_figure) for name in ("true", "predicted"))
        return 0 < shape[1] <= outputs and all(both)

    tests: dict[str, Any] = {
        "baseline_score": _is_figure,
        "per_class": lambda found: is_table(found, TABLES["per_class"]),
        "per_target": lambda found: is_table(found, TABLES["per_target"]),
        **dict.fromkeys(RANKINGS, lambda found: all(map(_is_figure, found.values()))),
        "confusion": is_confusion,
        "sample": is_sample,
        "bytes": lambda found: all(map(_is_size, found.values())),
        "halo_bytes_by_pair": lambda found: _is_matrix(found, len(found), len(found), _is_size),
        "warnings": lambda found: isinstance(found, list),
    }
    for key, test in tests.items():
        try:
            sound = facts.get(key) is None or test(facts[key])
        except (AttributeError, LookupError, TypeError):
            sound = False
        if not sound:
            raise damaged(path, key)


def _is_matrix(rows: Any, height: int, width: int, test: Any) -> bool:
    shaped = len(rows) == height > 0 and all(len(row) == width for row in rows)
    return shaped and all(test(value) for row in rows for value in row)


def _is_figure(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and abs(value) < math.inf)


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**63
