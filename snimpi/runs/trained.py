"""A finished model, and the features as it saw them: their order and their scaling."""

import dataclasses
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.graph import Manifest, Part
from snimpi.graph.settings import PartitionOptions
from snimpi.models import MODELS
from snimpi.models.config import GraphTypes, ModelConfig
from snimpi.models.features import Scaling, listing, normalise
from snimpi.models.inputs import learners
from snimpi.models.options import ModelOptions
from snimpi.models.parameters import LEARNED
from snimpi.runs.files import read_arrays
from snimpi.runs.folder import MODEL
from snimpi.runs.learned_rows import deal_rows, take_rows
from snimpi.runs.migration import migrate_trained
from snimpi.runs.record import SETTINGS, Record, damaged, read_record
from snimpi.runs.weights import Weights, checked_weights
from snimpi.tasks.base import NodeTask
from snimpi.tasks.links.scorer import RELATIONS, relation_weights
from snimpi.tasks.metric_names import REGRESSION
from snimpi.tasks.table import TASKS
from snimpi.transport.communicator import Communicator

log = logging.getLogger("snimpi")


def describe_features(manifest: Manifest, scaling: Scaling, how: str) -> Record:
    """Return `features` of run.json. Names or a scaling that the run lacks are empty lists."""
    scaled = how == "standard" or scaling.mean.any() or (scaling.scale != 1).any()
    mean, scale = (scaling.mean.tolist(), scaling.scale.tolist()) if scaled else ([], [])
    names = {"names": manifest.feature_names or [], "badly_scaled": list(scaling.badly_scaled)}
    return names | {"mean": mean, "scale": scale}


def _two_lists(record: Record, key: str, names: tuple[str, str], width: int, path: Path) -> Any:
    """Return two lists of run.json's table `key` as the rows of an array of this `width`."""
    try:
        both = np.array([record[key][name] for name in names], np.float64)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, key) from error
    if both.shape != (2, width) or not np.isfinite(both).all():
        raise damaged(path, key)
    return both


def comparable(*lists: list[Any]) -> list[list[str]]:
    """Spell lists of names for matching. Letter case and padding count only where they have to."""
    folded = [[str(name).strip().casefold() for name in names] for names in lists]
    distinct = all(len(set(names)) == len(names) for names in folded)
    return folded if distinct else [[*map(str, names)] for names in lists]


def require_model(run: Path) -> None:
    if not (run / SETTINGS).is_file() or not (run / MODEL).is_file():
        raise InputError(
            f"{run} does not hold a trained model ({SETTINGS} and {MODEL}).\n"
            "Give the folder that `snimpi train --out` wrote."
        )


def stored_scaling(run: Path, record: Record) -> Scaling | None:
    """Return the scaling of run.json, or None if the run standardised and did not store by what."""
    features, width = record.get("features", {}), record["graph"]["features"]
    standard = record["config"]["normalize"] == "standard"
    if features.get("mean") is None:
        return None if standard else Scaling(np.zeros(width), np.ones(width))
    if not (features["mean"] or features["scale"] or standard):
        return Scaling(np.zeros(width), np.ones(width))
    mean, scale = _two_lists(record, "features", ("mean", "scale"), width, run / SETTINGS)
    return Scaling(mean, scale, features.get("badly_scaled", ()))


def stored_types(run: Path, record: Record) -> GraphTypes:
    try:
        types = msgspec.convert(record.get("types", {}), GraphTypes)
    except msgspec.ValidationError as error:
        raise damaged(run / SETTINGS, "types") from error
    inside = all(0 <= start <= stop <= record["graph"]["features"] for start, stop in types.columns)
    if not inside or len(types.columns) != len(types.nodes):
        raise damaged(run / SETTINGS, "types")
    return types


@dataclass(frozen=True)
class Trained:
    run: Path
    graph: Record  # the training graph's facts
    options: ModelOptions
    model_config: ModelConfig
    weights: dict[str, HostArray]  # those that all ranks share
    learned: Weights  # all learned rows and their nodes' ids, if it has any
    names: list[str]
    scaling: Scaling | None  # None if the run standardised, and did not store by what
    task: type[NodeTask] | None  # None if it predicts links
    record: Record  # run.json

    @classmethod
    def read(cls, run: Path) -> "Trained":
        require_model(run)
        record = migrate_trained(read_record(run / SETTINGS))
        config, graph = record["config"], record["graph"]
        known = {field.name for field in dataclasses.fields(ModelOptions)}
        if not isinstance(graph["reading"], dict) or graph["weighted"] not in (True, False, None):
            raise damaged(run / SETTINGS, "graph")
        try:
            PartitionOptions.from_keywords(**graph["reading"])
            options = ModelOptions(**{name: config[name] for name in known & config.keys()})
        except InputError as error:
            raise InputError(f"{run / SETTINGS} is damaged: {error}") from error
        features, width = record["features"], graph["features"]
        model_config = options.model_config(
            graph["features"], graph["classes"], stored_types(run, record)
        )
        if width < 0 or not model_config.widths[0] or len(features["names"]) not in (0, width):
            raise damaged(run / SETTINGS, "features")
        initial = MODELS[options.model].initial_weights(model_config, 0)
        initial |= {} if graph["classes"] else relation_weights(model_config)
        stored, learned = read_arrays(run / MODEL), model_config.learned_types
        rows = take_rows(run / MODEL, stored, model_config.widths[0]) if learned else {}
        weights = checked_weights(run / MODEL, stored, initial, own=True)
        task = "labels" if graph["multilabel"] else "classes"
        if record["metric"] in REGRESSION:
            task = "regression"
            _two_lists(record, "targets", ("mean", "deviation"), graph["classes"], run / SETTINGS)
        return cls(
            run,
            graph,
            options,
            model_config,
            weights,
            rows,
            features["names"],
            stored_scaling(run, record),
            TASKS[task] if graph["classes"] else None,
            record,
        )

    @classmethod
    def read_on_root(cls, run: Path, comm: Communicator) -> "Trained":
        """One rank reads, as a live run may replace its model. Only it keeps the learned rows."""
        with comm.together():
            whole = cls.read(run) if comm.rank == 0 else None
        shared = comm.broadcast(whole and dataclasses.replace(whole, learned={}))
        return cast(Trained, whole or shared)

    def weights_for(
        self, names: HostArray, manifest: Manifest, part: Part, comm: Communicator
    ) -> dict[str, HostArray]:
        """Return the weights with this rank's learned rows. `names` are its rows' own ids."""
        if not self.model_config.learned_types:
            return self.weights
        names = names[learners(self.model_config, manifest, part)]
        rows = np.zeros((len(names), self.model_config.widths[0]), np.float32)
        new = deal_rows(self.learned, names, rows, comm)
        if new == sum(comm.allgather(len(names))):
            raise InputError(
                f"{self.run} learned a row for each node, but for none with an id of this graph.\n"
                "Give the graph that it was trained on, or train on this one."
            )
        if new and comm.rank == 0:
            log.warning(
                "warning: %s has no learned row for %d new node(s), so only their neighbours and "
                "features speak for them. Train on with --init %s to learn their rows.",
                *(self.run, new, self.run),
            )
        return self.weights | {LEARNED: rows}

    def adopt(self, folder: Path, manifest: Manifest, part: Part, comm: Communicator) -> Manifest:
        """Turn the features of `part` into the model's input; return the manifest that says so."""
        assert part.features is not None
        self._require_like_edges(folder, manifest)
        self._require_known_types(folder, manifest)
        if self.model_config.learns_inputs and not self.model_config.input_features:
            return manifest
        notes, offsets = [], manifest.column_offsets()
        if self.names and manifest.feature_names:
            if self.names != manifest.feature_names:
                columns = self._columns(folder, manifest.feature_names)
                offsets = offsets[columns]
                part.features = (
                    part.features.take(columns, axis=1)
                    if isinstance(part.features, np.ndarray)
                    else part.features[:, columns].sorted_indices()
                )
        elif manifest.features != self.graph["features"]:
            raise InputError(
                f"{folder} has {manifest.features} features, but {self.run} was trained on "
                f"{self.graph['features']}.\nGive a graph with the same features."
            )
        elif manifest.fingerprint != self.graph["fingerprint"]:
            if self.names or manifest.feature_names:
                nameless = folder if self.names else self.run
                notes += [f"{nameless} has no names for its features, so they go by position"]
            if not self.scaling:
                notes += [f"{self.run} lacks its graph's statistics, so those of {folder} stand in"]
        for note in notes if comm.rank == 0 else []:
            log.warning("warning: %s.", note)
        types = self.model_config.types
        numbers = types.numbers(types.nodes, manifest.node_type_names)
        type_columns = [types.columns[each] if each >= 0 else (0, 0) for each in numbers]
        manifest = dataclasses.replace(
            manifest,
            features=self.graph["features"],
            feature_names=self.names or None,
            node_type_columns=type_columns if types.nodes else None,
            feature_offsets=[(int(at), offsets[at]) for at in np.flatnonzero(offsets)],
        )
        normalise(part, self.options.normalize, manifest, comm, self.scaling)
        return manifest

    def _require_like_edges(self, folder: Path, manifest: Manifest) -> None:
        cures = {
            ("weighted", True): "Give its weights with --weight-column or --weighted",
            ("weighted", False): "Read it with --no-weighted",
            ("directed", True): "Read a source that has directions with --directed",
            ("directed", False): "Read a source whose edges go both ways, without --directed",
        }
        for (kind, trained_on), cure in cures.items():
            if self.graph[kind] is trained_on and getattr(manifest, kind) != trained_on:
                given, wanted = (f"un{kind}", kind) if trained_on else (kind, f"un{kind}")
                raise InputError(
                    f"{folder} has {given} edges, but {self.run} was trained on {wanted} ones.\n"
                    f"{cure}, or train on such a graph."
                )

    def _require_known_types(self, folder: Path, manifest: Manifest) -> None:
        config, then, now = self.model_config, self.model_config.types, GraphTypes.of(manifest)
        kinds = [("node", then.nodes, now.nodes)] if config.learns_inputs else []
        if MODELS[self.options.model].reads_types or RELATIONS in self.weights:
            kinds += [("edge", then.edges, now.edges)]
        for kind, known, names in kinds:
            if known and (then.numbers(known, names) < 0).any():
                raise InputError(
                    f"{folder} has the {kind} types {listing(names) or '(none)'}, but {self.run} "
                    f"has weights for {listing(known)}.\n"
                    f"Give those types, or train on this graph with --init {self.run}."
                )

    def _columns(self, folder: Path, offered: list[str]) -> list[int]:
        """Return each feature's place in `offered`."""
        wanted, given = comparable(self.names, offered)
        places, uses = {name: place for place, name in enumerate(given)}, Counter(wanted + given)
        pairs = list(zip(self.names, wanted, strict=True))
        if missing := [name for name, key in pairs if key not in places]:
            raise InputError(
                f"{folder} lacks features that {self.run} was trained on: {listing(missing)}.\n"
                "Partition it from a node table with those columns."
            )
        if twice := [name for name, key in pairs if uses[key] > 2]:
            raise InputError(
                f"Several features are named {twice[0]}, so those of {folder} cannot be matched "
                f"with those of {self.run}.\nGive the columns of the training graph, in its order."
            )
        return [places[key] for key in wanted]
