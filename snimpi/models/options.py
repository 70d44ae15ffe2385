"""The settings that shape a model."""

from dataclasses import dataclass

from snimpi.backends.attention import MOST_HEADS
from snimpi.errors import InputError
from snimpi.models import MODELS
from snimpi.models.network import Design
from snimpi.options import Options, option


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    model: str = option("gcn", "the kind of model", words=MODELS)
    layers: int = option(3, "number of layers", least=1, most=1000)
    hidden: int = option(128, "width of the hidden layers", least=1, most=65536)
    heads: int | None = option(
        None, "gat: heads that share a hidden layer's width (default: 1)", least=1, most=MOST_HEADS
    )
    residual: bool = option(False, "add each hidden layer's input to its output")
    norm: str = option("none", "normalisation between layers", words=("none", "layer"))
    dropout: float = option(0.5, "dropout between layers", least=0, below=1)
    input_dropout: float = option(0.0, "dropout of the features", least=0, below=1)
    normalize: str = option(
        "none",
        "scaling of the features: rows to unit sum, or columns to mean 0 and variance 1",
        words=("none", "row", "standard"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.residual and self.layers < 3:
            raise InputError(
                f"--residual joins hidden layers, and --layers {self.layers} has no two of them.\n"
                "Leave it out, or give --layers 3 or more."
            )
        if self.heads is not None:
            self._check_heads(self.heads)

    def _check_heads(self, heads: int) -> None:
        if self.model != "gat":
            raise InputError(
                f"--heads means nothing to --model {self.model}.\n"
                "Leave it out, or choose --model gat."
            )
        if heads > 1 and self.layers == 1:
            raise InputError(
                "--heads divides the hidden layers, and --layers 1 has none.\n"
                "Leave it out, or give --layers 2 or more."
            )
        if self.hidden % heads:
            raise InputError(
                f"--heads {heads} must divide --hidden {self.hidden}, the width of all heads.\n"
                f"Try --hidden {self.hidden + -self.hidden % heads}."
            )

    def design(self, features: int, classes: int) -> Design:
        widths = (features, *[self.hidden] * (self.layers - 1), classes)
        return Design(
            widths,
            self.norm == "layer",
            self.dropout,
            self.input_dropout,
            self.residual,
            self.heads or 1,
        )
