"""The data, the models, and all that is computed from them."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.compat import Array
from marglik.frontend import Target
from marglik.models import polynomial, polynomial_curve
from marglik.studies._predictions import nuts_groups
from marglik.study import Results, Settings
from marglik.sweeps import sweep

TRUTH = (0.5, -1.0, -0.8, 2.0)  # coefficients of 1, x, x², x³
NOISE_SD = 0.4
N = 40
PRIOR = {"prior_sd": 2.0, "noise_shape": 2.0, "noise_scale": 0.25}
DEGREES = range(10)
# A quick run leaves out degrees where the curve is straight, since each has to be compiled.
QUICK_DEGREES = (0, 1, 2, 3, 4, 9)
CRITERIA = ("exact", "bic", "mdl (rnml)", "loo", "best fit")
METHODS: dict[str, Any] = {
    "exact": ("exact", {"n_draws": 0}),
    "auto": "auto",
    "laplace": "laplace",
    "bic": "bic",
    "prior_mc": ("prior_mc", {"n_draws": 100_000}),
    "advi (meanfield)": ("advi", {"family": "meanfield"}),
    "advi (fullrank)": ("advi", {"family": "fullrank"}),
    "sgld": ("sgld", {"n_steps": 200}),
    "mdl (rnml)": ("mdl", {"code": "rnml"}),
    "loo": "loo",
}
# The estimators whose choice is repeated. They have no closed form, so they meet fewer data sets.
CHOOSERS: dict[str, Any] = {
    "exact": METHODS["exact"],
    "laplace": "laplace",
    "prior_mc": ("prior_mc", {"n_draws": 20_000}),
    "advi (meanfield)": METHODS["advi (meanfield)"],
    "sgld": METHODS["sgld"],
}
CHOOSERS_SIZES = (15, 40, 300)
CHOOSERS_REPLICATES = 20
# The error that is enough for such a choice.
CHOOSERS_SE = 0.1


def compute(settings: Settings) -> Results:
    """Score one data set by every method, sample three posteriors, and repeat the choice."""
    degrees = list(QUICK_DEGREES if settings.quick else DEGREES)
    x, y = simulate(N, settings.rng("data"))
    grid = np.linspace(-1, 1, 101)
    sampled = [3] if settings.quick else [1, 3, 9]  # too simple, true, too flexible
    scores, draws = zip(
        *settings.cells(
            fit,
            degrees,
            described_as="every method on the polynomial of degree {}",
            x=x,
            y=y,
            sampled=sampled,
        ),
        strict=True,
    )
    posteriors = {f"degree_{k}": compat.container(draws[degrees.index(k)]) for k in sampled}
    fits = [
        polynomial_curve(build(x, y, degree), idata, grid).astype("float32")
        for degree, idata in zip(sampled, posteriors.values(), strict=True)
    ]
    sizes = [15, 40, 300] if settings.quick else [15, 25, 40, 100, 300, 1000]
    picks = settings.cells(
        choices,
        sizes,
        described_as="the choices of degree on data sets of {:,} points",
        replicates=30 if settings.quick else 200,
    )

    data = xr.concat(scores, "degree").assign(
        x_observed=("observation", x),
        y_observed=("observation", y),
        curve=xr.concat(fits, xr.DataArray(sampled, dims="sampled", name="sampled")),
        true_curve=("x", np.polynomial.polynomial.polyval(grid, TRUTH)),
        pick=xr.DataArray(
            picks, {"n": sizes, "criterion": list(CRITERIA)}, ("n", "replicate", "criterion")
        ),
    )
    if not settings.quick:
        scored = settings.cells(
            estimated_scores,
            product(CHOOSERS_SIZES, DEGREES),
            described_as="the estimators on {:,} points, for degree {}",
        )
        by_data_set = xr.combine_by_coords(scored, combine_attrs="drop")
        data = data.merge(by_data_set.rename({x: f"repeated_{x}" for x in by_data_set.variables}))
    data.attrs = {"true_coefficients": TRUTH, "noise_sd": NOISE_SD, "basis": "orthogonal", **PRIOR}
    return Results(data, posteriors)


def fit(
    settings: Settings, degree: int, x: Array, y: Array, sampled: list[int]
) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """One degree's scores by every method, and the groups of its posterior if it is `sampled`."""
    model, seed = build(x, y, degree), settings.rng("sweep")
    grid = {"degree": [degree]}
    scores = sweep(lambda degree: model, grid, METHODS, random_seed=seed, progressbar=False)
    scores["best_fit"] = "degree", [criteria(Target(model), y)["best fit"]]
    return scores, nuts_groups(model, settings.rng("nuts", degree)) if degree in sampled else {}


def simulate(n: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """`n` noisy values of the cubic, evenly spaced over [-1, 1]."""
    x = np.linspace(-1, 1, n)
    return x, rng.normal(np.polynomial.polynomial.polyval(x, TRUTH), NOISE_SD)


def example(rng: np.random.Generator) -> pd.DataFrame:
    """The study's data as a table, for a user who brings only a family or methods."""
    return pd.DataFrame(dict(zip("xy", simulate(N, rng), strict=True)))


def build(x: Array, y: Array, degree: int) -> pm.Model:
    """The conjugate polynomial with unknown noise."""
    return polynomial(x, y, degree, basis="orthogonal", noise="unknown", **PRIOR)  # type: ignore[arg-type]


def criteria(target: Target, y: Array) -> dict[str, float]:
    """Each criterion for the responses `y`, from the closed forms, which compile nothing."""
    form: Any = target.closed_form
    data = {**target.data, "y_obs": y}
    code = form.codes(data)["rnml"]()
    best_fit = -code.data  # the code sends the data with the maximum-likelihood fit
    n_parameters = len(target.model.coords["term"]) + 1
    return {
        "exact": form.log_evidence(data),
        "bic": best_fit - n_parameters / 2 * np.log(len(y)),
        "mdl (rnml)": -code.total,
        "loo": form.loo(data).sum(),
        "best fit": best_fit,
    }


def choices(settings: Settings, n: int, replicates: int) -> Array:
    """The degree that each criterion picks, shaped (replicate, criterion)."""
    samples = [simulate(n, settings.rng("replicate", n, i)) for i in range(replicates)]
    targets = [Target(build(*samples[0], degree)) for degree in DEGREES]
    scores = [[criteria(target, y) for target in targets] for _, y in samples]
    return np.argmax([[[s[name] for name in CRITERIA] for s in row] for row in scores], axis=1)


def estimated_scores(settings: Settings, n: int, degree: int) -> xr.Dataset:
    """One degree's score by each of the `CHOOSERS`, on the first data sets that `choices` meets."""
    samples = [simulate(n, settings.rng("replicate", n, i)) for i in range(CHOOSERS_REPLICATES)]
    grid, seed = (
        {"y_obs": dict(enumerate(y for _, y in samples))},
        settings.rng("scores", n, degree),
    )
    model = build(*samples[0], degree)
    scores = sweep(
        model, grid, CHOOSERS, random_seed=seed, progressbar=False, target_se=CHOOSERS_SE
    )
    scores = scores[["value", "reliable"]].rename(y_obs="data_set")
    return scores.expand_dims(n=[n], degree=[degree])
