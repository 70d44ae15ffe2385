"""Models with hand-written forward and backward passes."""

from snimpi.models.gcn import Gcn
from snimpi.models.network import Network

MODELS: dict[str, type[Network]] = {
    "gcn": Gcn,
}
