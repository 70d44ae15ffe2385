"""The table of policies. Each is one file, or one folder with its helpers."""

from snimpi.halo.policies.auto import Auto
from snimpi.halo.policies.corrected import Corrected
from snimpi.halo.policies.exact import Exact
from snimpi.halo.policies.local import Local
from snimpi.halo.policies.pipelined import Pipelined
from snimpi.halo.policies.quantized import Quantized
from snimpi.halo.policies.sampled import Sampled
from snimpi.halo.policies.sni import Sni
from snimpi.halo.policies.stale import Stale
from snimpi.halo.policy import Policy

POLICIES: dict[str, type[Policy]] = {
    "exact": Exact,
    "local": Local,
    "stale": Stale,
    "sni": Sni,
    "corrected": Corrected,
    "sampled": Sampled,
    "pipelined": Pipelined,
    "quantized": Quantized,
    "auto": Auto,
}
DEFAULT = "auto"
CODED = "corrected"  # what the default comes to where the link is too slow
REFERENCE = "exact"  # for evaluation, within a node, and as the measure of the others
FORECASTING = "sni"  # the policy that uses a predictor
