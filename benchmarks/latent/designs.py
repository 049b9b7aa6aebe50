"""Small seeded models of each latent structure, whose evidence is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from scipy import linalg, signal

from . import exact, forms
from .forms import draw_priors, pick
from .models import codes, lattice
from .problem import Problem, assemble

FORMS = "centred", "non-centred"
MARGIN = 4.0  # how far a filter's grid extends beyond the true predictors


def gaussian_groups(rng: np.random.Generator, n: int) -> Problem:
    """A regression with an intercept for each of `n` unequal groups."""
    form, group = pick(rng, FORMS), codes(n, n * rng.integers(2, 7), rng)
    truth = {"spread": rng.uniform(0.2, 1.5), "noise": rng.uniform(0.5, 1.5)}
    truth |= {"mean": rng.normal(), "slope": rng.normal(0, 0.5)}
    x, intercept = rng.normal(size=len(group)), rng.normal(truth["mean"], truth["spread"], n)
    y = rng.normal(intercept[group] + truth["slope"] * x, truth["noise"])
    marginal = exact.gaussian(np.eye(n)[group])

    def write(spread: Any, noise: Any, mean: Any, slope: Any) -> None:
        mu = forms.effects("effect", mean, spread, n, form)[group] + slope * x
        pm.Normal("y", mu, noise, observed=y)

    def reference(spread: float, noise: float, mean: float, slope: float) -> float:
        return marginal(y - mean - slope * x, spread, noise)

    return assemble(f"{n} Normal groups, {form}", truth, draw_priors(rng, truth), write, reference)


def other_groups(rng: np.random.Generator, n: int) -> Problem:
    """The same, with Poisson or Bernoulli rows."""
    form, group = pick(rng, FORMS), codes(n, n * rng.integers(3, 7), rng)
    family: exact.Family = pick(rng, ["Poisson", "Bernoulli"])
    truth = {"spread": rng.uniform(0.4, 1.0) * (1 if family == "Poisson" else 2.5)}
    truth |= {"mean": rng.uniform(-1, 0.5), "slope": rng.normal(0, 0.3)}
    x, intercept = rng.normal(size=len(group)), rng.normal(truth["mean"], truth["spread"], n)
    rows = forms.simulate(rng, family, intercept[group] + truth["slope"] * x, group, n)

    def write(spread: Any, mean: Any, slope: Any) -> None:
        forms.observe(rows, forms.effects("effect", mean, spread, n, form)[group] + slope * x)

    def reference(spread: float, mean: float, slope: float) -> float:
        return exact.groups(rows, mean + slope * x, spread)

    return assemble(
        f"{n} {family} groups, {form}", truth, draw_priors(rng, truth), write, reference
    )


def gaussian_crossed(rng: np.random.Generator, n: int) -> Problem:
    """Raters crossed with fewer items, most pairs of which never meet."""
    form, item_form, n_items = pick(rng, FORMS), pick(rng, FORMS), int(n * rng.uniform(0.15, 0.5))
    n_raters, n_rows = n - n_items, n * rng.integers(3, 8)
    rater, item = codes(n_raters, n_rows, rng), codes(n_items, n_rows, rng)
    truth = {"rater_sd": rng.uniform(0.3, 1.2), "item_sd": rng.uniform(0.3, 1.2)}
    truth |= {"noise": rng.uniform(0.5, 1.5), "mean": rng.normal()}
    design = np.hstack([np.eye(n_raters)[rater], np.eye(n_items)[item]])
    scales = np.repeat([truth["rater_sd"], truth["item_sd"]], [n_raters, n_items])
    y = rng.normal(truth["mean"] + design @ rng.normal(0, scales), truth["noise"])
    marginal = exact.gaussian(design)

    def write(rater_sd: Any, item_sd: Any, noise: Any, mean: Any) -> None:
        mu = forms.effects("rater", 0, rater_sd, n_raters, form)[rater]
        mu += forms.effects("item", mean, item_sd, n_items, item_form)[item]
        pm.Normal("y", mu, noise, observed=y)

    def reference(rater_sd: float, item_sd: float, noise: float, mean: float) -> float:
        return marginal(y - mean, np.repeat([rater_sd, item_sd], [n_raters, n_items]), noise)

    description = f"{n_raters} raters, {form}, by {n_items} items, {item_form}"
    return assemble(description, truth, draw_priors(rng, truth), write, reference)


def binary_crossed(rng: np.random.Generator, n: int) -> Problem:
    """People crossed with two or three items: so few that their effects join the outer grid."""
    form, item_form, n_items = pick(rng, FORMS), pick(rng, FORMS), pick(rng, [2, 3])
    n_people, n_rows = n - n_items, n * rng.integers(5, 10)
    person, item = codes(n_people, n_rows, rng), codes(n_items, n_rows, rng)
    spread, ease = rng.uniform(1, 2), rng.normal(size=n_items)
    logit = rng.normal(0, spread, n_people)[person] + ease[item]
    rows = forms.simulate(rng, "Bernoulli", logit, person, n_people)
    prior, item_prior = forms.scale_prior(rng, spread), forms.scale_prior(rng, 1, False)
    both = rng.random() < 0.5
    with pm.Model() as model:
        item_sd = item_prior.variable("item_sd") if both else 1.0
        ability = forms.effects("person", 0, prior.variable("person_sd"), n_people, form)
        items = forms.effects("item", 0, item_sd, n_items, item_form)
        forms.observe(rows, ability[person] + items[item])

    answered = np.eye(n_items)[item]
    yes, no = (rows.incidence @ (y[:, None] * answered) for y in (rows.y, 1 - rows.y))
    marginal = exact.crossed_binary(yes, no)
    log_sd = np.arange(-4, 3, 0.1) if both else np.zeros(1)
    weights = 0.1 * np.exp(item_prior.log_density(log_sd)) if both else np.ones(1)
    weights *= np.exp(-n_items * (log_sd + exact.LOG_2PI / 2))

    def log_density(x: np.ndarray) -> float:
        of_items = np.log(weights @ np.exp(-0.5 * (x[1:] @ x[1:]) * np.exp(-2 * log_sd)))
        return prior.log_density(x[0]) + of_items + marginal(x[1:], prior.value(x[0]))

    description = f"{n_people} people, {form}, by {n_items} items, {item_form}; unknown person_sd"
    start = np.r_[np.log(spread), ease]
    return Problem(description + " and item_sd" * both, model, log_density, start)


def gaussian_chain(rng: np.random.Generator, n: int) -> Problem:
    """A random walk or an autoregression, seen through noise."""
    form, time, rho = pick(rng, FORMS), forms.times(rng, n), pick(rng, [1, 1, 0.9, 0.7])
    truth = {"step": rng.uniform(0.1, 0.8), "noise": rng.uniform(0.5, 1.5), "mean": rng.normal()}
    loadings = np.tril(linalg.toeplitz(float(rho) ** np.arange(n)))[time]
    shocks = rng.normal(0, np.r_[1, np.full(n - 1, truth["step"])])
    y = rng.normal(truth["mean"] + loadings @ shocks, truth["noise"])
    marginal = exact.gaussian(loadings)

    def write(step: Any, noise: Any, mean: Any) -> None:
        state = forms.by_row(forms.states(rho, step, n, form), time, n)
        pm.Normal("y", mean + state, noise, observed=y)

    def reference(step: float, noise: float, mean: float) -> float:
        return marginal(y - mean, np.r_[1, np.full(n - 1, step)], noise)

    description = f"{n} states with rho {rho}, {form}, {len(y)} Normal rows"
    return assemble(description, truth, draw_priors(rng, truth), write, reference)


def other_chain(rng: np.random.Generator, n: int) -> Problem:
    """Counts or stochastic volatility, on a random walk or an autoregression."""
    form, time, rho = pick(rng, FORMS), forms.times(rng, n), pick(rng, [1, 0.9])
    family: exact.Family = pick(rng, ["Poisson", "volatility"])
    step = rng.uniform(0.15, 0.25) if rho == 1 else rng.uniform(0.25, 0.45)
    path = signal.lfilter([1], [1, -rho], rng.normal(0, np.r_[1, np.full(n - 1, step)]))
    truth = {"step": step, "mean": min(1.0, 4 - path.max())}  # so that counts stay moderate
    predictor = truth["mean"] + path
    rows = forms.simulate(rng, family, predictor[time], time, n)
    span = predictor.min() - MARGIN, predictor.max() + MARGIN

    def write(step: Any, mean: Any) -> None:
        forms.observe(rows, mean + forms.by_row(forms.states(rho, step, n, form), time, n))

    def reference(step: float, mean: float) -> float:
        return exact.chain(rows, mean, rho, step, 1.0, span)

    description = f"{n} states with rho {rho}, {form}, {len(time)} {family} rows"
    return assemble(description, truth, draw_priors(rng, truth, False), write, reference)


def sparse_field(rng: np.random.Generator, n: int) -> Problem:
    """A scaled ICAR field on a lattice, with Normal rows.

    It is never centred: the mass of `pm.ICAR` depends on its sigma, which tilts that prior.
    """
    height = max(2, round(n**0.5 * rng.uniform(0.6, 1)))
    n = height * -(-n // height)
    adjacency, site = lattice(height, n // height), forms.times(rng, n)
    truth = {"spread": rng.uniform(0.5, 1.5), "noise": rng.uniform(0.4, 1), "mean": rng.normal()}
    loadings = exact.icar_root(adjacency)[site]
    y = rng.normal(truth["mean"] + loadings @ rng.normal(0, truth["spread"], n), truth["noise"])
    marginal = exact.gaussian(loadings)

    def write(spread: Any, noise: Any, mean: Any) -> None:
        field = spread * pm.ICAR("field", W=adjacency)
        pm.Normal("y", mean + forms.by_row(field, site, n), noise, observed=y)

    def reference(spread: float, noise: float, mean: float) -> float:
        return marginal(y - mean, spread, noise)

    description = f"ICAR on {height} by {n // height} sites, {len(y)} Normal rows"
    return assemble(description, truth, draw_priors(rng, truth), write, reference)


def dense_field(rng: np.random.Generator, n: int) -> Problem:
    """A log-Gaussian Cox process on a line, written with a dense covariance of shuffled cells.

    The kernel is exponential, so in their order along the line the cells are a Markov chain.
    """
    form, place, rho = pick(rng, FORMS), rng.permutation(n), np.exp(-1 / rng.uniform(3, 15))
    truth = {"spread": rng.uniform(0.6, 1.1), "mean": rng.uniform(-0.5, 1)}
    correlation = rho ** np.abs(place[:, None] - place)
    root = np.linalg.cholesky(correlation)
    predictor = truth["mean"] + truth["spread"] * root @ rng.normal(size=n)
    rows = forms.simulate(rng, "Poisson", predictor, place, n)
    span = predictor.min() - MARGIN, predictor.max() + MARGIN

    def write(spread: Any, mean: Any) -> None:
        if form == "centred":
            field = pm.MvNormal("field", np.zeros(n), spread**2 * correlation)
        else:
            field = spread * (root @ pm.Normal("z", shape=n))
        forms.observe(rows, mean + field)

    def reference(spread: float, mean: float) -> float:
        return exact.chain(rows, mean, rho, spread * np.sqrt(1 - rho**2), spread, span)

    description = f"{n} Poisson cells, {form}"
    return assemble(description, truth, draw_priors(rng, truth, False), write, reference)


DESIGNS: dict[str, Callable[[np.random.Generator, int], Problem]] = {
    design.__name__: design
    for design in (
        *(gaussian_groups, other_groups, gaussian_crossed, binary_crossed),
        *(gaussian_chain, other_chain, sparse_field, dense_field),
    )
}


def generate(structure: str, seed: int, n_latent: int | None = None) -> Problem:
    """The model of this structure and seed, with 110 to 300 latent variables unless told."""
    rng = np.random.default_rng([seed, list(DESIGNS).index(structure)])
    drawn = int(rng.integers(110, 285))  # a lattice rounds it up
    return DESIGNS[structure](rng, n_latent or drawn)
