"""The best wrong line, the approach to it, its intervals, and its rivals."""

from __future__ import annotations

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import stats

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.divergence import (
    PlanarMixture,
    conditional_entropy,
    conditional_kl,
    cross_entropy,
    expectation,
    posterior_predictive,
)
from marglik.estimation import estimate
from marglik.models.noisy_line import NOISES, noisy_line
from marglik.studies._lines import PARAMETERS, PRIORS, Posterior, log_line, maximum_likelihood
from marglik.studies._predictions import predictive_groups
from marglik.study import Results, Settings
from marglik.sweeps import sweep

TRUTH = PlanarMixture([(0.4, 0.3, 0.3, 0.5, 0.1, 0.8), (0.6, -0.3, -0.3, 0.3, 0.4, 0.8)])
SIZES = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)
COVERAGE_SIZES = (30, 100, 300, 1000, 3000)
LEVEL = 0.95
Z = stats.norm.ppf((1 + LEVEL) / 2)
FACTORS = np.array(list(product((1, 0.9, 0.95, 1.05, 1.1), repeat=3)))  # the first changes nothing
N_NODES = 64  # ample for a line's log density, which is quadratic; not for the truth's
N_RIVALS = 500
# The estimators that score the rivals beside auto.
ESTIMATORS = ("laplace", "advi", "sgld", "prior_mc")
# The parts of the study that are cells, by what their progress lines call them.
PARTS = {
    "the divergence around the best line": "surface",
    "the fit as the sample grows": "approach",
    "the coverage of the intervals": "coverage",
    "the lines that neighbour the fit": "neighbours",
}


def compute(settings: Settings) -> Results:
    """Run every part."""
    rivals, posteriors = _rivals(settings)
    parts = settings.cells(_part, list(PARTS), described_as="{}")
    data = xr.merge([*parts, rivals], compat="equals", join="exact")
    return Results(data.assign_attrs(level=LEVEL, n_rivals=N_RIVALS, **PRIORS), posteriors)


def _part(settings: Settings, title: str) -> xr.Dataset:
    if (name := PARTS[title]) == "surface":
        return surface()
    return {"approach": _approach, "coverage": coverage, "neighbours": neighbours}[name](settings)


def example(rng: np.random.Generator) -> pd.DataFrame:
    """Pairs from the truth as a table, for a user who brings only a family or methods."""
    return pd.DataFrame(dict(zip("xy", TRUTH.sample(N_RIVALS, rng), strict=True)))


def optimum() -> Array:
    """The `PARAMETERS` with the least conditional KL, which match the truth's first two moments."""
    ex, ey, exx, exy, eyy = expectation(TRUTH, lambda x, y: [x, y, x * x, x * y, y * y]).value
    slope = (exy - ex * ey) / (exx - ex**2)
    return np.array([ey - slope * ex, slope, np.sqrt(eyy - ey**2 - slope * (exy - ex * ey))])


def divergence(parameters: Array) -> Array:
    """The conditional KL of lines that have `PARAMETERS` along the last axis."""
    return cross_entropy(TRUTH, log_line(parameters), n_nodes=N_NODES).value - _entropy()


@cache
def _entropy() -> float:
    return conditional_entropy(TRUTH).value


def _influence(x: Array, y: Array, parameters: Array, mean_x: Array, var_x: Array) -> Array:
    """n times each pair's pull on each parameter. Its variance is the sandwich, H⁻¹ J H⁻¹."""
    intercept, slope, sd = np.moveaxis(parameters, -1, 0)[..., None]
    residual = y - intercept - slope * x
    on_slope = residual * (x - mean_x) / var_x
    on_sd = (residual**2 - sd**2) / (2 * sd)
    return np.stack([residual - mean_x * on_slope, on_slope, on_sd], axis=-2)


def surface() -> xr.Dataset:
    """Two slices of the KL through the optimum, and the two variances there."""
    best, steps = optimum(), np.linspace(-1, 1, 41)
    axes = dict(zip(PARAMETERS, best[:, None] + np.outer([0.15, 0.3, 0.1], steps), strict=True))
    slices = {
        "kl_by_intercept": (("intercept", "slope"), (axes["intercept"][:, None], best[2])),
        "kl_by_sd": (("sd", "slope"), (best[0], axes["sd"][:, None])),
    }
    surfaces = {
        name: (dims, divergence(np.stack(np.broadcast_arrays(at, axes["slope"], sd), axis=-1)))
        for name, (dims, (at, sd)) in slices.items()
    }
    mean_x, square_x = expectation(TRUTH, lambda x, y: [x, x * x]).value
    var_x = square_x - mean_x**2
    sandwich = expectation(TRUTH, lambda x, y: _influence(x, y, best, mean_x, var_x) ** 2).value
    assumed = best[2] ** 2 * np.array([square_x / var_x, 1 / var_x, 0.5])
    return xr.Dataset(
        {
            "optimum": ("parameter", best),
            "sandwich_ratio": ("parameter", np.sqrt(sandwich / assumed)),
            "least_kl": divergence(best),
            "entropy": _entropy(),
            "best_neighbour_kl": divergence(best * FACTORS[1:]).min(),
            **surfaces,
        },
        {"parameter": PARAMETERS, **axes},
    )


def _approach(settings: Settings) -> xr.Dataset:
    """Fits and scores on the first n rows of each replicate."""
    replicates = 4 if settings.quick else 40
    x, y = np.reshape(
        TRUTH.sample(replicates * SIZES[-1], settings.rng("approach")), (2, replicates, -1)
    )
    model, rows = noisy_line(x[0, :2], y[0, :2], **PRIORS), []
    for n in SIZES:
        scores = []
        for one_x, one_y in zip(x[:, :n], y[:, :n], strict=True):
            pm.set_data({"x": one_x, "y_obs": one_y}, model=model)
            pair = estimate(model, "exact", n_draws=0), estimate(model, "loo")
            scores.append([-result.value / n for result in pair])
        posterior = Posterior.of(x[0, :n], y[0, :n])
        row = {
            "loss": (("replicate", "method"), scores),
            "fitted": ("parameter", maximum_likelihood(x[0, :n], y[0, :n])),
            "credible": (("end", "parameter"), _credible(posterior)),
        }
        rows.append(xr.Dataset(row, {"n": n, "method": ["exact", "loo"]}))
    return xr.concat(rows, "n")


def _credible(posterior: Posterior) -> Array:
    return np.array([posterior.quantile((1 + side * LEVEL) / 2) for side in (-1, 1)])


def coverage(settings: Settings) -> xr.Dataset:
    """How often each kind of interval holds the optimum."""
    best = optimum()
    trials, shares = 200 if settings.quick else 2000, []
    for n in COVERAGE_SIZES:
        rng, hits = settings.rng("coverage", n), []
        for _ in range(trials // 200):
            x, y = np.reshape(TRUTH.sample(200 * n, rng), (2, 200, n))
            fit, (low, high) = maximum_likelihood(x, y), _credible(Posterior.of(x, y))
            pulls = _influence(x, y, fit, x.mean(1, keepdims=True), x.var(1, keepdims=True))
            inside = abs(fit - best) <= Z * pulls.std(axis=-1) / np.sqrt(n)
            hits.append([(low <= best) & (best <= high), inside])
        shares.append(np.mean(hits, axis=(0, 2)))
    return xr.Dataset(
        {"coverage": (("size", "interval", "parameter"), shares), "trials": trials},
        {"size": list(COVERAGE_SIZES), "interval": ["credible", "sandwich"]},
    )


def neighbours(settings: Settings) -> xr.Dataset:
    """Whether some neighbour of the fit to a large sample is closer to the truth than the fit."""
    rng = settings.rng("neighbours")
    samples = (TRUTH.sample(SIZES[-1], rng) for _ in range(20 if settings.quick else 200))
    wins = [divergence(maximum_likelihood(x, y) * FACTORS).argmin() > 0 for x, y in samples]
    return xr.Dataset({"neighbour_wins": ("sample", wins)})


def _rivals(settings: Settings) -> tuple[xr.Dataset, dict[str, InferenceData]]:
    """Evidence, LOO and true KL of each kind of noise, on one sample."""
    x, y = TRUTH.sample(N_RIVALS, settings.rng("rivals"))
    rows, pointwise, groups = zip(
        *settings.cells(_rival, NOISES, described_as="the scores of the model '{}'", x=x, y=y),
        strict=True,
    )
    gain_se = np.sqrt(N_RIVALS) * np.std(np.subtract(pointwise, pointwise[0]), axis=1)
    data = xr.concat(rows, "noise").assign(elpd_gain_se=("noise", gain_se))
    posteriors = dict(zip(NOISES, map(compat.container, groups), strict=True))
    return data.assign(x=("observation", x), y=("observation", y)), posteriors


def _rival(
    settings: Settings, noise: str, x: Array, y: Array
) -> tuple[xr.Dataset, Array, dict[str, xr.Dataset]]:
    """One model's scores, its pointwise LOO, and the groups of a thinned posterior."""
    model, rng = noisy_line(x, y, noise, **PRIORS), settings.rng(noise)
    target_se, n_draws = (0.05, 250) if settings.quick else (0.01, 1000)
    evidence = estimate(model, random_seed=rng, progressbar=False, target_se=target_se)
    loo = estimate(model, "loo", random_seed=rng, progressbar=False)
    assert loo.details is not None
    log_q = posterior_predictive(model, evidence.idata, max_draws=n_draws)
    kl = conditional_kl(TRUTH, log_q, n_nodes=N_NODES)
    row = {
        "log_evidence": evidence.value,
        "se": evidence.se,
        "evidence_reliable": evidence.reliable,
        "elpd_loo": loo.value,
        "loo_reliable": loo.reliable,
        "kl": kl.value,
        "kl_grid_error": kl.grid_error,
    }
    groups = compat.groups(evidence.idata)
    step = max(1, groups["posterior"].sizes["draw"] // n_draws)
    groups["posterior"] = groups["posterior"].thin(draw=step)
    groups |= predictive_groups(model, groups["posterior"], rng)
    scores = xr.Dataset(row, {"noise": noise})
    if not settings.quick:
        scores = scores.merge(_by_estimators(model, rng))
    return scores, loo.details["pointwise"].values, groups


def _by_estimators(model: pm.Model, rng: np.random.Generator) -> xr.Dataset:
    """The model's score by each of the `ESTIMATORS`."""
    runs = sweep(lambda run: model, {"run": [0]}, ESTIMATORS, random_seed=rng, progressbar=False)
    runs = runs[["value", "se", "reliable"]].squeeze("run", drop=True).rename(method="estimator")
    return runs.rename({name: f"estimator_{name}" for name in runs}).drop_attrs()
