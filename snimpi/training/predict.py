"""`snimpi.predict`: a trained model's answers for every node, under the user's own names."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.special import expit, softmax

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.graph import Manifest, Part, read_node_names
from snimpi.graph.manifest import is_partition
from snimpi.halo.channel import Site
from snimpi.halo.options import HaloOptions
from snimpi.halo.streams import Streams
from snimpi.models import MODELS
from snimpi.models.graph import LocalGraph
from snimpi.models.network import Blueprint
from snimpi.models.options import ModelOptions
from snimpi.models.parameters import Parameters
from snimpi.options import Options, option, options_from
from snimpi.training.files import read_json
from snimpi.training.folder import MODEL, SETTINGS
from snimpi.training.options import SourceOptions
from snimpi.training.predictions import Columns, check_format, writer
from snimpi.training.source import load_part
from snimpi.training.weights import read_weights
from snimpi.transport.devices import DeviceOptions, open_devices
from snimpi.transport.job import joined
from snimpi.transport.team import Team

BLOCK_NODES = 65536  # rank 0 holds this many nodes' answers at a time


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    embeddings: bool = option(False, "also write the last layer's input")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(OutputOptions, SourceOptions, DeviceOptions):
    pass


def predict(
    run: str | os.PathLike[str],
    graph: Any,
    out: str | os.PathLike[str],
    *,
    comm: MPI.Intracomm | None = None,
    **options: Any,
) -> None:
    """Write to `out` (.h5, .npz or .csv) what the run's best weights say of each node of `graph`.

    All ranks of `comm` call this. The options are the flags of `snimpi predict`.
    """
    settings, run, out = options_from(PredictOptions, options), Path(run), Path(out)
    check_format(out)
    with joined(comm, settings.timeout) as team:
        with team.together():
            _refuse_to_replace(out, [run / MODEL, graph, settings.split])
            trained = _read_run(run)
        backend, transport = team.cleanup.enter_context(open_devices(settings, team))
        folder, manifest, part = load_part(graph, _source(graph, settings, trained), team)
        _require_fit(run, trained["graph"], folder, manifest)
        streams = Streams(Site(team, backend, transport), HaloOptions(halo="exact"))
        logits, embeddings = _infer(run, trained, manifest, part, streams)
        with team.together():
            names = read_node_names(folder, team.rank, team.size)
        columns = {"node": _one_type(names, team), **_answers(logits, trained["graph"])}
        columns |= {"embeddings": embeddings} if settings.embeddings else {}
        blocks = _in_source_order(columns, part.node_ids, manifest.nodes, team)
        _write(out, blocks, np.array(trained["graph"]["label_names"]), team)


def _refuse_to_replace(out: Path, inputs: list[Any]) -> None:
    for path in inputs:
        if isinstance(path, str | os.PathLike) and Path(path).resolve() == out.resolve():
            raise InputError(f"{out} is an input of this command.\nGive another --out.")


def _read_run(run: Path) -> dict[str, Any]:
    if not (run / SETTINGS).is_file() or not (run / MODEL).is_file():
        raise InputError(
            f"{run} does not hold a trained model ({SETTINGS} and {MODEL}).\n"
            "Give the folder that `snimpi train --out` wrote."
        )
    return read_json(run / SETTINGS)


def _source(graph: Any, settings: PredictOptions, trained: dict[str, Any]) -> dict[str, Any]:
    """A source keeps its directions if the training graph did."""
    options = {
        field.name: getattr(settings, field.name) for field in dataclasses.fields(SourceOptions)
    }
    partitioned = isinstance(graph, str | os.PathLike) and is_partition(Path(graph))
    if not partitioned and settings.directed is None and trained["graph"]["directed"]:
        options["directed"] = True
    return options


def _require_fit(run: Path, trained: dict[str, Any], folder: Path, manifest: Manifest) -> None:
    if manifest.features != trained["features"]:
        raise InputError(
            f"{folder} has {manifest.features} features, but {run} was trained on "
            f"{trained['features']}.\nGive a graph with the same features."
        )


def _infer(
    run: Path, trained: dict[str, Any], manifest: Manifest, part: Part, streams: Streams
) -> tuple[HostArray, HostArray]:
    config, backend = trained["config"], streams.site.backend
    names = [field.name for field in dataclasses.fields(ModelOptions)]
    options = ModelOptions(**{name: config[name] for name in names if name in config})
    model = MODELS[options.model]
    design = options.design(manifest.features, trained["graph"]["classes"])
    with streams.site.team.together():
        weights = read_weights(run / MODEL, model.initial_weights(design, 0))
    graph = LocalGraph.of(manifest, part, streams, options.normalize)
    network = model(Blueprint(design, graph, Parameters(backend, weights), streams, False, None))
    return backend.download(network.forward()), backend.download(network.embeddings())


def _answers(logits: HostArray, graph: dict[str, Any]) -> Columns:
    if graph["multilabel"]:
        return {"label": (logits > 0).astype(np.uint8), "probabilities": expit(logits)}
    labels = np.array(graph["label_names"])[logits.argmax(1)]
    return {"label": labels, "probabilities": softmax(logits, axis=1)}


def _one_type(names: HostArray, team: Team) -> HostArray:
    """Text travels at one width, the longest of any rank."""
    fixed = names.astype(str) if names.dtype.hasobject else names
    return fixed.astype(np.result_type(*team.allgather(fixed.dtype)))


def _in_source_order(
    columns: Columns, node_ids: HostArray, nodes: int, team: Team
) -> Iterator[Columns]:
    order = np.argsort(node_ids)
    starts = np.searchsorted(node_ids[order], np.arange(BLOCK_NODES, nodes, BLOCK_NODES))
    for rows in np.split(order, starts):
        arrival = np.argsort(team.collect(node_ids[rows]))
        yield {name: team.collect(column[rows])[arrival] for name, column in columns.items()}


def _write(out: Path, blocks: Iterator[Columns], classes: HostArray, team: Team) -> None:
    with ExitStack() as opened:
        with team.together():
            append = opened.enter_context(writer(out, classes)) if team.rank == 0 else None
        for block in blocks:
            with team.together():
                if append:
                    append(block)
        team.on_root(opened.close, patient=True)
