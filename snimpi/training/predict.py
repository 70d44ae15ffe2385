"""`snimpi.predict`: a trained model's answers for every node, under the user's own names."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.special import expit, softmax

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.graph import Manifest, Part, read_node_names
from snimpi.graph.manifest import is_partition
from snimpi.halo.options import HaloOptions
from snimpi.halo.streams import Streams
from snimpi.models import MODELS
from snimpi.models.graph import LocalGraph
from snimpi.models.network import Blueprint
from snimpi.models.parameters import Parameters
from snimpi.options import Options, option, options_from
from snimpi.training.folder import MODEL
from snimpi.training.options import SourceOptions
from snimpi.training.predictions import Columns, check_output, writer
from snimpi.training.source import load_part
from snimpi.training.trained import Trained
from snimpi.transport.devices import DeviceOptions, open_devices
from snimpi.transport.job import joined
from snimpi.transport.team import Team

BLOCK_BYTES = 2**22  # of answers that rank 0 holds at a time
STR_BYTES = 64  # what Python adds to a text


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
    with joined(comm, settings.timeout) as team:
        with team.together():
            _refuse_to_replace(out, [run / MODEL, graph, settings.split])
        team.on_root(lambda: check_output(out))
        trained = team.on_root(lambda: Trained.read(run))  # a live run may replace its model
        backend, transport = team.cleanup.enter_context(open_devices(settings, team))
        folder, contents, part = load_part(graph, _source(graph, settings, trained), team)
        with team.together():
            names = read_node_names(folder, team.rank, team.size, contents)
        manifest = trained.adopt(folder, contents, part, team)
        streams = Streams(HaloOptions(), team, backend, transport).exact()
        columns = {"node": names, **_infer(trained, manifest, part, streams, settings.embeddings)}
        blocks = _in_source_order(columns, part.node_ids, manifest.nodes, team)
        _write(out, blocks, trained.graph, team)


def _refuse_to_replace(out: Path, inputs: list[Any]) -> None:
    for path in inputs:
        if isinstance(path, str | os.PathLike) and Path(path).resolve() == out.resolve():
            raise InputError(f"{out} is an input of this command.\nGive another --out.")


def _source(graph: Any, settings: PredictOptions, trained: Trained) -> dict[str, Any]:
    """A source keeps its directions if the training graph did."""
    options = {
        field.name: getattr(settings, field.name) for field in dataclasses.fields(SourceOptions)
    }
    partitioned = isinstance(graph, str | os.PathLike) and is_partition(Path(graph))
    if not partitioned and settings.directed is None and trained.graph["directed"]:
        options["directed"] = True
    return options


def _infer(
    trained: Trained, manifest: Manifest, part: Part, streams: Streams, embeddings: bool
) -> Columns:
    backend, model = streams.backend, MODELS[trained.options.model]
    graph = LocalGraph.of(manifest, part, streams, trained.options.normalize)
    parameters = Parameters(backend, trained.weights)
    network = model(Blueprint(trained.design, graph, parameters, backend, streams, None))
    logits, last_input = network.infer()
    columns = {"logits": backend.download(logits)}
    return columns | ({"embeddings": backend.download(last_input)} if embeddings else {})


def _in_source_order(
    columns: Columns, node_ids: HostArray, nodes: int, team: Team
) -> Iterator[Columns]:
    step = max(1, BLOCK_BYTES // max(team.allgather(sum(map(_row_bytes, columns.values())))))
    order = np.argsort(node_ids)
    for rows in np.split(order, np.searchsorted(node_ids[order], np.arange(step, nodes, step))):
        arrival = np.argsort(team.collect(node_ids[rows]))
        yield {name: _collect(column[rows], team)[arrival] for name, column in columns.items()}


def _row_bytes(column: HostArray) -> int:
    if column.dtype.hasobject:
        return STR_BYTES + max(map(len, column), default=0)
    return column.itemsize * int(np.prod(column.shape[1:]))


def _collect(rows: HostArray, team: Team) -> HostArray:
    """Texts travel end to end, beside their lengths."""
    if not rows.dtype.hasobject:
        return team.collect(rows)
    ends = team.collect(np.fromiter(map(len, rows), np.int64)).cumsum().tolist()
    text = team.collect(np.frombuffer("".join(rows).encode(), np.uint8)).tobytes().decode()
    return np.array([text[start:end] for start, end in pairwise([0, *ends])], object)


def _write(out: Path, blocks: Iterator[Columns], graph: dict[str, Any], team: Team) -> None:
    labels = graph["label_names"]
    classes = np.array(labels, object if isinstance(labels[0], str) else None)
    with ExitStack() as opened:
        with team.together():
            append = opened.enter_context(writer(out, classes)) if team.rank == 0 else None
        for block in blocks:
            with team.together():
                if append:
                    answers = _answers(block.pop("logits"), classes, graph["multilabel"])
                    append({"node": block["node"], **answers, **block})
        team.on_root(opened.close, patient=True)


def _answers(logits: HostArray, classes: HostArray, multilabel: bool) -> Columns:
    if multilabel:
        return {"label": (logits > 0).astype(np.uint8), "probabilities": expit(logits)}
    return {"label": classes[logits.argmax(1)], "probabilities": softmax(logits, axis=1)}
