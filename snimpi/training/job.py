"""`snimpi.train`: sets a run up on every rank, and takes it down again."""

import logging
import time
from contextlib import closing
from typing import Any

from mpi4py import MPI

from snimpi.halo.streams import open_streams
from snimpi.models import MODELS
from snimpi.models.features import normalise
from snimpi.options import options_from
from snimpi.training.accounts import Accounts
from snimpi.training.checkpoints import Checkpoints
from snimpi.training.folder import RunFolder
from snimpi.training.learner import Learner
from snimpi.training.loop import Run
from snimpi.training.options import SourceOptions, TrainOptions
from snimpi.training.signals import stop_requests
from snimpi.training.source import load_part, require_labels
from snimpi.training.task import task_defaults
from snimpi.training.trained import describe_features
from snimpi.transport.devices import open_devices
from snimpi.transport.job import joined
from snimpi.transport.team import Team

log = logging.getLogger("snimpi")


def train(
    graph: Any = None, *, comm: MPI.Intracomm | None = None, **options: Any
) -> dict[str, Any]:
    """Train on every rank of `comm` (by default all), and return the run's summary on each.

    `graph` is a partition folder, any source that `partition` takes, or None for the built-in
    graph. The options are the flags of `snimpi train`, such as `hidden=64` or `eval_every=1`.
    Bad input raises `InputError` on every rank. A failure that only some ranks meet aborts the job.
    """
    settings = options_from(TrainOptions, options)
    with stop_requests() as signals, joined(comm, settings.timeout) as team:
        return _set_up(graph, settings, team, signals).execute()


def _set_up(graph: Any, options: TrainOptions, team: Team, signals: list[int]) -> Run:
    began, cleanup = time.perf_counter(), team.cleanup
    backend, transport = cleanup.enter_context(open_devices(options, team))
    source, manifest, part = load_part(graph, options.of(SourceOptions), team)
    require_labels(source, manifest)
    with team.together():
        folder = cleanup.enter_context(closing(RunFolder(options))) if team.rank == 0 else None
    path = team.allgather(folder.path if folder else None)[0]
    assert path

    # What a setting that is left out comes to, so that typing it is no change.
    defaults = task_defaults(manifest) | MODELS[options.model].defaults
    checkpoints = Checkpoints(path, options, defaults, manifest.fingerprint, part.node_ids, team)
    checkpoint = checkpoints.newest() if options.resume else None
    streams = open_streams(options, team, backend, transport, options.seed)
    streams.compact = checkpoint is None or checkpoint.compact
    scaling = normalise(part, options.normalize, manifest.nodes, team)
    learner = Learner(options, manifest, part, streams)
    description: dict[str, Any] = {
        "config": options.record() | {"graph": str(source), "out": str(path)},
        **learner.task.record(),
        "graph": {name: getattr(manifest, name) for name in _GRAPH_FACTS},
        "features": describe_features(manifest, scaling),
    }
    if folder:
        log.info(
            "Training %s under --halo %s on %d rank(s), with %s and %s, into %s.",
            options.model,
            streams.forward.name,
            team.size,
            backend.name,
            transport.name,
            path,
        )
    accounts = Accounts(streams, began)
    trace = None
    if options.trace:
        from snimpi.training.trace.recorder import open_recorder

        trace = open_recorder(options, streams, part.node_ids, description["config"])
    run = Run(
        options,
        defaults,
        description,
        path,
        folder,
        learner,
        streams,
        checkpoints,
        accounts,
        signals,
        trace,
    )
    if checkpoint:
        run.restore(checkpoint)
    return run


_GRAPH_FACTS = (
    "nodes",
    "edges",
    "directed",
    "features",
    "classes",
    "multilabel",
    "label_names",
    "fingerprint",
)
