"""Ways to integrate a log density in NumPy and SciPy alone, for the catalogue's references."""

import numpy as np
from scipy import optimize, special, stats

# Random draws are scored this many at a time, which keeps the arrays small.
BATCH = 5_000


def log_normal(x, mean=0.0, sd=1.0):
    """The normal log density, which is several times faster than SciPy's."""
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def midpoints(low, high, count):
    """The nodes of the midpoint rule, and the logarithm of their spacing."""
    step = (high - low) / count
    return low + (np.arange(count) + 0.5) * step, np.log(step)


def on_grid(log_density, *axes):
    """The log integral by the midpoint rule, from ``(low, high, count)`` for each axis."""
    nodes, log_steps = zip(*(midpoints(*axis) for axis in axes), strict=True)
    grid = np.meshgrid(*nodes, indexing="ij", sparse=True)
    return special.logsumexp(log_density(*grid)) + sum(log_steps)


def monte_carlo(draw_log_weights, n_draws):
    """The log of the mean weight and its standard error. Each call draws `BATCH` log weights."""
    log_weights = np.concatenate([draw_log_weights() for _ in range(n_draws // BATCH)])
    weights = np.exp(log_weights - log_weights.max())
    se = weights.std() / weights.mean() / np.sqrt(len(weights))
    return np.log(weights.mean()) + log_weights.max(), se


def importance(log_density, start, n_draws=300_000):
    """Importance sampling from a Student-t that earlier draws fit to a density with one mode."""
    rng = np.random.default_rng(0)
    found = optimize.minimize(lambda point: -log_density(point[None])[0], start)
    mean, covariance = found.x, found.hess_inv
    for _ in range(4):
        proposal = stats.multivariate_t(mean, covariance, df=6, seed=rng)
        points = proposal.rvs(BATCH)
        weights = special.softmax(log_density(points) - proposal.logpdf(points))
        mean, covariance = weights @ points, np.cov(points.T, aweights=weights)
    proposal = stats.multivariate_t(mean, covariance, df=6, seed=rng)

    def draw_log_weights():
        points = proposal.rvs(BATCH)
        return log_density(points) - proposal.logpdf(points)

    return monte_carlo(draw_log_weights, n_draws)


def linear_evidence(columns, y, prior_sd, noise_sd):
    """The log evidence of regressions with known noise. `columns` is (..., term, row)."""
    scaled = columns * (prior_sd / noise_sd)
    precision = np.eye(scaled.shape[-2]) + scaled @ np.swapaxes(scaled, -1, -2)
    projection = scaled @ (y / noise_sd)
    explained = (projection * np.linalg.solve(precision, projection[..., None])[..., 0]).sum(-1)
    return log_normal(y, 0, noise_sd).sum() + (explained - np.linalg.slogdet(precision)[1]) / 2
