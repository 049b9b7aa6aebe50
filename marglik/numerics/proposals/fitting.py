"""Fitting a mixture proposal to posterior draws.

Ever larger mixtures are fitted to most of the chains and scored on the rest, until one is close
enough to the posterior for bridge sampling.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint, log_joint_and_gradient
from marglik.numerics.proposals.affine import RESOLUTION, Affine
from marglik.numerics.proposals.marginals import Marginals
from marglik.numerics.proposals.mixture import Mixture, Proposal

# The numbers of components that are tried in turn.
SIZES = (4, 12, 36)
# The most slices of a funnel. More gain little, and each slows the proposal's density.
MAX_SLICES = 16
# The fraction of the weight for one Gaussian on all the draws, which covers what the others leave.
WHOLE_SHARE = 0.02
# The most points in a fit. More would make the fit cost more than the sampling.
MAX_POINTS = 6000
# The sd of the log weights below which a mixture will do, since a bridge keeps most of its draws.
CLOSE_ENOUGH = 0.6
# The nats by which a point's log weight must exceed the median for it to count as poorly covered.
POORLY_COVERED = 2.0
# The fewest points in a slice, unless the dimension calls for more.
FEWEST_IN_SLICE = 40


def fit_mixture(
    density: Density, chains: Array, rng: np.random.Generator, budget: Budget
) -> Mixture:
    """Choose a mixture for draws shaped (chain, draw, dim) by its score on held-out chains."""
    n_held = max(1, len(chains) // 5)
    held, train = (
        rng.permutation(part.reshape(-1, density.dim)) for part in np.split(chains, [n_held])
    )
    held = held[: MAX_POINTS // 3]
    logps = log_joint(density, held)

    def score(mixture: Mixture) -> float:
        return float(np.nan_to_num(mixture.log_density(held).mean(), nan=-np.inf))

    def will_do(mixture: Mixture) -> bool:
        return np.std(logps - mixture.log_density(held)) < CLOSE_ENOUGH or budget.expired

    affine = whitening(train)
    best = Mixture((affine,), np.ones(1))
    train = train[:MAX_POINTS]
    if density.structure.discrete.any() and not will_do(best):
        best = max(best, _by_state(density, affine, train), key=score)
    if density.has_gradient and not will_do(best):
        best = max(best, _slices(density, affine, train), key=score)
    for size in SIZES:
        if len(train) < size * max(40, density.dim**2 / 3) or will_do(best):
            break
        best = max(best, _gaussians(affine, train, size, rng), key=score)
    if density.has_gradient and not will_do(best):
        best = max(best, _with_outskirts(density, best, train), key=score)
    return best


def or_marginals(mixture: Mixture, chains: Array) -> Proposal:
    """The mixture, or a product of histograms if that scores better on held-out chains."""
    held, train = (
        x.reshape(-1, chains.shape[2]) for x in np.split(chains, [max(1, len(chains) // 5)])
    )
    marginals = Marginals.of(train)
    if (
        len(marginals.irregular)
        and np.mean(marginals.log_density(held) - mixture.log_density(held)) > 0
    ):
        return marginals
    return mixture


def whitening(points: Array) -> Affine:
    """The points' mean and covariance, by an SVD that keeps their small directions accurate."""
    affine = Affine.diagonal(points.mean(axis=0), points.std(axis=0))
    if len(points) < 3 * points.shape[1]:
        return affine
    triangle = np.linalg.qr(affine.to_z(points) / np.sqrt(len(points)), mode="r")
    if not np.isfinite(triangle).all():
        raise EvidenceError(
            "The draws have run off to infinity or collapsed to a point, as they do when the "
            "posterior is improper; use proper priors, or more data."
        )
    _, singular, axes = np.linalg.svd(triangle)
    return affine.stretched(np.maximum(singular, RESOLUTION), axes.T)


def _by_state(density: Density, affine: Affine, points: Array) -> Mixture:
    """Return a mixture with a Gaussian for each frequent state of the discrete coordinates.

    The other states share `affine`, which is the Gaussian of all the points.
    """
    states = points[:, density.structure.discrete].round()
    _, labels, counts = np.unique(states, axis=0, return_inverse=True, return_counts=True)
    frequent = [i for i in np.argsort(-counts)[:MAX_SLICES] if counts[i] >= _slice_size(density)]
    groups = [points[labels == i] for i in frequent]
    affines = (Affine.diagonal(x.mean(axis=0), x.std(axis=0)).matched(x) for x in groups)
    weights = np.append(counts[frequent], len(points) * (1 + WHOLE_SHARE) - counts[frequent].sum())
    return Mixture((*affines, affine), weights / weights.sum())


def _slices(density: Density, affine: Affine, points: Array) -> Mixture:
    """Return a mixture with a Gaussian for each slice of the points along one coordinate.

    The coordinate is the one most correlated with the log density, such as a funnel's scale. Score
    matching fits each Gaussian from about as many points as there are dimensions, where matching
    moments would need the square of that.
    """
    logps, gradients = log_joint_and_gradient(density, points)
    whole = affine.score_matched(points, gradients)
    association = np.abs((logps - logps.mean()) @ (points - affine.center)) / affine.sd
    n_slices = np.clip(len(points) // _slice_size(density), 1, MAX_SLICES)
    slices = np.array_split(points[:, association.argmax()].argsort(), n_slices)
    affines = tuple(whole.score_matched(points[i], gradients[i]) for i in slices)
    return Mixture(affines, np.full(n_slices, 1 / n_slices)).joined([affine], WHOLE_SHARE)


def _slice_size(density: Density) -> int:
    return max(FEWEST_IN_SLICE, 2 * density.dim)


def _with_outskirts(density: Density, mixture: Mixture, points: Array) -> Mixture:
    """Return the mixture with further slices on the points that it covers poorly.

    A fit to all the points spends its components on the bulk, and gives a funnel's neck or a lesser
    mode one at most. Chains then seldom jump to that part, and it never fills. The new components
    get twice the share of their points, since tempering tends to leave too few there.
    """
    log_weights = log_joint(density, points) - mixture.log_density(points)
    outskirts = points[log_weights > np.median(log_weights) + POORLY_COVERED]
    if len(outskirts) < _slice_size(density):
        return mixture
    slices = _slices(density, whitening(outskirts), outskirts)
    return mixture.joined(list(slices.components), min(2 * len(outskirts) / len(points), 0.5))


def _gaussians(affine: Affine, points: Array, size: int, rng: np.random.Generator) -> Mixture:
    """Return a mixture of up to `size` Gaussians fitted by EM, with `affine` as a cover."""
    # Imported here because SciPy's distances take a while, and most models never come this far.
    from marglik.numerics.proposals.em import fit_gaussians

    z = affine.to_z(points)
    weights, means, covariances = fit_gaussians(z, size, rng)
    # A component on a handful of points, perhaps all copies of one, describes nothing.
    kept = weights * len(z) >= 2 * z.shape[1] + 5
    affines = tuple(
        affine.moved(affine.to_x(mean)).with_covariance(covariance)
        for mean, covariance in zip(means[kept], covariances[kept], strict=True)
    )
    weights = weights[kept]
    return Mixture(affines, weights / weights.sum()).joined([affine], WHOLE_SHARE)
