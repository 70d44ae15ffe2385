"""GCN (Kipf and Welling 2017): `Â H W + b`, with `Â = D^-1/2 (A + I) D^-1/2`."""

from snimpi.halo.operator import Operator
from snimpi.models.linear import LinearLayer
from snimpi.models.model import Model


class Gcn(Model):
    graph_layer = LinearLayer
    linear = True

    @staticmethod
    def weigh(adjacency: Operator) -> Operator:
        looped = adjacency.with_loops()
        scale = looped.row_sums() ** -0.5
        return looped.scaled(scale, scale)
