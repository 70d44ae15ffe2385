"""The metrics' names and how their scores read. Importing this does not start MPI."""

import re

CLASSIFICATION = ("accuracy", "micro_f1", "macro_f1", "roc_auc")
REGRESSION = ("r2", "rmse", "mae")
LOWER_IS_BETTER = frozenset({"rmse", "mae"})
CUTOFF = 20  # the K of the ranking metrics, unless --metric gives another


class MetricNames(tuple[str, ...]):
    """Names in which `@K` stands for any cutoff."""

    def __contains__(self, name: object) -> bool:
        general = re.sub(r"@[1-9][0-9]{0,8}\Z", "@K", str(name))
        return "@K" not in str(name) and super().__contains__(general)


RANKING = MetricNames(("recall@K", "ndcg@K", "hits@K", "mrr", "roc_auc"))
METRIC_NAMES = MetricNames(dict.fromkeys((*CLASSIFICATION, *REGRESSION, *RANKING)))


def format_score(metric: str, score: float | None) -> str:
    """Return a percentage for classes, and a plain number for regression."""
    if score is None:
        return "not scored"
    if metric in LOWER_IS_BETTER:  # in the targets' units, so of any size
        return f"{score:,.0f}" if 1e3 <= abs(score) < 1e9 else f"{score:.4g}"
    return f"{score:.4f}" if metric in REGRESSION else f"{score:.2%}"
