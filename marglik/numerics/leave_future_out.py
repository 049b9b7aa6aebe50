"""The log predictive density of each row of a series, given the rows before it.

It is log Z(first n rows) − log Z(first n − 1 rows). Between two numbers of rows whose evidences
and draws are known, the evidences of the numbers in between come from reweighting the draws of
both (Vardi 1985). Where those weights fail, one more posterior is fitted. The rows' scores always
sum to the difference between the two ends.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import log_sum

# The most draws of each posterior that are reweighted.
N_USED = 2000
# The least share of the draws that must be effective, which keeps a log evidence within about 0.05.
LEAST_EFFECTIVE = 0.1


class _Anchor(NamedTuple):
    """The log evidence of `n` rows, and at its draws the log likelihood of 0, 1, 2, ... rows."""

    n: int
    log_evidence: float
    cumulative: Array


def one_step_scores(
    ends: dict[int, Integral],
    row_terms: Callable[[Array], Array],
    refit: Callable[[int], Integral | None],
) -> Array | None:
    """The score of each row between the two `ends`, which are integrals by their number of rows.

    `row_terms` gives each row's log likelihood at some draws, given the earlier rows. `refit` gives
    the integral for another number of rows. If it gives None, then so does this function.
    """
    first = min(ends)

    def anchor(n: int, integral: Integral) -> _Anchor:
        terms = row_terms(integral.draws[:N_USED] if len(integral.draws) else np.empty((1, 0)))
        cumulative = np.cumsum(np.nan_to_num(terms[:, first:], nan=-np.inf, neginf=-np.inf), axis=1)
        return _Anchor(n - first, integral.value, np.pad(cumulative, ((0, 0), (1, 0))))

    ahead = [anchor(n, ends[n]) for n in sorted(ends, reverse=True)]
    start = ahead.pop()
    log_evidences = [start.log_evidence]
    while ahead:
        between, effective = _between(start, ahead[-1])
        if np.all(effective >= LEAST_EFFECTIVE):
            start = ahead.pop()
            log_evidences += [*between, start.log_evidence]
            continue
        failing = start.n + 1 + np.flatnonzero(~(effective >= LEAST_EFFECTIVE))
        n = first + int(failing[len(failing) // 2])
        if (integral := refit(n)) is None:
            return None
        ahead.append(anchor(n, integral))
    return np.diff(log_evidences)


@np.errstate(all="ignore")
def _between(start: _Anchor, end: _Anchor) -> tuple[Array, Array]:
    """The log evidences strictly between two anchors, and the effective share of their weights."""
    pooled = np.concatenate([x.cumulative[:, start.n : end.n + 1] for x in (start, end)])
    mixture = np.logaddexp(
        np.log(len(start.cumulative)) + pooled[:, 0] - start.log_evidence,
        np.log(len(end.cumulative)) + pooled[:, -1] - end.log_evidence,
    )
    log_weights = pooled[:, 1:-1] - mixture[:, None]
    log_evidences = log_sum(log_weights)
    return log_evidences, np.exp(2 * log_evidences - log_sum(2 * log_weights)) / len(pooled)
