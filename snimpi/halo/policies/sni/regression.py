"""Linear maps between blocks of noisy rows, fitted on the host to a sample of them."""

import numpy as np

from snimpi.backends.base import HostArray

RIDGE = 0.01  # of the rows' mean variance
SAMPLE_ROWS_PER_COLUMN = 32


def spaced(positions: HostArray, width: int) -> HostArray:
    """Evenly spaced, and enough for a fit."""
    step = max(1, len(positions) // (SAMPLE_ROWS_PER_COLUMN * width))
    return positions[::step].astype(np.int32)


def solver(rows: HostArray, mass: HostArray, instrument: HostArray | None = None) -> HostArray:
    """The S for which `rows @ (S @ targets)` is the ridge fit to `targets`, up to an offset.

    Each row takes that offset `mass` times.

    If the targets share the rows' noise, as their later change does, that fit shrinks signal and
    noise alike. An `instrument`, the same signal under other noise, avoids it: the fit then uses
    only what the instrument explains of the rows (two-stage least squares).
    """
    centred = _centred(rows, mass)
    # The second term covers float32's rounding, where the rows hardly differ.
    ridge = RIDGE * np.mean(centred**2) + 1e-6 * np.mean(rows**2) + 1e-30
    if instrument is not None:
        centred = _centred(instrument, mass) @ (solver(instrument, mass) @ centred)
    spread = (centred.T @ centred).astype(np.float64) / len(rows)
    inverse = np.linalg.inv(spread + ridge * np.eye(len(spread))) / len(rows)
    return np.asarray(inverse.astype(np.float32) @ centred.T)


def _centred(rows: HostArray, mass: HostArray) -> HostArray:
    return np.asarray(rows - np.outer(mass, mass @ rows / (mass @ mass + 1e-30)))
