"""About how much memory a rank needs to train."""

from snimpi.graph.manifest import Contents
from snimpi.halo.options import Choice, PolicyOptions
from snimpi.models.options import ModelOptions
from snimpi.planning.models import Gcn
from snimpi.planning.workload import FLOAT, Share, share_of

PROCESS_BYTES = 135 << 20  # Python, NumPy, SciPy, HDF5 and MPI


def rank_bytes(model: Gcn, share: Share, choices: tuple[Choice, Choice]) -> float:
    kept = 0.0
    for each in model.exchanges(share):
        choice = choices[each.role.backward]
        copies = choice.policy.cost(choice.settings, each.width, each.role).kept
        kept += copies * each.width * each.share.halo_rows
    return PROCESS_BYTES + model.exact_bytes(share) + FLOAT * kept


def training_bytes(contents: Contents, part: int, layers: int, hidden: int, policy: str) -> int:
    """For a GCN on one part."""
    model = Gcn(contents, ModelOptions(layers=layers, hidden=hidden), contents.parts)
    return round(rank_bytes(model, share_of(contents, part), PolicyOptions(halo=policy).choices()))
