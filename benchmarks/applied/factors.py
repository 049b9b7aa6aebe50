"""Factor models, whose likelihood is the same in each of their mirror images."""

from __future__ import annotations

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import marglik

from .integrals import log_normal, log_normal_vectors, sobol_integral
from .problem import Case, pick, scale_prior, size_between


def factors(rng: np.random.Generator) -> Case:
    """One to three factors, each on its own items, which are Gaussian given the loadings.

    The reference integrates over the loadings whose sum is positive in each factor. It adds the
    prior density of every mirror image, so that priors need not be symmetric.
    """
    count, items = pick(rng, [1, 2, 2, 3]), pick(rng, [3, 4])
    rows, width = size_between(rng, 60, 450 // max(count, 2)), count * items
    signs = pick(rng, ["signed", "signed", "one positive loading", "restricted loading"])
    written = pick(rng, ["index", "matrix product", "MvNormal"])
    prior_mean, noises = pick(rng, [0.0, 0.0, 0.15, 0.5]), pick(rng, [1, width])
    correlated = count == 2 and rng.random() < 0.5
    factor_of = np.repeat(np.arange(count), items)
    pattern, is_first = np.eye(count)[factor_of], np.arange(width) % items == 0
    truth = rng.uniform(0.7, 1.2, width)
    if items == 4 and rng.random() < 0.5:
        truth[0] = 0.1  # A weak first loading does little to rule out the mirror image.
    y = rng.normal(rng.normal(size=(rows, count))[:, factor_of] * truth, 0.6)
    noise_prior = scale_prior(rng)

    with pm.Model() as model:
        if signs == "one positive loading":
            first = pm.HalfNormal("first", 1, shape=(count, 1))
            others = pm.Normal("others", prior_mean, 1, shape=(count, items - 1))
            w = pt.concatenate([first, others], axis=1).ravel()
        else:
            w = pm.Normal("w", prior_mean, 1, shape=width)
        noise = getattr(pm, noise_prior.law)("noise", *noise_prior.arguments, shape=noises)
        root = np.eye(count)
        if correlated:
            rho = pm.Uniform("rho", -1, 1)
            root = pt.stack([pt.as_tensor([1.0, 0.0]), pt.stack([rho, pt.sqrt(1 - rho**2)])])
        if written == "MvNormal":
            loadings = pt.dot(w[:, None] * pattern, root)
            covariance = loadings @ loadings.T + pt.diag(noise**2 * np.ones(width))
            pm.MvNormal("y", np.zeros(width), cov=covariance, observed=y)
        else:
            z = pm.Normal("z", shape=(rows, count))
            z = pt.dot(z, root.T) if correlated else z
            mean = z[:, factor_of] * w if written == "index" else z @ (w[:, None] * pattern).T
            pm.Normal("y", mean, noise, observed=y)
    if signs == "restricted loading":
        model = marglik.restrict(model, model["w"][::items] > 0)

    scatter = y.T @ y
    positive = is_first & (signs != "signed")
    means = np.where(is_first & (signs == "one positive loading"), 0.0, prior_mean)
    log_kept = np.where(positive, special.log_ndtr(means), 0.0)

    def log_density(point: np.ndarray) -> float:
        w, scores = point[:width], point[width:]
        if (w @ pattern).min() < 0:
            return -np.inf
        images = np.array([w, -w])
        terms = np.where(positive & (images < 0), -np.inf, log_normal(images, means) - log_kept)
        log_prior = np.logaddexp(*terms.reshape(2, count, items).sum(axis=2)).sum()
        correlation = np.eye(count)
        if correlated:
            correlation[0, 1] = correlation[1, 0] = 2 * special.ndtr(scores[-1]) - 1
        loadings = w[:, None] * pattern
        variances = noise_prior.value(scores[:noises]) ** 2
        covariance = loadings @ correlation @ loadings.T + variances * np.eye(width)
        return log_prior + log_normal(scores).sum() + log_normal_vectors(scatter, covariance, rows)

    form = (
        f"{count} {'correlated ' * correlated}of {items} items by {written}, {signs}, "
        f"prior mean {prior_mean}, first loading {truth[0]:.1f}, {noises} noise sd"
    )
    start = np.r_[truth, np.full(noises, -0.4), np.zeros(int(correlated))]
    return Case(form, model, lambda: sobol_integral(log_density, start))
