"""`snimpi.torch.load`: joins the job and reads this rank's part."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import torch
from mpi4py import MPI
from threadpoolctl import threadpool_limits

from snimpi.backends.base import Backend
from snimpi.backends.cpu import CpuBackend
from snimpi.errors import InputError
from snimpi.graph import Manifest, Part, read_node_names
from snimpi.graph.store.manifest import Contents
from snimpi.halo.dropin import ExchangeOptions
from snimpi.halo.streams import open_streams
from snimpi.models.features import NORMALIZATIONS, dense, listing, normalise
from snimpi.options import option, options_from
from snimpi.torch.adapters.draws import drop_edges_apart
from snimpi.torch.functions import device_of
from snimpi.torch.graph import Graph
from snimpi.torch.job import JOBS
from snimpi.torch.shard import Shard
from snimpi.torch.steps import Steps
from snimpi.torch.typed import by_type
from snimpi.training.loading import load_part
from snimpi.training.options import SourceOptions
from snimpi.transport.communicator import Communicator
from snimpi.transport.devices import open_devices
from snimpi.transport.job import joined
from snimpi.transport.low_rank import GradientOptions

log = logging.getLogger("snimpi")


@dataclass(frozen=True, kw_only=True)
class LoadOptions(SourceOptions, ExchangeOptions, GradientOptions):
    normalize: str = option("none", "how to scale the features", words=NORMALIZATIONS)


def load(
    graph: Any = None,
    *,
    comm: MPI.Intracomm | None = None,
    edge_type_names: Sequence[Any] | None = None,
    node_type_names: Sequence[Any] | None = None,
    **options: Any,
) -> Graph:
    """Return this rank's shard of a graph. Every rank of `comm` (by default all) calls it.

    `graph` is a partition folder, any source that `snimpi.partition` takes, or None for the
    built-in graph. The options are `snimpi.train`'s for the source, the halo, the predictor and
    the machine, and `normalize` and `seed`. From now on, an exception on one rank ends the job.
    Given the training graph's `edge_type_names` or `node_type_names`, types get its numbers.
    """
    JOBS.watch()
    has_cuda = torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
    if options.get("device") in (None, "auto") and not has_cuda:
        options["device"] = "cpu"
    settings = options_from(LoadOptions, options)
    if settings.device == "cuda" and not has_cuda:
        raise InputError(
            "This torch is built without CUDA. Install another, or drop device='cuda'."
        )
    with ExitStack() as job:
        job_comm = job.enter_context(joined(comm, settings.timeout))
        with threadpool_limits(None):  # which undoes the backend's hold on BLAS
            devices = open_devices(settings, job_comm, callers_gpu=True)
            backend, transport = job_comm.cleanup.enter_context(devices)
        if job_comm.size > 1:
            drop_edges_apart(job_comm.rank)
        _suit_torch_to(backend, settings)
        manifest, part, node_names = _read(graph, settings, job_comm)
        streams = open_streams(settings, job_comm, backend, transport, settings.seed)
        policies = streams.forward, streams.backward, settings.halo_scope, settings.preaggregate
        named = [(each.name, dict(each.settings)) for each in policies[:2]]
        identity = manifest.identity, job_comm.rank, job_comm.node_of, named, policies[2:]
        steps = Steps(streams, repr(identity), settings.gradient_rank)
        result = _graph_of(manifest, part, node_names, steps)
        if manifest.node_type_counts:
            result._types = by_type(result, manifest, part)
        with job_comm.together():
            _renumber(result, "edge_type", edge_type_names)
            _renumber(result, "node_type", node_type_names)
        job.push(lambda failure, *_: steps.close() if failure is None else None)
        JOBS.open[kept := job.pop_all()] = job_comm.size
    result.close = partial(JOBS.close, kept)
    return result


def _suit_torch_to(backend: Backend, settings: LoadOptions) -> None:
    if settings.threads:
        torch.set_num_threads(settings.threads)
    if not isinstance(backend, CpuBackend):
        torch.cuda.set_device(device_of(backend))
    elif "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > backend.threads:
        torch.set_num_threads(backend.threads)  # torch counts the cores of the node's other ranks


def _read(graph: Any, settings: LoadOptions, comm: Communicator) -> tuple[Contents, Part, Any]:
    source = {field.name: getattr(settings, field.name) for field in fields(SourceOptions)}
    folder, manifest, part = load_part(graph, source, comm, built_in_model=False)
    if settings.normalize != "none" and not manifest.features:
        raise InputError(f"{folder} has no node features to normalise. Drop `normalize`.")
    if manifest.features:
        scaling = normalise(part, settings.normalize, manifest, comm)
        if settings.normalize == "none" and manifest.feature_offsets:  # float32 would blur them
            part.features = dense(part.features) + manifest.column_offsets()
        if comm.rank == 0 and scaling.badly_scaled and settings.normalize != "row":
            verb = "standardises" if settings.normalize == "auto" else "would standardise"
            log.warning("note: normalize='auto' %s %s.", verb, listing(scaling.badly_scaled))
    with comm.together():
        return manifest, part, read_node_names(folder, comm.rank, comm.size, manifest)


def _renumber(graph: Graph, kind: str, names: Sequence[Any] | None) -> None:
    """Give each of the graph's types of this `kind` the number that its name has in `names`."""
    if names is None:
        return
    field, numbers = f"{kind}_names", {str(name): at for at, name in enumerate(names)}
    if not (own := getattr(graph, field)):
        raise InputError(f"The graph has no `{kind}`. Give `{kind}_column`, or drop `{field}`.")
    if unknown := [str(name) for name in own if str(name) not in numbers]:
        raise InputError(
            f"The graph has types that `{field}` lacks: {listing(unknown)}.\n"
            "Remove them from the graph, or add them to the names and train again."
        )
    if (types := getattr(graph, kind)) is not None:
        setattr(graph, kind, types.new_tensor([numbers[str(name)] for name in own])[types])
    setattr(graph, field, list(names))


def _graph_of(manifest: Manifest, part: Part, node_names: Any, steps: Steps) -> Graph:
    typed = part.typed_edges
    if typed is None:
        entries = part.edges.tocoo(copy=False)
        (sources, targets), weights = (entries.col, entries.row), entries.data
    else:
        (sources, targets), weights = typed, part.typed_weights
    shard, labels = Shard(steps, part.offsets, sources, targets, part.node_ids), part.labels
    if labels is not None and not manifest.regression:
        labels = labels.astype(np.float32 if labels.ndim == 2 else np.int64)
    arrays = {
        "x": None if part.features is None else dense(part.features),
        "y": labels,
        "train_mask": part.train,
        "val_mask": part.valid,
        "test_mask": part.test,
        "node_ids": part.node_ids,
        "node_type": part.node_type,
        "edge_weight": weights if manifest.weighted else None,
        "edge_attr": part.edge_attr,
        "edge_type": part.edge_type,
    }
    members: dict[str, Any] = {
        name: None if array is None else torch.from_numpy(array).to(shard.device)
        for name, array in arrays.items()
    }
    members |= {
        "node_names": node_names,
        "num_classes": manifest.classes,
        "node_type_names": manifest.node_type_names,
        "edge_type_names": manifest.edge_type_names,
    }
    return Graph(shard, members, symmetric=not manifest.directed and typed is None)
