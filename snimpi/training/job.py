"""`snimpi.train`: sets a run up on every rank, and takes it down again."""

import gc
import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mpi4py import MPI

from snimpi.backends.base import PRECISIONS
from snimpi.errors import InputError, RunError
from snimpi.graph import Part, read_node_names, with_split
from snimpi.graph.store.manifest import Contents
from snimpi.halo.streams import open_streams
from snimpi.models import MODELS
from snimpi.models.config import GraphTypes
from snimpi.models.features import Scaling, listing, normalise
from snimpi.options import options_from
from snimpi.runs.counters import RunCounters
from snimpi.runs.folder import MODEL, RunFolder
from snimpi.runs.record import Record
from snimpi.runs.trained import describe_features
from snimpi.tasks.links.held_out import EdgeSplit
from snimpi.tasks.links.options import PRIOR
from snimpi.training.batches import BATCHES
from snimpi.training.callback import Callback, CallbackError, Function, stop_requests
from snimpi.training.checkpoints import Checkpoints
from snimpi.training.loading import load_links, load_part, require_inputs, require_labels
from snimpi.training.loop import Run
from snimpi.training.options import SourceOptions, TrainOptions
from snimpi.training.probe import Probe
from snimpi.training.repeats import Repeats, repeats_folder, run_all
from snimpi.training.resuming import earlier_scaling, with_own_settings, with_stored_settings
from snimpi.training.trainer import Trainer
from snimpi.transport.communicator import Communicator
from snimpi.transport.devices import open_devices
from snimpi.transport.job import joined

log = logging.getLogger("snimpi")


def train(
    graph: Any = None,
    *,
    comm: MPI.Intracomm | None = None,
    callback: Function | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train on every rank of `comm` (by default all), and return the run's summary on each.

    `graph` is a partition folder, any source that `partition` takes, or None for the built-in
    graph. The options are the flags of `snimpi train`, such as `hidden=64` or `eval_every=1`.
    With `seeds`, or several of `split_index`, the result has the mean scores and the `runs`.
    With `resume`, the graph and the options that are left out are those of the run in `out`.
    `callback` gets each epoch's metrics, and ends the run by returning True.
    Bad input raises `InputError` on every rank. A failure that only some ranks meet aborts the job.
    """
    typed = {name: value for name, value in options.items() if value is not None}
    graph, options = with_stored_settings(graph, typed, comm)
    repeats, options = Repeats.taken_from(options)
    settings = options_from(TrainOptions, options)
    try:
        with stop_requests() as signals, joined(comm, settings.timeout) as job_comm:
            with job_comm.together():
                if callback is not None and not callable(callback):
                    raise InputError(f"`callback` takes a function, not {callback!r}.")
            if repeats:
                return _train_repeats(graph, repeats, settings, typed, job_comm, signals, callback)
            load = partial(_load, graph, settings, job_comm)
            return _unless_diverged(_set_up(load, settings, job_comm, signals, callback).execute())
    except CallbackError as failure:
        original = failure.original
    raise original


def _unless_diverged(summary: Record) -> Record:
    if summary["status"] == "diverged":
        raise RunError(
            f"The loss is not finite in epoch {summary['epochs'] - 1}. "
            f"The best weights so far are in {Path(summary['config']['out'], MODEL)}.\n"
            "Try a lower --lr, --norm layer, or --normalize standard."
        )
    return summary


class _Loaded(NamedTuple):
    source: Path
    manifest: Contents
    part: Part  # with its features scaled
    scaling: Scaling
    edges: EdgeSplit | None  # if the task is to predict links


def _load(graph: Any, options: TrainOptions, comm: Communicator) -> _Loaded:
    edges = None
    if options.predicts_links:
        source, manifest, part, edges = load_links(graph, options, comm)
    else:
        reading, relations = options.of(SourceOptions), MODELS[options.model].reads_types
        source, manifest, part = load_part(graph, reading, comm, relations=relations)
        require_labels(source, manifest)
    require_inputs(source, options.model_config(manifest.features, 1, GraphTypes.of(manifest)))
    earlier = earlier_scaling(options, manifest, part, comm)
    scaling = normalise(part, options.normalize, manifest, comm, earlier)
    if comm.rank == 0 and options.normalize == "auto" and scaling.badly_scaled:
        log.warning("note: --normalize auto standardises %s.", listing(scaling.badly_scaled))
    return _Loaded(source, manifest, part, scaling, edges)


def _train_repeats(
    graph: Any,
    repeats: Repeats,
    options: TrainOptions,
    typed: Record,
    comm: Communicator,
    signals: list[int],
    callback: Function | None,
) -> Record:
    if comm.rank == 0 and repeats.seeds and len(repeats.seeds) == 1 and repeats.seeds[0] > 1:
        log.warning(
            "note: this is the one seed %d. --seeds 0:%d gives so many.", *repeats.seeds * 2
        )
    series = Series(graph, options, repeats, comm, signals)
    out = comm.on_root(lambda: repeats_folder(options))
    runs = repeats.members(options, series.manifest.splits, out)
    if options.resume:
        runs = [with_own_settings(run, typed, comm) for run in runs]
    return run_all(out, runs, comm, series.fingerprint, partial(series.train, callback=callback))


class Series:
    """Trains one run after another on a graph that is loaded once, as `options` say."""

    def __init__(
        self,
        graph: Any,
        options: TrainOptions,
        repeats: Repeats | None,
        comm: Communicator,
        signals: list[int],
    ) -> None:
        self._repeats, self._comm, self._signals = repeats, comm, signals
        self._loaded = _load(graph, options, comm)
        self.manifest = self._loaded.manifest

    def fingerprint(self, run: TrainOptions) -> str:
        return self._split_of(run).manifest.fingerprint

    def train(self, run: TrainOptions, callback: Function | None, *, test: bool = True) -> Record:
        """Return the run's summary. Without `test`, the run never scores the test nodes."""
        gc.collect()  # the last run's arrays hang in cycles
        # A communicator of its own gives each run fresh counters, devices and a predictor.
        with joined(self._comm.mpi, run.timeout) as own:
            member = _set_up(partial(self._split_of, run), run, own, self._signals, callback)
            member.trainer.scores_test = test
            if varied := self._repeats:
                member.description["repeats"] = {
                    "seeds": varied.seeds,
                    "split_index": varied.splits,
                }
            return member.execute()

    def _split_of(self, run: TrainOptions) -> _Loaded:
        loaded = self._loaded
        if not self._repeats or not self._repeats.splits:
            return loaded
        with self._comm.together():
            manifest, part = with_split(*loaded[:3], index=run.split_index)
        require_labels(loaded.source, manifest)
        return loaded._replace(manifest=manifest, part=part)


def _set_up(
    load: Callable[[], _Loaded],
    options: TrainOptions,
    comm: Communicator,
    signals: list[int],
    callback: Function | None,
) -> Run:
    began, cleanup = time.perf_counter(), comm.cleanup
    capped = options.memory_gib is not None
    backend, transport = cleanup.enter_context(open_devices(options, comm, spilling=capped))
    backend.row_type = PRECISIONS[options.precision]
    source, manifest, part, scaling, edges = load()
    if capped:
        backend.spilled_rows = len(part.node_ids)
    with comm.together():
        folder = cleanup.enter_context(closing(RunFolder(options))) if comm.rank == 0 else None
    path = comm.broadcast(folder.path if folder else None)
    assert path

    if options.weight_decay is None:
        options = replace(options, weight_decay=float(f"{PRIOR / manifest.edges:.2g}"))
    options = BATCHES[options.batches].settled(options, manifest)
    streams = open_streams(options, comm, backend, transport, options.seed)
    node_names = partial(read_node_names, source, comm.rank, comm.size, manifest)
    trainer = Trainer(options, manifest, part, streams, node_names, edges)
    options = replace(options, metric=trainer.task.metric)  # the default may depend on the graph
    # What a setting that is left out comes to, so that typing it is no change.
    defaults = {**trainer.task.defaults, **MODELS[options.model].defaults}
    ids = part.node_ids, trainer.learned_ids
    checkpoints = Checkpoints(path, options, defaults, manifest, *ids, streams)
    checkpoint = checkpoints.newest() if options.resume else None
    description: dict[str, Any] = {
        "config": options.record() | {"graph": str(source), "out": str(path)},
        **trainer.task.record(),
        "graph": {name: getattr(manifest, name) for name in _GRAPH_FACTS},
        "features": describe_features(manifest, scaling, options.normalize),
        "types": asdict(trainer.model.config.types),
        "placement": trainer.whole.placement,
    }
    if folder:
        log.info(
            "Training %s under --halo %s on %d rank(s), with %s and %s, into %s.",
            options.model,
            streams.forward.name,
            comm.size,
            backend.name,
            transport.name,
            path,
        )
    counters = RunCounters(streams, began)
    trace = None
    if options.trace:
        from snimpi.runs.trace.recorder import open_recorder

        trace = open_recorder(options, streams, part.node_ids, description["config"])
    run = Run(
        options,
        defaults,
        description,
        path,
        folder,
        trainer,
        streams,
        checkpoints,
        counters,
        signals,
        trace,
        Callback(callback, comm),
        Probe(trainer, streams, trainer.task.train),
    )
    if checkpoint:
        run.restore(checkpoint)
    return run


_GRAPH_FACTS = (
    "nodes",
    "edges",
    "directed",
    "weighted",
    "reading",
    "features",
    "classes",
    "multilabel",
    "regression",
    "label_names",
    "fingerprint",
)
