"""One file per policy."""

from snimpi.halo.policies.exact import Exact
from snimpi.halo.policies.local import Local
from snimpi.halo.policies.sni import Sni
from snimpi.halo.policies.stale import Stale
from snimpi.halo.policy import Policy

POLICIES: dict[str, type[Policy]] = {
    "exact": Exact,
    "local": Local,
    "stale": Stale,
    "sni": Sni,
}
