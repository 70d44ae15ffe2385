"""The settings that shape a model."""

from dataclasses import dataclass
from typing import Any

from snimpi.errors import InputError
from snimpi.models import MODELS
from snimpi.models.config import LINEAR_ENDS, UNTYPED, GraphTypes, ModelConfig
from snimpi.models.features import NORMALIZATIONS
from snimpi.options import (
    Options,
    declared_settings,
    flag,
    ignored,
    option,
    settings_of,
    with_settings_of,
)


@with_settings_of(MODELS, "model")
@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    model: str = option("gcn", "the kind of model", words=MODELS)
    layers: int = option(3, "number of layers", least=1, most=1000)
    hidden: int = option(128, "width of the hidden layers", least=1, most=65536)
    embedding: int | None = option(
        None,
        "width of a learned row for each node without features "
        "(default: --hidden for lightgcn and for a type without features)",
        least=0,
        most=65536,
    )
    residual: bool = option(False, "add each hidden layer's input to its output")
    norm: str = option("none", "normalisation between layers", words=("none", "layer"))
    dropout: float = option(0.5, "dropout between layers", least=0, below=1)
    input_dropout: float = option(0.0, "dropout of the features", least=0, below=1)
    normalize: str = option(
        "auto",
        "standardise the badly scaled columns, or none, or all; or scale rows to a sum of 1",
        words=NORMALIZATIONS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        idle = self.residual or self.norm != "none" or self.embedding == 0
        if idle and MODELS[self.model].only_learned_rows:
            raise InputError(
                f"--model {self.model} only averages learned rows, so it takes no --residual, "
                "--norm or --embedding 0.\nLeave that out, or choose another model."
            )
        if self.residual and self._depth < 3:
            raise InputError(
                f"--residual joins hidden layers, and --layers {self.layers} has no two of them.\n"
                "Leave it out, give --layers 3 or more, or add --linear-input and --linear-output."
            )
        settings = self.model_settings()
        for name, value in declared_settings(self, "model").items():
            if value is not None and name not in settings:
                raise ignored(name, name, f"--model {self.model}", MODELS)
            if value is not None:
                object.__setattr__(self, name, settings[name])
        MODELS[self.model].check(settings, self._depth, self.hidden)

    @property
    def _depth(self) -> int:
        return self.layers + sum(bool(getattr(self, name)) for name in LINEAR_ENDS)

    def model_settings(self) -> dict[str, Any]:
        """Return the settings that the model declares, with its defaults filled in."""
        given = declared_settings(self, "model")
        return settings_of(MODELS[self.model], given, {n: flag(n) for n in given}, self.model)

    def model_config(self, features: int, classes: int, types: GraphTypes = UNTYPED) -> ModelConfig:
        """Return the model's shape. Without classes, its result is a hidden row for each node."""
        kind, settings = MODELS[self.model], self.model_settings()
        learned, width, inputs = (
            self._learned_types(features, types),
            self.embedding or self.hidden,
            0,
        )
        widths = (features, *[self.hidden] * (self._depth - 1), classes or self.hidden)
        if kind.only_learned_rows:
            widths = (*[width] * (self.layers + 1), *([classes] if classes else []))
            settings["linear_output"] = bool(classes)
        elif learned or (kind.reads_types and features):
            inputs = sum(stop - start for start, stop in types.columns or [(0, features)])
            widths = (width, *widths[1:])
        between = self.norm == "layer", self.dropout, self.input_dropout, self.residual
        return ModelConfig(widths, *between, settings, inputs, learned, types)

    def _learned_types(self, features: int, types: GraphTypes) -> tuple[int, ...]:
        """Types without features get learned rows. If there are none, --embedding gives all one."""
        kind, every = MODELS[self.model], tuple(range(types.node_count))
        if kind.only_learned_rows:
            return every
        if self.embedding is not None:
            return (types.featureless or every) if self.embedding else ()
        return types.featureless if features else every if kind.reads_types else ()
