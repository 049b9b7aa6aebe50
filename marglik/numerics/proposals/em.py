"""Fitting a mixture of Gaussians to points by expectation-maximisation (EM)."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from marglik.compat import Array

# The most steps of EM. A rough fit will do for a proposal, whose weights correct it.
MAX_STEPS = 25
# EM stops once a step adds fewer nats than this to a point's log density.
LEAST_GAIN = 5e-3
# This variance keeps a component on copies of one point from being singular.
RIDGE = 1e-9
# The least log responsibility. It leaves every component some weight, and avoids numbers so small
# that arithmetic on them is slow.
LEAST_LOG_SHARE = -100.0
# The points that are tried for each first centre. Trying a few seldom puts two in one cluster.
N_CANDIDATES = 5
# The most steps of k-means. The clusters are only EM's start, so they need not settle.
MAX_KMEANS_STEPS = 30


def fit_gaussians(points: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The weights, means and covariances of at most `size` Gaussians that describe the points.

    The points are shaped (point, dim) and should be whitened, since EM starts from k-means
    clusters. A responsibility is the probability that a point came from a component.
    """
    labels, statistics = _clusters(points, size, rng), _sufficient_statistics(points)
    responsibilities, score = (np.unique(labels)[:, None] == labels).astype(float), -np.inf
    fit = _maximised(statistics, responsibilities, points.shape[1])
    for _ in range(MAX_STEPS):
        previous = score
        responsibilities, score = _expected(statistics, *fit)
        fit = _maximised(statistics, responsibilities, points.shape[1])
        if score - previous < LEAST_GAIN:
            break
    return fit


def _sufficient_statistics(points: Array) -> Array:
    """Each point's coordinates and their products in pairs, shaped (statistic, point).

    A Gaussian's log density is linear in them, so each step of EM is one product of matrices.
    """
    coordinates = np.ascontiguousarray(points.T)
    return np.vstack([coordinates, *(x * coordinates[i:] for i, x in enumerate(coordinates))])


def _expected(
    statistics: Array, weights: Array, means: Array, covariances: Array
) -> tuple[Array, float]:
    """The responsibilities, shaped (component, point), and the mean log density plus a constant."""
    precisions, (rows, columns) = np.linalg.inv(covariances), np.triu_indices(means.shape[1])
    linear = np.einsum("kij,kj->ki", precisions, means)
    quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1.0)
    constants = np.log(weights) - (np.linalg.slogdet(covariances)[1] + (linear * means).sum(1)) / 2
    log_joint = np.hstack([linear, quadratic]) @ statistics + constants[:, None]
    largest = log_joint.max(axis=0)
    joint = np.exp(np.maximum(log_joint - largest, LEAST_LOG_SHARE))
    total = joint.sum(axis=0)
    return joint / total, float(np.mean(largest + np.log(total)))


def _maximised(statistics: Array, responsibilities: Array, dim: int) -> tuple[Array, Array, Array]:
    """Each component's share of the points, and their weighted mean and covariance."""
    counts = responsibilities.sum(axis=1)
    means, products = np.hsplit(responsibilities @ statistics.T / counts[:, None], [dim])
    moments, (rows, columns) = np.empty((len(counts), dim, dim)), np.triu_indices(dim)
    moments[:, rows, columns] = moments[:, columns, rows] = products
    covariances = moments - means[:, :, None] * means[:, None] + RIDGE * np.eye(dim)
    return counts / counts.sum(), means, covariances


def _clusters(points: Array, size: int, rng: np.random.Generator) -> Array:
    """The number of each point's cluster, by Lloyd's k-means."""
    centres = _first_centres(points, size, rng)
    labels = np.full(len(points), -1)
    for _ in range(MAX_KMEANS_STEPS):
        # A point's own length is the same for every centre, so its distance leaves that out.
        previous, labels = labels, np.argmin((centres**2).sum(1) / 2 - points @ centres.T, axis=1)
        if np.array_equal(previous, labels):
            break
        centres = np.array([points[labels == k].mean(axis=0) for k in np.unique(labels)])
    return labels


def _first_centres(points: Array, size: int, rng: np.random.Generator) -> Array:
    """Points that lie far apart, by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    chosen = [rng.integers(len(points))]
    nearest = cdist(points[chosen], points, "sqeuclidean")[0]
    while len(chosen) < size and nearest.any():
        candidates = rng.choice(len(points), N_CANDIDATES, p=nearest / nearest.sum())
        outcomes = np.minimum(nearest, cdist(points[candidates], points, "sqeuclidean"))
        best = outcomes.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = outcomes[best]
    return points[chosen]
