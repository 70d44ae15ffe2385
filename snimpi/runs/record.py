"""run.json and summary.json: what ran under which settings, read back with every key checked."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from snimpi.errors import InputError
from snimpi.runs.files import read_json
from snimpi.runs.migration import migrate_record
from snimpi.transport.counters import KINDS

SETTINGS, SUMMARY = "run.json", "summary.json"
# These change no result.
UNREMARKABLE = ("out", "overwrite", "resume", "checkpoint_every", "timeout", "memory_gib")
_CURE = "Restore the file, or train again."

Record = dict[str, Any]


def _table(*groups: tuple[str, Any], **kinds: Any) -> Any:
    """Return the type of a JSON object. Each group is the names of several keys, and their type."""
    shared = [(name, kind) for names, kind in groups for name in names.split()]
    return msgspec.defstruct("table", [*shared, *kinds.items()])


# What readers rely on, and every release has written. Other keys pass unchecked.
_CONFIG = _table(
    ("graph out halo model norm normalize", str),
    ("layers hidden", int),
    ("residual inductive", bool),
    heads=int | None,
)
_GRAPH = _table(
    ("nodes edges features classes", int),
    ("directed multilabel", bool),
    label_names=list[bool | int | float | str],
    fingerprint=str,
)
_RUN = _table(config=_CONFIG, metric=str, graph=_GRAPH)
_RESULTS = _table(
    ("valid_score test_score final_train_loss best_epoch", float | None),
    ("epoch_seconds total_seconds peak_rss_bytes", float | None),
    ("epochs ranks", int),
    status=str,
    bytes=_table((" ".join([*KINDS, "halo_if_exact"]), int)),
    predictor=_table(fallbacks=int),
)
# The first release wrote neither of these.
_STAGE: Any = _table(first_epoch=int, config=_CONFIG)
_STAGES = _table(stages=Annotated[list[_STAGE], msgspec.Meta(min_length=1)])
_FEATURES = _table(features=_table(("mean scale", list[float]), names=list[str]))


def read_record(path: Path) -> Record:
    record = read_json(path)
    forms = [_RUN, _RESULTS] if path.name == SUMMARY else [_RUN]
    if record.keys() & {"stages", "features"}:
        forms += [_STAGES] if path.name == SUMMARY else [_STAGES, _FEATURES]
    try:
        for form in forms:
            msgspec.convert(record, form)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}.\n{_CURE}") from error
    if len(record["graph"]["label_names"]) != record["graph"]["classes"]:
        raise damaged(path, "graph.label_names")
    return migrate_record(record)


def damaged(path: Path, key: str) -> InputError:
    return InputError(f"{path} is damaged: `{key}` is missing or wrong.\n{_CURE}")


def changes(then: Record, now: Record, defaults: Record) -> dict[str, tuple[Any, Any]]:
    """Return both values of each setting that differs. None stands for the value in `defaults`.

    Settings that a later snimpi added are not in `then`, and do not count as changed.
    """

    def meant(settings: Record, name: str) -> Any:
        return defaults.get(name) if settings.get(name) is None else settings[name]

    pairs = {name: (meant(then, name), meant(now, name)) for name in then}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def with_stage(earlier: list[Record], stage: Record, defaults: Record) -> list[Record]:
    """Return the `earlier` stages, and `stage` too unless it merely continues the last of them."""
    if earlier and earlier[-1].get("ranks", stage["ranks"]) == stage["ranks"]:
        changed = changes(earlier[-1]["config"], stage["config"], defaults)
        # A partition has the last two built in, so a run that resumes from it leaves them out.
        if changed.keys() <= {*UNREMARKABLE, "epochs", "graph", "init", "split_by", "class_names"}:
            return earlier
    return [*earlier, stage]
