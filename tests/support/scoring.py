"""The ranks' side of the test of scores, apart so that they need not import scikit-learn."""


def score_cases(cases):
    from snimpi.training.scores import METRICS
    from snimpi.transport.job import joined

    with joined() as team:
        own = [slice(0, 3), slice(0, 0), slice(3, None)][team.rank]
        return [
            {name: metric(logits[own], labels[own], team) for name, metric in METRICS.items()}
            for logits, labels in cases
        ]
