"""Each forecaster's formula in float64 NumPy, from a list of (epoch, rows), oldest first."""

from itertools import combinations, pairwise

import numpy as np


def hold(pushes, ahead):
    return pushes[-1][1]


def slope(pushes):
    slopes = [(new - old) / (late - early) for (early, old), (late, new) in pairwise(pushes)]
    weights = 0.5 ** np.arange(len(slopes))[::-1]
    return np.average(slopes, axis=0, weights=weights) if slopes else 0


def ring_mean(pushes):
    return np.mean([rows for _, rows in pushes[-4:]], axis=0)


def trend(pushes, ahead):
    base = 0.3 * pushes[-1][1] + 0.7 * ring_mean(pushes)
    return base + ahead * slope(pushes[-4:]) * np.exp(-0.2 * ahead)


def trend_reuse(pushes, ahead):
    rows = pushes[-1][1]
    for _ in range(ahead):
        rows = rows + slope(pushes) * np.exp(-0.2)
    return rows


def holt(pushes, ahead):
    level, rate = pushes[0][1], 0
    for (early, _), (late, rows) in pairwise(pushes):
        previous, level = level, 0.5 * rows + 0.5 * (level + (late - early) * rate)
        rate = 0.3 * (level - previous) / (late - early) + 0.7 * rate
    return level + ahead * rate


def candidates(pushes, ahead):
    newest = pushes[-1][1]
    lines = [newest + ahead * slope(pushes[-length:]) for length in (2, 4)]
    return np.array([newest, *lines, trend(pushes, ahead), ring_mean(pushes)])


def best_shares(errors):
    """Minimise s·errors·s over shares that add up to 1, by trying each set that may be above 0."""
    found = []
    for size in range(1, len(errors) + 1):
        for chosen in map(list, combinations(range(len(errors)), size)):
            shares = np.zeros(len(errors))
            shares[chosen] = np.linalg.pinv(errors[np.ix_(chosen, chosen)]).sum(axis=1)
            if shares.min() >= 0 and shares.sum() > 0:
                found.append(shares / shares.sum())
    return min(found, key=lambda shares: shares @ errors @ shares)


def auto(pushes, ahead):
    if len(pushes) < 3:
        return hold(pushes, ahead)
    errors = 0
    for known in range(2, len(pushes)):
        epoch, rows = pushes[known]
        misses = candidates(pushes[:known], epoch - pushes[known - 1][0]) - rows
        products = np.einsum("irc,jrc->ij", misses, misses)
        errors = 0.5 * errors + products / products[0, 0]
    return np.tensordot(best_shares(errors), candidates(pushes, ahead), axes=1)


FORMULAS = {"hold": hold, "trend": trend, "trend-reuse": trend_reuse, "holt": holt, "auto": auto}
