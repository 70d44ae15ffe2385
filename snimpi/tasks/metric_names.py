"""The metrics' names and how their scores read. Importing this does not start MPI."""

CLASSIFICATION = ("accuracy", "micro_f1", "macro_f1", "roc_auc")
REGRESSION = ("r2", "rmse", "mae")
LOWER_IS_BETTER = frozenset({"rmse", "mae"})


def format_score(metric: str, score: float | None) -> str:
    """Return a percentage for classes, and a plain number for regression."""
    if score is None:
        return "not scored"
    if metric in LOWER_IS_BETTER:  # in the targets' units, so of any size
        return f"{score:,.0f}" if 1e3 <= abs(score) < 1e9 else f"{score:.4g}"
    return f"{score:.4f}" if metric in REGRESSION else f"{score:.2%}"
