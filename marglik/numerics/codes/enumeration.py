"""Normalised maximum likelihood (NML) on a small finite sample space, by fitting every data set.

A local maximum would make the code too short. So the model must be an exponential family in its
unconstrained parameters, as a logistic or softmax regression is. Its log likelihood is then
concave for every data set, and Newton's method finds the supremum even where that is at infinity.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy import linalg, special, stats

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.codes.length import WAY_OUT, CodeLength, Observations
from marglik.results import Check

# The most data sets that are enumerated.
MOST_DATA_SETS = 2**14
# The most parameters that the model may have.
MOST_PARAMETERS = 200
# The limit on data sets × outcomes × rank², which is the cost of one Newton step.
MOST_WORK = 2e8
# The number of data sets that are fitted at once.
CHUNK = 1024
# The most Newton steps for one data set.
NEWTON_STEPS = 300
# The distributions that have finitely many outcomes.
_FINITE = ("Bernoulli", "Binomial", "Categorical")
_OTHERS = f"use code='fia' with a region if the model is regular, or else {WAY_OUT}"


def nml(
    observations: Observations, dim: int, rng: np.random.Generator, budget: Budget
) -> CodeLength:
    """Normalised maximum likelihood, exactly (Shtarkov 1987)."""
    for v in observations.variables:
        if v.distribution not in _FINITE or (v.distribution == "Binomial" and v.free[0]):
            raise EvidenceError(
                f"NML sums over all data sets, and {v.name!r} is not Bernoulli, Binomial or "
                "Categorical, nor is the model a linear regression with Gaussian noise or a family "
                f"of marglik.models as built; {_OTHERS}."
            )
    _refuse_large(dim > MOST_PARAMETERS)
    sizes, trials = _supports(observations, dim)
    _refuse_large(np.log(sizes).sum() > math.log(MOST_DATA_SETS) + 1e-9)
    offsets, features = _exponential_family(observations, dim, sizes, trials, rng)
    _refuse_large(sizes.prod() * offsets.size * features.shape[-1] ** 2 > MOST_WORK)

    data_sets = np.indices(list(sizes[sizes > 1])).reshape(np.sum(sizes > 1), sizes.prod()).T
    every = np.zeros((len(data_sets), len(sizes)), dtype=int)
    every[:, sizes > 1] = data_sets
    seen = np.concatenate([v.values.ravel() for v in observations.variables])
    if not (is_observed := (every == seen).all(axis=1)).any():
        raise EvidenceError("The data are impossible at any parameters; check the observed values.")

    found = []
    for start in range(0, len(every), CHUNK):
        budget.report("Enumerating data sets", start / len(every))
        if budget.expired:
            raise EvidenceError("Time ran out before every data set was fitted; raise max_seconds.")
        found.append(_maximise(offsets, features, every[start : start + CHUNK]))
    maxima, decrements = np.concatenate(found, axis=1)
    advice = f"Some data set's maximum was not reached; {WAY_OUT}."
    return CodeLength(
        special.logsumexp(maxima) - maxima[is_observed][0],
        -maxima[is_observed][0],
        checks=(Check.at_most("Newton decrement", decrements.max(), 1e-8, advice),),
        notes=(f"NML was summed over all {len(every):,} data sets, with the inputs held fixed.",),
    )


def _refuse_large(large: bool) -> None:
    if large:
        raise EvidenceError(
            f"The model is too large to fit to every data set (at most {MOST_DATA_SETS:,}, and "
            f"fewer with many parameters); {_OTHERS}."
        )


def _supports(observations: Observations, dim: int) -> tuple[Array, Array]:
    """For each observation, how many outcomes it has and how many trials it counts."""
    columns = []
    at_origin = observations.parameters(np.zeros((1, dim)))
    for v, (first, *_) in zip(observations.variables, at_origin, strict=True):
        trials = first[0, :, 0] if v.distribution == "Binomial" else np.ones(v.values.size)
        sizes = (
            np.full_like(trials, first.shape[-1]) if v.distribution == "Categorical" else trials + 1
        )
        columns.append([sizes, trials])
    sizes, trials = np.concatenate(columns, axis=1).astype(int)
    return sizes, trials


def _log_probabilities(observations: Observations, points: Array, width: int) -> Array:
    """Return each outcome's log probability, shaped (point, observation, `width`).

    It is −∞ beyond an observation's support.
    """
    tables = []
    for v, given in zip(observations.variables, observations.parameters(points), strict=True):
        if v.distribution == "Categorical":
            padding = [(0, 0), (0, 0), (0, width - given[0].shape[-1])]
            tables.append(np.log(np.pad(given[0], padding)))
        else:
            trials = given[0] if v.distribution == "Binomial" else 1
            tables.append(stats.binom.logpmf(np.arange(width), trials, given[-1]))
    return np.concatenate(tables, axis=1)


def _exponential_family(
    observations: Observations, dim: int, sizes: Array, trials: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Write each observation's probabilities as softmax(offsets + features @ w), or refuse.

    The features are secants of the log probabilities, each over a step that changes them by
    about 1 a trial. The result must reproduce the model at random points up to 100 steps away.
    """
    table = partial(_log_probabilities, observations, width=sizes.max())
    offsets = table(np.zeros((1, dim)))[0]
    possible = np.arange(sizes.max()) < sizes[:, None]
    steps, slopes = np.empty(dim), np.zeros((*offsets.shape, dim))
    lengths = 2.0 ** np.arange(-40, 41)
    for j, axis in enumerate(np.eye(dim)):
        changes = np.where(possible, table(np.outer(lengths, axis)) - offsets, 0)
        small = (np.abs(changes) <= trials[:, None]).all(axis=(1, 2))
        chosen = max(np.logical_and.accumulate(small).sum() - 1, 0)
        steps[j], slopes[..., j] = lengths[chosen], changes[chosen]

    probes = np.geomspace(0.01, 100, 256)[:, None] * rng.uniform(-1, 1, (256, dim))
    expected = special.softmax(offsets + np.einsum("ikj,pj->pik", slopes, probes), axis=-1)
    linear = np.allclose(np.exp(table(probes * steps)), expected, rtol=0, atol=1e-7)
    if not (linear and np.isfinite(offsets[possible]).all()):
        raise EvidenceError(
            "NML needs the global maximum for every data set, which is certain only if the logits "
            "are finite and linear in the unconstrained parameters, and here they are not; "
            f"{_OTHERS}."
        )
    # A shift of all of an observation's logits changes nothing, and nor do redundant parameters.
    slopes -= slopes.sum(axis=1, keepdims=True) / sizes[:, None, None]
    basis = linalg.orth(slopes[possible], rcond=1e-10)
    features = np.zeros((*offsets.shape, basis.shape[1]))
    features[possible] = basis
    return offsets, features


def _maximise(offsets: Array, features: Array, data_sets: Array) -> Array:
    """Return two rows: each data set's largest log likelihood, and its last Newton decrement."""
    rows, rank = np.arange(len(offsets)), features.shape[-1]

    def evaluate(w: Array, outcomes: Array) -> tuple[Array, Array]:
        log_p = special.log_softmax(offsets + np.tensordot(w, features, (1, 2)), axis=-1)
        return np.take_along_axis(log_p, outcomes[..., None], -1).sum(axis=(1, 2)), np.exp(log_p)

    w = np.zeros((len(data_sets), rank))
    best, p = evaluate(w, data_sets)
    decrements, damping = np.full(len(w), np.inf), np.ones(len(w))
    for _ in range(NEWTON_STEPS):
        if not (active := np.flatnonzero(decrements > 1e-11)).size:
            break
        means = np.einsum("mik,ikr->mir", p[active], features)
        gradient = (features[rows, data_sets[active]] - means).sum(axis=1)
        root = np.sqrt(p[active])[..., None] * (features - means[:, :, None])
        root = root.reshape(len(active), offsets.size, rank)
        curvature = root.mT @ root + 1e-14 * np.eye(rank)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        decrements[active] = np.abs(np.sum(gradient * step, axis=1))
        trial = w[active] + damping[active, None] * step
        value, trial_p = evaluate(trial, data_sets[active])
        better = value >= best[active]
        moved = active[better]
        w[moved], best[moved], p[moved] = trial[better], value[better], trial_p[better]
        damping[active] = np.where(better, 1, damping[active] / 4)
    return np.array([best, decrements])
