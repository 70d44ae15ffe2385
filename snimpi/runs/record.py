"""run.json and summary.json: what ran under which settings, read back with every key checked."""

from pathlib import Path
from types import NoneType
from typing import Any

from snimpi.errors import InputError
from snimpi.runs.files import read_json
from snimpi.runs.migration import migrate_record

SETTINGS, SUMMARY = "run.json", "summary.json"
# These change no result.
UNREMARKABLE = ("out", "overwrite", "resume", "checkpoint_every", "timeout", "memory_gib")

Record = dict[str, Any]

# What readers rely on, and every release has written: a key's types, or a table or list of such.
_FIGURE = (int, float, NoneType)
_CONFIG = {
    **dict.fromkeys(["graph", "out", "halo", "model", "norm", "normalize"], str),
    **dict.fromkeys(["layers", "hidden"], int),
    **dict.fromkeys(["residual", "inductive"], bool),
    "heads": (int, NoneType),
}
_GRAPH = {
    **dict.fromkeys(["nodes", "edges", "features", "classes"], int),
    **dict.fromkeys(["directed", "multilabel"], bool),
    "label_names": [(int, float, str)],
    "fingerprint": str,
}
_RESULTS = {
    **dict.fromkeys(["valid_score", "test_score", "final_train_loss", "best_epoch"], _FIGURE),
    **dict.fromkeys(["epoch_seconds", "total_seconds", "peak_rss_bytes"], _FIGURE),
    **dict.fromkeys(["epochs", "ranks"], int),
    "status": str,
    "bytes": dict.fromkeys(
        ["halo", "weights", "evaluation", "setup", "control", "trace", "halo_if_exact"], int
    ),
    "predictor": {"fallbacks": int},
}
_STAGES = {"stages": [{"first_epoch": int, "config": _CONFIG}]}
_FEATURES = {"features": {"names": [str], "mean": [float], "scale": [float]}}


def read_record(path: Path) -> Record:
    record = read_json(path)
    form: Record = {"config": _CONFIG, "metric": str, "graph": _GRAPH}
    form |= _RESULTS if path.name == SUMMARY else {}
    if record.keys() & (_STAGES | _FEATURES):
        form |= _STAGES if path.name == SUMMARY else _STAGES | _FEATURES
    _check(record, form, path, "")
    if len(record["graph"]["label_names"]) != record["graph"]["classes"]:
        raise damaged(path, "graph.label_names")
    if record.get("stages") == []:
        raise damaged(path, "stages")
    return migrate_record(record)


def damaged(path: Path, key: str) -> InputError:
    return InputError(
        f"{path} is damaged: `{key}` is missing or wrong.\nRestore the file, or train again."
    )


def _check(value: Any, form: Any, path: Path, key: str) -> None:
    kinds: Any = type(form) if isinstance(form, dict | list) else form
    if not isinstance(value, kinds):
        raise damaged(path, key)
    if isinstance(form, dict):
        for name, inner in form.items():
            _check(value.get(name, ...), inner, path, f"{key}.{name}".lstrip("."))
    elif isinstance(form, list):
        for each in value:
            _check(each, form[0], path, key)


def changes(then: Record, now: Record, defaults: Record) -> dict[str, tuple[Any, Any]]:
    """The settings that differ. None stands for a setting's value in `defaults`.

    Settings that a later snimpi added are not in `then`, and do not count as changed.
    """

    def meant(settings: Record, name: str) -> Any:
        return defaults.get(name) if settings.get(name) is None else settings[name]

    pairs = {name: (meant(then, name), meant(now, name)) for name in then}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def with_stage(earlier: list[Record], stage: Record, defaults: Record) -> list[Record]:
    """`stage` joins the `earlier` ones, unless it only goes on with the last."""
    if earlier and earlier[-1].get("ranks", stage["ranks"]) == stage["ranks"]:
        changed = changes(earlier[-1]["config"], stage["config"], defaults)
        if changed.keys() <= {*UNREMARKABLE, "epochs", "graph", "init"}:
            return earlier
    return [*earlier, stage]
