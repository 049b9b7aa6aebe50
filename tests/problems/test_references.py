"""Every reference of the catalogue, recomputed from its model's data without PyMC or marglik.

A function here takes the data by name. It returns the log evidence, with a standard error where it
uses random draws.
"""

from functools import partial

import numpy as np
import pytest
from evidence_integrals import (
    BATCH,
    importance,
    linear_evidence,
    log_normal,
    midpoints,
    monte_carlo,
    on_grid,
)
from scipy import special, stats

from marglik import problems


def data_of(model):
    """The arrays that a model holds: its ``pm.Data`` by name, and its observations as ``y``."""
    data = {variable.name: variable.get_value() for variable in model.data_vars}
    if "y_obs" in data:
        data["y"] = data["y_obs"]
    elif model.observed_RVs:
        data["y"] = model.rvs_to_values[model["y"]].data
    return data


def known_noise(design, y, prior_sd, noise_sd, **_):
    return linear_evidence(design.T, y, prior_sd, noise_sd)


def polynomial(degree, x, y, prior_sd, noise_shape, noise_scale, **_):
    design = prior_sd * np.vander(x, degree + 1)
    shape = noise_scale / noise_shape * (np.eye(len(y)) + design @ design.T)
    return stats.multivariate_t(shape=shape, df=2 * noise_shape).logpdf(y)


def glm(log_likelihood, prior_sd, design, y):
    def log_joint(beta):
        return log_likelihood(beta @ design.T, y).sum(1) + log_normal(beta, 0, prior_sd).sum(1)

    return importance(log_joint, np.zeros(design.shape[1]))


def log_poisson(log_rate, y):
    return y * log_rate - np.exp(log_rate) - special.gammaln(y + 1)


def robust_line(x, y, prior_sd, noise_shape, noise_scale, **_):
    def log_joint(points):
        intercept, slope, log_variance, log_nu = points.T[..., None]
        sd, nu = np.exp(log_variance / 2), np.exp(log_nu)
        prior = log_normal(intercept, 0, prior_sd * sd) + log_normal(slope, 0, prior_sd * sd)
        prior += stats.invgamma.logpdf(sd**2, noise_shape, scale=noise_scale) + log_variance
        prior += stats.gamma.logpdf(nu, 2, scale=10) + log_nu
        constant = -special.betaln(nu / 2, 0.5) - np.log(sd * np.sqrt(nu))
        rows = constant - (nu + 1) / 2 * np.log1p(((y - intercept - slope * x) / sd) ** 2 / nu)
        return prior[:, 0] + rows.sum(1)

    return importance(log_joint, [0.5, 1, -2, 1])


def normal_groups(tau_prior, y, errors):
    """Given the scale, the groups are independent but for a mean with the prior Normal(0, 5)."""

    def log_joint(log_tau):
        variances = np.exp(2 * log_tau[:, None]) + np.broadcast_to(errors, y.shape) ** 2
        precision, projection = 1 / 25 + (1 / variances).sum(1), (y / variances).sum(1)
        fit = log_normal(y, 0, np.sqrt(variances)).sum(1)
        fit += (projection**2 / precision - np.log(25 * precision)) / 2
        return fit + tau_prior.logpdf(np.exp(log_tau)) + log_tau

    return on_grid(log_joint, (-20, 8, 2000))


def binomial_groups(trials, y):
    def log_joint(mean, log_concentration):
        a, b = (np.exp(log_concentration) * share for share in (mean, 1 - mean))
        fit = stats.betabinom.logpmf(y, trials, a[..., None], b[..., None]).sum(-1)
        return fit + stats.beta.logpdf(mean, 2, 2) + log_normal(log_concentration, 2.5, 0.75)

    return on_grid(log_joint, (0, 1, 200), (-3, 8, 100))


def poisson_groups(y):
    log_rates, log_step = midpoints(-8, 6, 700)
    likelihoods = np.exp(log_poisson(log_rates[:, None], y) + log_step)

    def log_joint(mu, tau):
        rates = np.exp(log_normal(log_rates, mu[..., None], tau[..., None]))
        prior = log_normal(mu, 0, 2) + stats.halfnorm.logpdf(tau)
        return np.log(rates @ likelihoods).sum(-1) + prior

    return on_grid(log_joint, (0, 2, 60), (0.1, 1.7, 60))


def neal_funnel(y):
    def log_joint(v):
        return log_normal(v, 0, 3) + log_normal(y, 0, np.sqrt(1 + np.exp(v[:, None]))).sum(1)

    return on_grid(log_joint, (-25, 15, 400))


def unknown_means(k, y):
    grid, log_step = midpoints(-7, 7, 112)
    rows, prior = np.exp(log_normal(y, grid[:, None])) / k, log_normal(grid, 0, 5)
    slices = [
        np.log(rows + rows[list(others)].sum(0)).sum(1) + prior + prior[list(others)].sum()
        for others in np.ndindex((len(grid),) * (k - 1))
    ]
    return special.logsumexp(slices) + k * log_step


def two_components(y):
    def log_joint(points):
        """Twice the density where the means are in order, and zero elsewhere."""
        weight, mu, log_sd = special.expit(points[:, :1]), points[:, 1:3], points[:, 3:]
        parts = np.exp(log_normal(y, mu[..., None], np.exp(log_sd[..., None])))
        with np.errstate(divide="ignore"):
            fit = np.log(weight * parts[:, 0] + (1 - weight) * parts[:, 1]).sum(1)
        # The weight's term is its Beta(2, 2) density times the Jacobian of the logit.
        prior = np.log(6 * (weight * (1 - weight)) ** 2)[:, 0]
        prior += (log_normal(mu, 0, 3) + log_normal(log_sd, 0, 0.5)).sum(1)
        return np.where(mu[:, 0] < mu[:, 1], np.log(2) + fit + prior, -np.inf)

    return importance(log_joint, [0, -2, 2, 0, 0])


def eggbox():
    side = (0, 10 * np.pi, 1000)
    log_integral = on_grid(lambda a, b: (2 + np.cos(a / 2) * np.cos(b / 2)) ** 5, side, side)
    return log_integral - 2 * np.log(10 * np.pi)


def aliased_frequency(times, y):
    def log_joint(frequency):
        phase = frequency[:, None] * times
        return linear_evidence(np.stack([np.sin(phase), np.cos(phase)], 1), y, 1, 0.5) - np.log(10)

    return on_grid(log_joint, (0, 10, 5000))


def bananas(y):
    def log_joint(value, a):
        return log_normal(a) + log_normal(value, -(a**2), np.hypot(1, 0.2))

    return sum(on_grid(partial(log_joint, value), (-6, 6, 400)) for value in y)


def product(y):
    def log_joint(a):
        return log_normal(a, 0, 2) + linear_evidence(a[:, None, None] * np.ones_like(y), y, 2, 1)

    return on_grid(log_joint, (-14, 14, 5000))


def shells():
    def log_joint(a, b):
        rings = [log_normal(np.hypot(a - centre, b), 2, 0.1) for centre in (-3.5, 3.5)]
        return np.logaddexp(*rings) - np.log(144)

    return on_grid(log_joint, (-6, 6, 600), (-6, 6, 600))


def horseshoe(y):
    log_scales, log_step = midpoints(-25, 25, 400)
    log_masses = stats.halfcauchy.logpdf(np.exp(log_scales)) + log_scales + log_step
    sd = np.hypot(1, np.exp(log_scales[:, None] + log_scales))
    given_global = sum(special.logsumexp(log_normal(value, 0, sd) + log_masses, 1) for value in y)
    return special.logsumexp(given_global + log_masses)


def simplex(y):
    def log_beta(alpha):
        return special.gammaln(alpha).sum() - special.gammaln(alpha.sum())

    return log_beta(0.5 + np.bincount(y, minlength=8)) - log_beta(np.full(8, 0.5))


def hard_edge(y):
    power = len(y) - 1
    return np.log((y.max() ** -power - 10.0**-power) / power / 10)


def autoregression(lags, y):
    def log_joint(angle, second, sd):
        # The first partial autocorrelation is a sine, so that the nodes crowd at the unit root.
        first = np.sin(angle) * (1 - second)
        errors = y - first[..., None] * lags[:, 0] - second[..., None] * lags[:, 1]
        fit = -(errors**2).sum(-1) / (2 * sd**2) + len(y) * log_normal(0, 0, sd)
        return fit + np.log(np.cos(angle) / 4) + stats.halfnorm.logpdf(sd)

    return on_grid(log_joint, (0, np.pi / 2, 1500), (-1, 1, 60), (0.2, 1.2, 50))


def local_level(y):
    def log_joint(log_step_sd, log_noise_sd):
        total = log_normal(log_step_sd, -1, 1) + log_normal(log_noise_sd, -1, 1)
        level, variance, noise = 0.0, 0.0, np.exp(2 * log_noise_sd)
        for value in y:
            variance = variance + np.exp(2 * log_step_sd)
            total = total + log_normal(value, level, np.sqrt(variance + noise))
            gain = variance / (variance + noise)
            level, variance = level + gain * (value - level), (1 - gain) * variance
        return total

    return on_grid(log_joint, (-6, 2, 160), (-6, 2, 160))


def network_2(x, y, prior_sd, noise_sd, **_):
    """The output bias joins the noise, which leaves a 2 × 2 system for each pair of units."""
    # Negating a unit changes nothing, so only positive weights are needed.
    (weights, log_width), (biases, log_height) = midpoints(0, 9, 60), midpoints(-9, 9, 60)
    weights, biases = (grid.reshape(-1, 1) for grid in np.meshgrid(weights, biases))
    prior = (log_normal(weights, 0, prior_sd) + log_normal(biases, 0, prior_sd))[:, 0]
    prior += np.log(2) + log_width + log_height
    units = prior_sd * np.tanh(weights * x[:, 0] + biases)
    covariance = noise_sd**2 * np.eye(len(y)) + prior_sd**2
    whitened = np.linalg.solve(covariance, units.T)
    projection, diagonal = y @ whitened, 1 + (units * whitened.T).sum(1)
    totals = []
    for i, unit in enumerate(units):
        cross = unit @ whitened
        determinant = diagonal[i] * diagonal - cross**2
        explained = projection[i] ** 2 * diagonal + projection**2 * diagonal[i]
        explained -= 2 * cross * projection[i] * projection
        terms = (explained / determinant - np.log(determinant)) / 2 + prior[i] + prior
        totals.append(special.logsumexp(terms))
    return special.logsumexp(totals) + stats.multivariate_normal(cov=covariance).logpdf(y)


def network_8(x, y, prior_sd, noise_sd, n_draws=500_000, **_):
    rng = np.random.default_rng(0)

    def draw_log_weights():
        weights, biases = rng.normal(0, prior_sd, (2, BATCH, 8, 1))
        columns = np.concatenate([np.tanh(weights * x.T + biases), np.ones((BATCH, 1, len(y)))], 1)
        return linear_evidence(columns, y, prior_sd, noise_sd)

    return monte_carlo(draw_log_weights, n_draws)


REFERENCES = {
    "normal_mean": known_noise,
    "cubic": partial(polynomial, 3),
    "collinear_polynomial": partial(polynomial, 9),
    "misspecified_line": partial(polynomial, 1),
    "correlated_predictors": known_noise,
    "logistic": partial(glm, lambda score, y: -np.log1p(np.exp((1 - 2 * y) * score)), 3),
    "probit": partial(glm, lambda score, y: special.log_ndtr((2 * y - 1) * score), 1),
    "poisson": partial(glm, log_poisson, 1),
    "robust_line": robust_line,
    "eight_schools": partial(normal_groups, stats.halfcauchy(0, 5)),
    "binomial_groups": binomial_groups,
    "poisson_groups": poisson_groups,
    "many_groups": partial(normal_groups, stats.halfnorm(0, 3), errors=0.5),
    "eight_schools_centred": partial(normal_groups, stats.halfcauchy(0, 5)),
    "neal_funnel": neal_funnel,
    "similar_groups": partial(normal_groups, stats.halfnorm(0, 3), errors=1.0),
    "similar_groups_centred": partial(normal_groups, stats.halfnorm(0, 3), errors=1.0),
    "two_means": partial(unknown_means, 2),
    "three_means": partial(unknown_means, 3),
    "two_components": two_components,
    "eggbox": eggbox,
    "ripples": lambda: 2 * np.log(special.i0(40)),
    "aliased_frequency": aliased_frequency,
    "bananas": bananas,
    "product": product,
    "shells": shells,
    "cauchy_conflict": lambda y: stats.cauchy.logpdf(y, 0, 2).sum(),
    "no_events": lambda y: stats.nbinom.logpmf(y.sum(), 0.2, 0.2 / (0.2 + len(y))),
    "horseshoe": horseshoe,
    "simplex": simplex,
    "ordered": lambda y: log_normal(y, 0, np.sqrt(5)),
    "hard_edge": hard_edge,
    "autoregression": autoregression,
    "local_level": local_level,
    "network_2": network_2,
    "network_8": network_8,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", problems.names())
def test_the_reference_is_recomputed(name):
    problem = problems.load(name)
    result = REFERENCES[name](**data_of(problem.model))
    if isinstance(result, tuple):
        value, se = result
        assert se <= 0.01
        tolerance = 3 * np.hypot(se, problem.uncertainty)
    else:
        value, tolerance = result, max(problem.uncertainty, 1e-8)
    assert value == pytest.approx(problem.log_evidence, rel=0, abs=tolerance)
