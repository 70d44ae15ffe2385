"""Typed settings laid over others: those of a run that is resumed or begun from, or of --config."""

from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from mpi4py import MPI

from snimpi.errors import InputError
from snimpi.graph.part import Manifest, Part
from snimpi.graph.store.manifest import is_partition
from snimpi.halo.options import PolicyOptions, StreamOptions
from snimpi.halo.policies import POLICIES
from snimpi.models.features import Scaling, scaling_of
from snimpi.models.options import ModelOptions
from snimpi.options import Options, declared_settings, flag, options_from
from snimpi.predictor import PredictorOptions
from snimpi.runs.folder import RunOptions, saved_checkpoints
from snimpi.runs.record import SETTINGS, SUMMARY, Record, read_record
from snimpi.runs.trace.options import TraceOptions
from snimpi.runs.trained import require_model
from snimpi.runs.warm_start import carried_scaling, run_of
from snimpi.tasks.links.options import OF_A_PARTITION
from snimpi.training.checkpoints import MAY_CHANGE
from snimpi.training.options import SourceOptions, TrainOptions
from snimpi.transport.communicator import Communicator
from snimpi.transport.devices import DeviceOptions
from snimpi.transport.job import joined

RIVALS = {"seed": "seeds", "seeds": "seed", "split": "split_index", "split_index": "split"}
DIRECTIONS = ("halo", "halo_backward")
SCHEDULE_SHAPE = ("lr_period", "lr_factor")
WARM_SLOWDOWN = 10  # a new optimiser's steps at the full rate would undo what the weights hold
BUILT_IN_PARTITIONS = "demo-*-????????????"


def with_stored_settings(
    graph: Any, typed: Record, mpi: MPI.Intracomm | None
) -> tuple[Any, Record]:
    """Return the graph and the keywords of `train`, completed from --resume's or --init's run."""
    asked = options_from(RunOptions, _of(RunOptions, typed))
    if not asked.resume and not isinstance(typed.get("init"), str | Path):
        return graph, typed
    timeout = options_from(DeviceOptions, {"timeout": typed.get("timeout")}).timeout
    with joined(mpi, timeout) as comm:
        out = Path(str(asked.out))
        stored = comm.on_root(lambda: _config_of_job(out, typed)) if asked.resume else {}
        if not stored:
            base = comm.on_root(lambda: _settings_of_init(typed.get("init")))
            return graph, _without(base, *overruled(base, typed) if base else ()) | typed
    # The built-in graph is partitioned again, so that it resumes on any number of ranks.
    if graph is None and not Path(stored["graph"]).match(BUILT_IN_PARTITIONS):
        graph = stored["graph"]
    if isinstance(graph, str | Path) and is_partition(Path(graph)):
        reading = _of(SourceOptions, stored).keys() - {"split", "split_index"}
        kept = OF_A_PARTITION if stored.get("task") == "link" else ()
        stored = _without(stored, *reading.difference(kept))
    return graph, _completed(typed, stored)


def with_own_settings(run: TrainOptions, typed: Record, comm: Communicator) -> TrainOptions:
    """Return the settings of one of several repeated runs: its own, if it has begun."""
    stored = comm.on_root(lambda: _config_of_run(Path(str(run.out))))
    if not stored:
        return run
    own = options_from(TrainOptions, _completed(_without(typed, "seeds", "split_index"), stored))
    return replace(own, seed=run.seed, out=run.out, **run.of(SourceOptions))


def earlier_scaling(
    options: TrainOptions, manifest: Manifest, part: Part, comm: Communicator
) -> Scaling | None:
    """Return the scaling that belongs to the weights of --init, which a resumed run keeps."""

    def source() -> Path | None:
        out = Path(str(options.out))
        stages = _record_of(out).get("stages") if options.resume else None
        if stages and stages[0]["config"].get("init") and saved_checkpoints(out):
            return out
        return run_of(Path(options.init)) if options.init else None

    if part.features is None or not manifest.features or not (run := comm.on_root(source)):
        return None
    fresh = scaling_of(part.features, options.normalize, manifest, comm)
    return comm.on_root(lambda: carried_scaling(run, options.normalize, fresh, manifest))


def overruled(base: Record, typed: Record) -> list[str]:
    """Return the settings of `base` that the typed ones make meaningless."""
    names = [RIVALS[name] for name in typed.keys() & RIVALS.keys()]
    if typed.get("lr_schedule") not in (None, base.get("lr_schedule")):
        names += SCHEDULE_SHAPE
    if typed.get("trace") is False:
        names += _of(TraceOptions, base)
    if typed.get("model") not in (None, base.get("model")):
        names += _misfits(ModelOptions, base, typed)
    names += _misfits(StreamOptions, base, typed)
    return [name for name in names if name in base and name not in typed]


def _misfits(group: type[Options], base: Record, typed: Record) -> tuple[str, ...]:
    """Return the fewest settings of a policy, predictor or model that `base` has to give up."""
    if _checked(group, base) is None:  # training will say what is wrong with it
        return ()
    declared = {f.name for f in fields(group.extended_for(base)) if "declared" in f.metadata}
    optional = declared | {field.name for field in fields(PredictorOptions)}
    names = sorted(optional & _of(group, base).keys() - typed.keys())
    for fewest in (each for count in range(len(names) + 1) for each in combinations(names, count)):
        merged = _without(base, *fewest) | typed
        if not (declared - _of(group, merged).keys()) & merged.keys() and _checked(group, merged):
            return fewest
    return tuple(names)  # so that the error is about what was typed


def _settings_of_init(init: Any) -> Record:
    """Return the model's shape and a rate for it, if --init names a run and not just weights."""
    if not isinstance(init, str | Path) or not (run := Path(init)).is_dir():
        return {}
    require_model(run)
    first = read_record(run / SETTINGS)["stages"][0]["config"]
    settings = _without(_of(ModelOptions, first), *MAY_CHANGE)
    if isinstance(rate := first.get("lr"), float) and rate:  # it falls once, and not every week
        settings["lr"] = rate if first.get("init") else rate / WARM_SLOWDOWN
    return {name: value for name, value in settings.items() if value is not None}


def _config_of_job(out: Path, typed: Record) -> Record:
    """Return the settings of the run in `out`, or of its repeated runs, with their seeds."""
    if config := _config_of_run(out):
        return config
    for member in sorted([*out.glob("seed-*"), *out.glob("split-*")]):
        if config := _config_of_run(member):
            varied = _record_of(member).get("repeats") or {}
            if not varied and not typed.keys() & {"seeds", "split_index"}:
                raise InputError(
                    f"{out} holds several runs, and does not say which were asked for.\n"
                    "Give its --seeds or --split-index again."
                )
            config = _without(config, "seed") if "seed-" in member.name else config
            if init := _record_of(member)["stages"][0]["config"].get("init"):
                config["init"] = init  # for the runs that have yet to begin, and for the scaling
            return config | {name: values for name, values in varied.items() if values}
    return {}


def _config_of_run(run: Path) -> Record:
    config = _record_of(run).get("config", {})
    spent = ["init"] if saved_checkpoints(run) else []  # the checkpoint's weights replace those
    config = _without(config, "out", "overwrite", "resume", *spent)
    return {name: value for name, value in config.items() if value is not None}


def _record_of(run: Path) -> Record:
    """Return the first of a run's two records that can be read. Training reports the damage."""
    for name in (SETTINGS, SUMMARY):
        try:
            return read_record(run / name)
        except InputError:
            continue
    return {}


def _completed(typed: Record, stored: Record) -> Record:
    base = _with_typed_policies(stored, typed)
    repeats = {name: base[name] for name in ("seeds", "split_index") if name in base}
    base = _without_derived(_of(TrainOptions, _without(base, *repeats))) | repeats
    return _without(base, *overruled(base, typed)) | typed


def _with_typed_policies(stored: Record, typed: Record) -> Record:
    """A user's own policy has to be typed again, since opening a run must never import code."""
    given = {getattr(typed[d], "__name__", typed[d]): typed[d] for d in DIRECTIONS if d in typed}
    base = dict(stored)
    for direction in DIRECTIONS:
        name = stored.get(direction)
        if name is None or name in POLICIES:
            continue
        if name in given:
            base[direction] = given[name]
        elif direction in typed or (direction != "halo" and name == stored["halo"]):
            base = _without(base, direction, *declared_settings(PolicyOptions(), "policy"))
        else:
            raise InputError(
                f"{typed['out']} was trained under a policy of your own, which resuming does not "
                f"import.\nGive {flag(direction)} {name} again, or another policy."
            )
    return base


def _without_derived(config: Record) -> Record:
    """Drop the settings that were filled in from others, so that they follow a typed one."""
    record = options_from(TrainOptions, config).record()
    policy_settings = [name for name in _of(PolicyOptions, config) if name != "halo"]
    for name in [*reversed(policy_settings), *SCHEDULE_SHAPE]:
        options = _checked(TrainOptions, _without(config, name))
        if isinstance(options, TrainOptions) and options.record() == record:
            config = _without(config, name)
    return config


def _checked(group: type[Options], settings: Record) -> Options | None:
    try:
        return options_from(group, _of(group, settings))
    except InputError:
        return None


def _of(group: type[Options], settings: Mapping[str, Any]) -> Record:
    names = [field.name for field in fields(group.extended_for(settings))]
    return {name: settings[name] for name in names if name in settings}


def _without(settings: Record, *names: str) -> Record:
    return {name: value for name, value in settings.items() if name not in names}
