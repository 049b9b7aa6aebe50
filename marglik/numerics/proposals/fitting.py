"""Fitting a mixture proposal to posterior draws."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint, or_flat
from marglik.numerics.proposals.affine import Frame
from marglik.numerics.proposals.mixture import DFS, Mixture

SIZES = (4, 12, 36)
MAX_POINTS = 6000
CLOSE_ENOUGH = 0.6  # standard deviation of the log weights


def fit_mixture(target: Target, chains: Array, rng: np.random.Generator, budget: Budget) -> Mixture:
    """Choose a mixture for draws shaped (chain, draw, dim) by its score on held-out chains."""
    n_held = max(1, len(chains) // 5)
    held, train = (
        rng.permutation(part.reshape(-1, target.dim)) for part in np.split(chains, [n_held])
    )
    held = held[: MAX_POINTS // 3]
    heights = log_joint(target, held)

    def score(mixture: Mixture) -> float:
        return float(np.nan_to_num(mixture.log_density(held).mean(), nan=-np.inf))

    def with_best_tails(mixture: Mixture) -> Mixture:
        return max((replace(mixture, df=df) for df in DFS[::2]), key=score)

    frame = _whitening(train)
    singles = [frame]
    if target.has_gradient and not target.discrete.any():
        gradients = or_flat(target.gradients(train)[2])
        balanced = frame.balanced(train, gradients).balanced(train, gradients)
        singles.append(balanced.moved(train.mean(axis=0)).matched(train))
    best = max((with_best_tails(Mixture((f,), np.ones(1))) for f in singles), key=score)

    train = train[:MAX_POINTS]
    for size in SIZES:
        close = np.std(heights - best.log_density(held)) < CLOSE_ENOUGH
        if close or len(train) < size * max(40, target.dim**2 / 3) or budget.expired:
            break
        best = max(best, with_best_tails(_gaussians(frame, train, size, rng)), key=score)
    return best


def _whitening(points: Array) -> Frame:
    """The points' mean and covariance, by an SVD that keeps their small directions accurate."""
    widths = points.std(axis=0)
    frame = Frame.diagonal(points.mean(axis=0), np.where(widths > 0, widths, 1.0))
    if len(points) < 3 * points.shape[1]:
        return frame
    triangle = np.linalg.qr(frame.to_z(points) / np.sqrt(len(points)), mode="r")
    _, singular, axes = np.linalg.svd(triangle)
    return frame.stretched(np.maximum(singular, 1e-14), axes.T)


def _gaussians(frame: Frame, points: Array, size: int, rng: np.random.Generator) -> Mixture:
    # Imported here because it takes a while, and most models never come this far.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    z = frame.to_z(points)
    model = GaussianMixture(
        size, tol=5e-3, max_iter=25, reg_covar=1e-9, random_state=int(rng.integers(2**31))
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a rough fit will do for a proposal
        model.fit(z)
    # A component on a handful of points, perhaps all copies of one, describes nothing.
    kept = model.weights_ * len(z) >= 2 * z.shape[1] + 5
    frames = tuple(
        frame.moved(frame.to_x(mean)).with_covariance(covariance)
        for mean, covariance in zip(model.means_[kept], model.covariances_[kept], strict=True)
    )
    return Mixture(frames, model.weights_[kept] / model.weights_[kept].sum()).joined([frame], 0.02)
