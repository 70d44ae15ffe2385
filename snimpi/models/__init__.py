"""Models with hand-written forward and backward passes."""

from snimpi.models.decoupled import Decoupled
from snimpi.models.gat import Gat
from snimpi.models.gcn import Gcn
from snimpi.models.lightgcn import LightGcn
from snimpi.models.model import Model
from snimpi.models.rgcn import Rgcn
from snimpi.models.sage import Sage

MODELS: dict[str, type[Model]] = {
    "gcn": Gcn,
    "sage": Sage,
    "gat": Gat,
    "decoupled": Decoupled,
    "lightgcn": LightGcn,
    "rgcn": Rgcn,
}
