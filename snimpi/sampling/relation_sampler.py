"""Draws a node's neighbours under each of its relations, as PyG and DGL do for typed graphs."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from snimpi.backends.base import HostArray
from snimpi.backends.factored import Factored
from snimpi.halo.route import gathering
from snimpi.models.relations import RelationRoute
from snimpi.sampling.sampler import Fanout, Sampler
from snimpi.transport.communicator import Communicator


class RelationSampler(Sampler):
    """The kernels look up rows and columns in one list of ids, so the means follow the nodes."""

    def __init__(self, whole: RelationRoute, ids: HostArray, comm: Communicator) -> None:
        def below_the_nodes(matrix: csr_array) -> csr_array:
            return vstack([csr_array((len(ids), matrix.shape[1]), dtype=np.float32), matrix], "csr")

        local, remote = below_the_nodes(whole.local.whole), below_the_nodes(whole.remote)
        shifted = replace(whole, local=Factored(local), remote=remote)
        super().__init__(shifted, np.append(ids, ids[whole.targets]), comm)
        self._relations, self._nodes = whole.relations, len(ids)
        self._means_of = gathering(whole.targets, len(ids)).T.tocsr()

    def route(
        self, targets: HostArray, fanout: Fanout, key: int, comm: Communicator, kind: str
    ) -> tuple[RelationRoute, HostArray]:
        means = self._means_of[targets].tocoo()
        order = np.argsort(means.col)
        rows = self._nodes + means.col[order].astype(np.int32)
        edges = self.edges(rows, comm.threads, fanout, key)
        route, sources = self._route(targets, *edges, comm, kind)
        return RelationRoute.of(route, self._relations[means.col[order]], means.row[order]), sources
