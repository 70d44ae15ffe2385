"""`snimpi.predict`: a trained model's predictions for every node, under the user's own names."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.graph import Manifest, Part, read_node_names
from snimpi.graph.store.manifest import Contents
from snimpi.halo.options import HaloOptions
from snimpi.halo.streams import Streams
from snimpi.inference.chosen import chosen_rows
from snimpi.inference.links import LinkPredictor
from snimpi.inference.reading import partition_as_trained
from snimpi.inference.truth import Truth, as_in_training, label_array
from snimpi.inference.writers import Columns, check_output, writer
from snimpi.models import MODELS
from snimpi.models.graph import LocalGraph
from snimpi.models.parameters import Parameters
from snimpi.options import Options, flag, option, options_from
from snimpi.runs.folder import MODEL
from snimpi.runs.trained import Trained
from snimpi.sampling.neighbourhoods import Neighbourhoods
from snimpi.tasks.links.edges import Owners
from snimpi.tasks.links.scorer import RELATIONS, Scorer
from snimpi.training.loading import load_part
from snimpi.training.options import SourceOptions
from snimpi.transport.communicator import Communicator
from snimpi.transport.devices import DeviceOptions, open_devices
from snimpi.transport.job import joined

BLOCK_BYTES = 2**22  # of predictions that rank 0 holds at a time
STR_BYTES = 64  # what Python adds to a text


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    embeddings: bool = option(False, "also write the last layer's input")
    truth: bool = option(False, "also write each node's split and true label")
    only: str | list | tuple | np.ndarray | None = option(  # type: ignore[type-arg]
        None, "write only the nodes in this file, one id a line, in its order", metavar="FILE"
    )
    top: int | None = option(
        None, "links: write each node's best new targets", least=1, metavar="K"
    )
    relation: str | None = option(None, "links: the edge type of --top", metavar="NAME")
    pairs: str | None = option(None, "links: score the pairs in this file", metavar="FILE")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(OutputOptions, SourceOptions, DeviceOptions):
    pass


def predict(
    run: str | os.PathLike[str],
    graph: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    comm: MPI.Intracomm | None = None,
    **options: Any,
) -> Columns | None:
    """Write to `out` (.h5, .npz or .csv) what the run's best weights say of each node of `graph`.

    With no `out`, rank 0 gets the arrays that an .npz would hold, by name, and the others None.
    All ranks of `comm` call this. The options are the flags of `snimpi predict`.
    """
    settings, run = options_from(PredictOptions, options), Path(run)
    with joined(comm, settings.timeout) as job_comm:
        if out is not None:
            with job_comm.together():
                _refuse_to_replace(
                    Path(out), [run / MODEL, graph, settings.split, settings.only, settings.pairs]
                )
            job_comm.on_root(lambda: check_output(Path(out)))
        trained = Trained.read_on_root(run, job_comm)
        _require_suitable(settings, trained)
        backend, transport = job_comm.cleanup.enter_context(open_devices(settings, job_comm))
        folder, contents, part = _load(graph, settings, trained, job_comm)
        with job_comm.together():
            columns = {"node": read_node_names(folder, job_comm.rank, job_comm.size, contents)}
            truth = Truth(trained, folder, contents) if settings.truth else None
        if truth:
            if settings.split is None and settings.split_index is None:
                part = as_in_training(trained, folder, contents, part, job_comm)
            with job_comm.together():
                columns |= truth.stored(part)
        manifest = trained.adopt(folder, contents, part, job_comm)
        trained = replace(
            trained, weights=trained.weights_for(columns["node"], manifest, part, job_comm)
        )
        streams = Streams(HaloOptions(), job_comm, backend, transport).exact()
        rows, places, count = None, part.node_ids, manifest.nodes
        if settings.top or settings.pairs:
            links = LinkPredictor(folder, contents, part, _scorer(trained, manifest, part, streams))
            answers = (
                links.top(settings.top, settings.relation, settings.only, columns["node"])
                if settings.top
                else links.pairs(str(settings.pairs))
            )
            blocks: Iterator[Columns] = map(links.spelt_out, _in_order(*answers, job_comm))
            count = answers.length * min(settings.top or 1, manifest.nodes)
        else:
            if settings.only is not None:
                rows, places, count = chosen_rows(settings.only, columns["node"], job_comm)
                columns = {name: column[rows] for name, column in columns.items()}
            columns |= _infer(trained, manifest, part, streams, rows, settings.embeddings)
            blocks = _spelt_out(_in_order(columns, places, count, job_comm), trained, truth)
        if out is not None:
            _write(Path(out), blocks, trained, job_comm)
            return None
        arrays = _assemble(blocks, count if job_comm.rank == 0 else 0)
        return (_heading(trained) if trained.task else {}) | arrays if job_comm.rank == 0 else None


def _require_suitable(settings: PredictOptions, trained: Trained) -> None:
    reasons = {"relation": "" if settings.top else "without --top"}
    if trained.task:
        reasons |= dict.fromkeys(("top", "pairs"), f"to {trained.run}, which predicts no links")
    else:
        reasons["truth"] = f"to {trained.run}, which predicts links"
    if settings.top or settings.pairs:
        reasons["embeddings"] = "beside --top or --pairs"
    if settings.pairs:
        reasons |= dict.fromkeys(("top", "only"), "beside --pairs")
    for name, reason in reasons.items():
        if reason and (given := getattr(settings, name)) is not None and given is not False:
            raise InputError(f"{flag(name)} means nothing {reason}.\nLeave it out.")


def _refuse_to_replace(out: Path, inputs: list[Any]) -> None:
    for path in inputs:
        if isinstance(path, list | tuple):
            _refuse_to_replace(out, list(path))
        if isinstance(path, str | os.PathLike) and Path(path).resolve() == out.resolve():
            raise InputError(f"{out} is an input of this command.\nGive another --out.")


def _load(
    graph: Any, settings: PredictOptions, trained: Trained, comm: Communicator
) -> tuple[Path, Contents, Part]:
    typed = {field.name: getattr(settings, field.name) for field in fields(SourceOptions)}
    folder = comm.on_root(
        lambda: partition_as_trained(graph, typed, trained, comm.size), patient=True
    )
    split = {name: typed[name] for name in ("split", "split_index")}
    relations = MODELS[trained.options.model].reads_types or not trained.task
    return load_part(folder, split, comm, relations=relations)


def _infer(
    trained: Trained,
    manifest: Manifest,
    part: Part,
    streams: Streams,
    rows: HostArray | None,
    embeddings: bool,
) -> Columns:
    """Compute the outputs of all own rows, or of just these, from their whole neighbourhoods."""
    backend, config = streams.backend, trained.model_config
    graph = LocalGraph(manifest, part, streams, trained.options.normalize)
    model = MODELS[trained.options.model](config, Parameters(backend, trained.weights))
    picked: HostArray | slice = slice(None)
    if rows is None or not model.takes_batches:
        step, picked = model.whole_step(graph, streams), picked if rows is None else rows
    else:
        source, everyone = Neighbourhoods(model, graph, streams), [None] * len(config.graph_layers)
        step = source.step(source.draw(rows, everyone, 0, streams.comm, streams.kind), streams.kind)
    outputs = dict(zip(("logits", "embeddings")[: 1 + embeddings], model.infer(step), strict=False))
    return {name: backend.download(each)[picked] for name, each in outputs.items()}


def _scorer(trained: Trained, manifest: Manifest, part: Part, streams: Streams) -> Scorer:
    rows = streams.backend.upload(_infer(trained, manifest, part, streams, None, False)["logits"])
    vectors = trained.weights.get(RELATIONS)
    if vectors is not None:
        types = trained.model_config.types
        vectors = streams.backend.upload(
            vectors[types.numbers(types.edges, manifest.edge_type_names)]
        )
    return Scorer(Owners(manifest, part, streams.comm), streams, rows, vectors)


def _in_order(
    columns: Columns, places: HostArray, count: int, comm: Communicator
) -> Iterator[Columns]:
    """Yield all ranks' rows on rank 0, block by block, in the order of their `places`."""
    step = max(1, BLOCK_BYTES // max(comm.allgather(sum(map(_row_bytes, columns.values())))))
    order = np.argsort(places)
    for rows in np.split(order, np.searchsorted(places[order], np.arange(step, count, step))):
        arrival = np.argsort(comm.collect(places[rows]))
        yield {name: _collect(column[rows], comm)[arrival] for name, column in columns.items()}


def _spelt_out(raw: Iterator[Columns], trained: Trained, truth: Truth | None) -> Iterator[Columns]:
    classes = label_array(trained.graph["label_names"])
    for block in raw:
        if not trained.task:
            yield {"node": block["node"], "embeddings": block["logits"]}
            continue
        output = trained.task.output(block.pop("logits"), classes, trained.record)
        first = {"node": block.pop("node"), **output}
        yield first | (truth.spelt_out(block) if truth else {}) | block


def _row_bytes(column: HostArray) -> int:
    if column.dtype.hasobject:
        return STR_BYTES + max(map(len, column), default=0)
    return column.itemsize * int(np.prod(column.shape[1:]))


def _collect(rows: HostArray, comm: Communicator) -> HostArray:
    """Join the ranks' rows on rank 0. Texts travel end to end, beside their lengths."""
    if not rows.dtype.hasobject:
        return comm.collect(rows)
    ends = comm.collect(np.fromiter(map(len, rows), np.int64)).cumsum().tolist()
    text = comm.collect(np.frombuffer("".join(rows).encode(), np.uint8)).tobytes().decode()
    return np.array([text[start:end] for start, end in pairwise([0, *ends])], object)


def _write(out: Path, blocks: Iterator[Columns], trained: Trained, comm: Communicator) -> None:
    ((title, names),) = _heading(trained).items()
    with ExitStack() as opened:
        with comm.together():
            append = opened.enter_context(writer(out, names, title)) if comm.rank == 0 else None
        for block in blocks:
            with comm.together():
                if append:
                    append(block)
        comm.on_root(opened.close, patient=True)


def _assemble(blocks: Iterator[Columns], nodes: int) -> Columns:
    arrays: Columns = {}
    start = 0
    for block in blocks:
        for name, values in block.items():
            if name not in arrays:
                arrays[name] = np.empty((nodes, *values.shape[1:]), values.dtype)
            arrays[name][start : start + len(values)] = values
        start += len(block["node"])
    return {name: values[:start] for name, values in arrays.items()}


def _heading(trained: Trained) -> Columns:
    title = trained.task.heading if trained.task else ""
    return {title: label_array(trained.graph["label_names"])}
