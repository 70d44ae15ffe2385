"""About how much memory a rank needs to train."""

from snimpi.halo.options import Choice, PolicyOptions
from snimpi.planning.models import Gcn
from snimpi.planning.workload import FLOAT, Share, share_of

PROCESS_BYTES = 115 << 20  # Python, NumPy, SciPy, HDF5 and MPI


def rank_bytes(model: Gcn, share: Share, choices: tuple[Choice, Choice]) -> float:
    kept = 0.0
    for each in model.exchanges(share):
        choice = choices[each.role.backward]
        copies = choice.policy.cost(choice.settings, each.width, each.role).kept
        kept += copies * each.width * each.share.halo_rows
    if kept:  # and a layer's rows before their activation
        kept += model.options.hidden * share.rows
    return PROCESS_BYTES + model.exact_bytes(share) + FLOAT * kept


def training_bytes(model: Gcn, part: int, policy: str) -> int:
    share = share_of(model.contents, part)
    return round(rank_bytes(model, share, PolicyOptions(halo=policy).choices()))
