"""NML for a small finite sample space, by maximising the likelihood of every data set.

A local maximum would make the code too short. So the model must be an exponential family in its
unconstrained parameters, as a logistic or softmax regression is. Its log likelihood is then
concave for every data set, and Newton's method finds the supremum even where that is at infinity.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg, special, stats

from marglik.compat import Array
from marglik.engine.budget import Budget
from marglik.engine.codes.observations import WAY_OUT, Observations
from marglik.errors import EvidenceError
from marglik.results import Check
from marglik.target import Target
from marglik.target.closed_form import CodeLength

MOST_DATA_SETS = 2**14
MOST_WORK = 2e8  # data sets × outcomes × rank², which is the cost of one Newton step
CHUNK = 1024
NEWTON_STEPS = 300
_FINITE = ("Bernoulli", "Binomial", "Categorical")
_OTHERS = f"use code='fia' with a region if the model is regular, or else {WAY_OUT}"


def nml(target: Target, rng: np.random.Generator, budget: Budget) -> CodeLength:
    """Normalised maximum likelihood, exactly (Shtarkov 1987)."""
    observations = Observations(target, "nml")
    for v in observations.variables:
        if v.distribution not in _FINITE or (v.distribution == "Binomial" and v.free[0]):
            raise EvidenceError(
                f"NML sums over all data sets, and {v.name!r} is not Bernoulli, Binomial or "
                f"Categorical, nor is the model a family of marglik.models as built; {_OTHERS}."
            )
    sizes = _support_sizes(observations, target.dim)
    _refuse_large(np.log(sizes).sum() > math.log(MOST_DATA_SETS) + 1e-9)
    offsets, features = _exponential_family(observations, target.dim, sizes.max(), rng)
    _refuse_large(sizes.prod() * offsets.size * features.shape[-1] ** 2 > MOST_WORK)

    data_sets = np.indices(sizes[sizes > 1]).reshape(np.sum(sizes > 1), sizes.prod()).T
    every = np.zeros((len(data_sets), len(sizes)), dtype=int)
    every[:, sizes > 1] = data_sets
    every = every[np.isfinite(offsets[np.arange(len(sizes)), every]).all(axis=1)]
    seen = np.concatenate([v.values.ravel() for v in observations.variables])
    if not (ours := (every == seen).all(axis=1)).any():
        raise EvidenceError("The data are impossible at any parameters; check the observed values.")

    found = []
    for start in range(0, len(every), CHUNK):
        budget.report("Enumerating data sets", start / len(every))
        if budget.expired:
            raise EvidenceError("Time ran out before every data set was fitted; raise max_seconds.")
        found.append(_maximise(offsets, features, every[start : start + CHUNK]))
    maxima, gaps = np.concatenate(found, axis=1)
    advice = f"Some data set's maximum was not reached; {WAY_OUT}."
    return CodeLength(
        special.logsumexp(maxima) - maxima[ours][0],
        -maxima[ours][0],
        checks=(Check.at_most("Newton decrement", gaps.max(), 1e-8, advice),),
        notes=(f"NML was summed over all {len(every):,} data sets, with the inputs held fixed.",),
    )


def _refuse_large(large: bool) -> None:
    if large:
        raise EvidenceError(
            f"The model is too large to fit to every data set (at most {MOST_DATA_SETS:,}, and "
            f"fewer with many parameters); {_OTHERS}."
        )


def _support_sizes(observations: Observations, dim: int) -> Array:
    sizes = []
    at_origin = observations.parameters(np.zeros((1, dim)))
    for v, (first, *_) in zip(observations.variables, at_origin, strict=True):
        size = {"Bernoulli": 2, "Binomial": first[0, :, 0] + 1, "Categorical": first.shape[-1]}
        sizes.append(np.broadcast_to(size[v.distribution], v.values.size))
    return np.concatenate(sizes).astype(int)


def _probabilities(observations: Observations, points: Array, width: int) -> Array:
    """Of every outcome, shaped (point, observation, `width`), with 0 for those it cannot have."""
    tables = []
    for v, given in zip(observations.variables, observations.parameters(points), strict=True):
        if v.distribution == "Categorical":
            tables.append(np.pad(given[0], [(0, 0), (0, 0), (0, width - given[0].shape[-1])]))
        else:
            trials = given[0] if v.distribution == "Binomial" else 1
            tables.append(np.exp(stats.binom.logpmf(np.arange(width), trials, given[-1])))
    return np.concatenate(tables, axis=1)


def _exponential_family(
    observations: Observations, dim: int, width: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Write each observation's probabilities as softmax(offsets + features @ w), or refuse.

    The features are secants of the log probabilities, each over a step that changes them by
    about 1. The result must reproduce the model at random points up to 100 steps away.
    """

    def log_table(points: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(_probabilities(observations, points, width))

    offsets = log_table(np.zeros((1, dim)))[0]
    possible = offsets > -np.inf
    steps, slopes = np.empty(dim), np.zeros((*offsets.shape, dim))
    lengths = 2.0 ** np.arange(-40, 41)
    for j, axis in enumerate(np.eye(dim)):
        changes = log_table(np.outer(lengths, axis))[:, possible] - offsets[possible]
        small = np.logical_and.accumulate(np.abs(changes).max(axis=1, initial=0) <= 1)
        chosen = max(small.sum() - 1, 0)
        steps[j], slopes[possible, j] = lengths[chosen], changes[chosen]

    probes = np.geomspace(0.01, 100, 256)[:, None] * rng.uniform(-1, 1, (256, dim))
    with np.errstate(invalid="ignore"):
        expected = special.softmax(offsets + np.einsum("ikj,pj->pik", slopes, probes), axis=-1)
    if not np.allclose(_probabilities(observations, probes * steps, width), expected, 0, 1e-7):
        raise EvidenceError(
            "NML needs the global maximum for every data set, which is certain only if the logits "
            f"are linear in the unconstrained parameters, and here they are not; {_OTHERS}."
        )
    # A shift of all of an observation's logits changes nothing, and nor do redundant parameters.
    slopes -= slopes.sum(axis=1, keepdims=True) / possible.sum(axis=1)[:, None, None]
    basis = linalg.orth(slopes[possible], rcond=1e-10)
    features = np.zeros((*offsets.shape, basis.shape[1]))
    features[possible] = basis
    return offsets, features


def _maximise(offsets: Array, features: Array, data_sets: Array) -> Array:
    """Two rows: each data set's largest log likelihood, and the Newton decrement left there."""
    rows, rank = np.arange(len(offsets)), features.shape[-1]

    def evaluate(w: Array, outcomes: Array) -> tuple[Array, Array]:
        log_p = special.log_softmax(offsets + np.tensordot(w, features, (1, 2)), axis=-1)
        return np.take_along_axis(log_p, outcomes[..., None], -1).sum(axis=(1, 2)), np.exp(log_p)

    w = np.zeros((len(data_sets), rank))
    best, p = evaluate(w, data_sets)
    gaps, damping = np.full(len(w), np.inf), np.ones(len(w))
    for _ in range(NEWTON_STEPS):
        if not (active := np.flatnonzero(gaps > 1e-11)).size:
            break
        means = np.einsum("mik,ikr->mir", p[active], features)
        gradient = (features[rows, data_sets[active]] - means).sum(axis=1)
        root = np.sqrt(p[active])[..., None] * (features - means[:, :, None])
        root = root.reshape(len(active), offsets.size, rank)
        curvature = root.mT @ root + 1e-14 * np.eye(rank)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        gaps[active] = np.abs(np.sum(gradient * step, axis=1))
        trial = w[active] + damping[active, None] * step
        value, trial_p = evaluate(trial, data_sets[active])
        better = value >= best[active]
        moved = active[better]
        w[moved], best[moved], p[moved] = trial[better], value[better], trial_p[better]
        damping[active] = np.where(better, 1, damping[active] / 4)
    return np.array([best, gaps])
