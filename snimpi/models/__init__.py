"""Models with hand-written forward and backward passes."""

from snimpi.models.architectures.decoupled import Decoupled
from snimpi.models.architectures.gat import Gat
from snimpi.models.architectures.gcn import Gcn
from snimpi.models.architectures.lightgcn import LightGcn
from snimpi.models.architectures.rgcn import Rgcn
from snimpi.models.architectures.sage import Sage
from snimpi.models.model import Model

MODELS: dict[str, type[Model]] = {
    "gcn": Gcn,
    "sage": Sage,
    "gat": Gat,
    "decoupled": Decoupled,
    "lightgcn": LightGcn,
    "rgcn": Rgcn,
}
