"""How far true loss can exceed training loss, over a finite class of hypotheses.

Each bound holds for every hypothesis at once, with probability 1 − δ over the training set. The
class must be fixed before the data are seen, and the data must be independent draws.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.errors import EvidenceError


def log_class_size(n_bytes: float) -> float:
    """log M for all the models that can be stored in `n_bytes`, of which there are 256**n_bytes."""
    return float(inputs.positive("n_bytes", n_bytes) * np.log(256))


def gap_bound(
    n: ArrayLike,
    log_size: float,
    *,
    delta: float = 0.05,
    loss_range: float = 1.0,
    zero_training_error: bool = False,
) -> Any:
    """An upper bound on true minus training loss after `n` observations.

    It is ``loss_range`` × √((log M + log(1/δ)) / 2n), from Hoeffding's inequality and a union
    bound. A result above `loss_range` says nothing, and is returned as it is.

    Parameters
    ----------
    n
        One sample size, or an array of them.
    log_size
        The natural log of the number M of hypotheses; see `log_class_size`.
    delta
        The probability that the bound fails. 1 drops its term.
    loss_range
        The loss lies between 0 and this: 1 for an error rate, `loss_cap` for smoothed log loss.
    zero_training_error
        Bound only the hypotheses whose training loss is exactly zero, by the smaller
        ``loss_range`` × (log M + log(1/δ)) / n.

    References
    ----------
    Hoeffding (1963), Probability inequalities for sums of bounded random variables.

    Examples
    --------
    >>> round(float(gap_bound(4000, log_class_size(108))), 6)
    0.274289
    """
    share = _cost(log_size, delta) / _above_zero("n", n)
    scale = inputs.positive("loss_range", loss_range)
    return scale * (share if zero_training_error else np.sqrt(share / 2))


def sample_size(
    gap: ArrayLike,
    log_size: float,
    *,
    delta: float = 0.05,
    loss_range: float = 1.0,
    zero_training_error: bool = False,
) -> Any:
    """The fewest observations for which `gap_bound` is at most `gap`, with the same options.

    The result is a whole number held as a float, since it can exceed any integer type.
    """
    share = _above_zero("gap", gap) / inputs.positive("loss_range", loss_range)
    needed = _cost(log_size, delta) / (share if zero_training_error else 2 * share**2)
    return np.maximum(np.ceil(needed), 1)


def smoothed(log_p: ArrayLike, n_classes: int, alpha: float) -> Any:
    """Log probabilities after mixing in the uniform distribution at weight `alpha`.

    Log loss is unbounded, so no bound here applies to it. Smoothing caps it at `loss_cap`, and
    raises no prediction's loss by more than −log(1 − alpha).
    """
    floor = -loss_cap(n_classes, alpha)
    return np.logaddexp(np.log1p(-alpha) + np.asarray(log_p, dtype=float), floor)


def loss_cap(n_classes: int, alpha: float) -> float:
    """log(n_classes / alpha): the largest log loss of a `smoothed` prediction."""
    if not 0 < inputs.setting("alpha", alpha) < 1:
        raise EvidenceError(f"alpha is {alpha!r}; pass a weight strictly between 0 and 1.")
    return float(np.log(inputs.whole("n_classes", n_classes, 2) / alpha))


def _cost(log_size: float, delta: float) -> float:
    if inputs.setting("log_size", log_size) < 0:
        raise EvidenceError(f"log_size is {log_size!r}; pass the log of a count, so 0 or more.")
    if not 0 < inputs.setting("delta", delta) <= 1:
        raise EvidenceError(f"delta is {delta!r}; pass a probability above 0 and at most 1.")
    return float(log_size - np.log(delta))


def _above_zero(name: str, values: ArrayLike) -> Any:
    array = inputs.finite(name, values)
    return inputs.positive(name, array.ravel(), array.size).reshape(array.shape)
