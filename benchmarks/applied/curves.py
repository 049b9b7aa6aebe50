"""Latent time series, and regressions that bend at unknown places."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

import marglik

from ..latent import exact
from .integrals import integral, log_normal, log_sum, regressions
from .problem import Case, Prior, assemble, pick, scale_prior, size_between

KNOT_PLACES = 250  # The midpoint rule tries each knot at this many places.


def series(rng: np.random.Generator) -> Case:
    """A latent autoregression under Normal, Poisson, binary or volatility rows, by a filter."""
    family = pick(rng, ["Normal", "Poisson", "Bernoulli", "volatility"])
    form = pick(rng, ["AR", "GaussianRandomWalk", "cumsum"])
    steps, true_step = size_between(rng, 30, 300), pick(rng, [0.15, 0.4])
    path = linalg.toeplitz(0.9 ** np.arange(steps), np.zeros(steps)) @ rng.normal(
        0, true_step, steps
    )
    y = {
        "Normal": rng.normal(path),
        "Poisson": rng.poisson(np.exp(path)),
        "Bernoulli": rng.binomial(1, 1 / (1 + np.exp(-path))),
        "volatility": rng.normal(0, np.exp(path / 2)),
    }[family]
    rows = exact.Rows(family, y, np.arange(steps), steps)

    def write(step: Any, rho: Any = 1.0) -> None:
        first = pm.Normal.dist(0, 1)
        if form == "AR":
            x = pm.AR("x", rho=pt.stack([rho]), sigma=step, init_dist=first, shape=steps)
        elif form == "GaussianRandomWalk":
            x = pm.GaussianRandomWalk("x", sigma=step, init_dist=first, shape=steps)
        else:
            z = pm.Normal("z", shape=steps)
            x = pt.concatenate([z[:1], step * z[1:]]).cumsum()
        if family == "Normal":
            pm.Normal("y", x, 1, observed=y)
        elif family == "Poisson":
            pm.Poisson("y", pt.exp(x), observed=y)
        elif family == "Bernoulli":
            pm.Bernoulli("y", logit_p=x, observed=y)
        else:
            pm.Normal("y", 0, pt.exp(x / 2), observed=y)

    def log_likelihood(step: float, rho: float = 1.0) -> float:
        return exact.chain(rows, 0.0, rho, step, 1.0, (-9, 9))

    # The filter's grid is as fine as the step, so the prior keeps the step away from zero.
    priors = {"step": Prior("LogNormal", (-1.2, 0.5))}
    if form == "AR":
        priors["rho"] = Prior("Beta", (5, 2))
    return assemble(
        rng, f"{family} rows on {form} of step {true_step}", priors, write, log_likelihood
    )


def hinges(rng: np.random.Generator) -> Case:
    """A line with one or two free knots, which is Gaussian given the knots and the noise.

    An ordering of exchangeable knots leaves the evidence as it is.
    """
    count, rows = pick(rng, [1, 2, 2]), size_between(rng, 40, 200)
    bend, written = pick(rng, [0.2, 0.6, 1.2]), pick(rng, ["maximum", "switch"])
    ordered = count == 2 and rng.random() < 0.4
    x = np.sort(rng.uniform(0, 10, rows))
    true_knots = rng.uniform([2, 6], [4, 8])[:count]
    bends = np.maximum(x[:, None] - true_knots, 0) @ np.array([-bend, bend])[:count]
    y, noise_prior = rng.normal(1 + 0.4 * x + bends, 0.6), scale_prior(rng)

    with pm.Model() as model:
        past = x[:, None] - pm.Uniform("knot", 0, 10, shape=count)
        basis = pt.maximum(past, 0) if written == "maximum" else pt.switch(past > 0, past, 0)
        mean = pm.Normal("a", 0, 3) + pm.Normal("b") * x + basis @ pm.Normal("c", shape=count)
        pm.Normal("y", mean, noise_prior.variable("noise"), observed=y)
    if ordered:
        model = marglik.restrict(model, model["knot"][0] < model["knot"][1])

    places = (np.arange(KNOT_PLACES) + 0.5) * 10 / KNOT_PLACES
    design = np.c_[np.ones(rows), x, np.maximum(x[:, None] - places, 0)]
    choices = itertools.product(range(2, KNOT_PLACES + 2), repeat=count)
    used = np.array([(0, 1, *choice) for choice in choices])
    grams = (design.T @ design)[used[:, :, None], used[:, None, :]]
    likelihoods = regressions(grams, (design.T @ y)[used], y, np.r_[3.0, np.ones(count + 1)])

    def log_density(score: np.ndarray) -> float:
        average = log_sum(likelihoods(noise_prior.value(score[0]))) - np.log(len(used))
        return log_normal(score[0]) + average

    form = f"{count} {'restricted ' * ordered}knots of bend {bend} by {written}, {rows} rows"
    return Case(form, model, lambda: integral(log_density, np.zeros(1)))
