"""The settings that shape a model."""

from dataclasses import dataclass

from snimpi.models import MODELS
from snimpi.models.network import Design
from snimpi.options import Options, option


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    model: str = option("gcn", "the kind of model", words=MODELS)
    layers: int = option(3, "number of layers", least=1, most=1000)
    hidden: int = option(128, "width of the hidden layers", least=1, most=65536)
    norm: str = option("none", "normalisation between layers", words=("none", "layer"))
    dropout: float = option(0.5, "dropout between layers", least=0, below=1)
    input_dropout: float = option(0.0, "dropout of the features", least=0, below=1)
    normalize: str = option(
        "none",
        "scaling of the features: rows to unit sum, or columns to mean 0 and variance 1",
        words=("none", "row", "standard"),
    )

    def design(self, features: int, classes: int) -> Design:
        widths = (features, *[self.hidden] * (self.layers - 1), classes)
        return Design(widths, self.norm == "layer", self.dropout, self.input_dropout)
