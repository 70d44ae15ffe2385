"""One file per policy."""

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
}
