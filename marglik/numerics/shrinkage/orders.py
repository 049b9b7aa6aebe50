"""Orders in which a filter may take the coefficients. What one order misses, another may find."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.shrinkage.filters import Mixed


def by_significance(mixed: Mixed) -> Array:
    """Return the order of the least-squares estimates over their sds, smallest first."""
    return np.argsort(mixed.estimates**2 / mixed.covariances.diagonal())


def by_forward_selection(mixed: Mixed, barred: Array | None = None) -> Array:
    """Return the reverse of the order in which the predictors explain most of what is left.

    It suits an effect that shows only once the other predictors are left out, such as that of a
    total beside its items. Predictors are chosen in pairs, since two of them may matter only by
    their difference. Any that are `barred` are never chosen, and come first.
    """
    gram = np.linalg.inv(mixed.covariances)
    barred = np.empty(0, dtype=int) if barred is None else barred
    left, chosen = np.delete(np.arange(len(gram)), barred), list[int]()
    slopes, gram = gram[left] @ mixed.estimates, gram[np.ix_(left, left)]
    while len(left) > 1:
        sds = np.sqrt(gram.diagonal())
        z, r = slopes / sds, gram / np.outer(sds, sds) - np.eye(len(left))
        gains = z[:, None] ** 2 + (z - r * z[:, None]) ** 2 / (1 - r**2)
        np.fill_diagonal(gains, -np.inf)
        pair = sorted(np.unravel_index(gains.argmax(), gains.shape), key=lambda j: -abs(z[j]))
        rest = np.delete(np.arange(len(left)), pair)
        fit = np.linalg.solve(gram[np.ix_(pair, pair)], gram[np.ix_(pair, rest)])
        slopes = slopes[rest] - slopes[pair] @ fit
        gram = gram[np.ix_(rest, rest)] - gram[np.ix_(rest, pair)] @ fit
        chosen, left = [*chosen, *left[pair]], left[rest]
    return np.array([*chosen, *left, *barred])[::-1]
