"""Bambi models, against closed forms and against Bambi's own reading of the draws."""

import bambi
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik
from marglik import compat
from marglik.frontend import bambi_models
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.formula import formula_of

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
QUIET = {"random_seed": 0, "progressbar": False}
RNG, N = np.random.default_rng(0), 36
X, GROUP, LEVEL = RNG.normal(10, 1, N), np.arange(N) % 6, np.arange(N) // 12
Y = RNG.normal(0.6 * (X - 10) + 0.8 * (LEVEL == 2) + RNG.normal(0, 0.7, 6)[GROUP])
FRAME = pd.DataFrame(
    {"x": X, "y": Y, "g": np.array([*"uvwxyz"])[GROUP], "f": np.array([*"abc"])[LEVEL]}
)
DESIGN = np.column_stack([X, LEVEL == 1, LEVEL == 2])
CENTRED = DESIGN - DESIGN.mean(axis=0)


def built(formula):
    priors = {
        "Intercept": bambi.Prior("Normal", mu=0, sigma=2),
        "common": bambi.Prior("Normal", mu=0, sigma=1),
        "sigma": 1.0,
    }
    if "|" in formula:
        priors["group_specific"] = bambi.Prior(
            "Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1)
        )
    return bambi.Model(formula, FRAME, priors=priors)


def log_evidence(columns, grouped=False):
    cov, sd = np.eye(N) + 4 + CENTRED[:, columns] @ CENTRED[:, columns].T, np.arange(0.02, 5, 0.04)
    if not grouped:
        return stats.multivariate_normal(cov=cov).logpdf(Y)
    each = [
        stats.multivariate_normal(cov=cov + x**2 * (GROUP[:, None] == GROUP)).logpdf(Y) for x in sd
    ]
    return special.logsumexp(each + stats.halfnorm.logpdf(sd), b=0.04)


def test_a_regression_has_its_evidence_and_predicts_from_the_draws():
    model = built("y ~ x + f")
    result = marglik.estimate(model, **QUIET)
    assert result.reliable
    assert not result.notes
    assert result.value == pytest.approx(log_evidence([0, 1, 2]), abs=4 * result.se)
    kernel = 4 + CENTRED @ CENTRED.T
    mean = model.predict(result.idata, inplace=False)["posterior"]["mu"].mean(("chain", "draw"))
    np.testing.assert_allclose(mean, kernel @ np.linalg.solve(kernel + np.eye(N), Y), atol=0.05)

    again = marglik.estimate(model, idata=result.idata, **QUIET)
    assert again.reliable
    assert again.value == pytest.approx(result.value, abs=0.03)
    unwrapped = marglik.estimate(model.backend.model, **QUIET)
    assert unwrapped.value == pytest.approx(result.value)
    assert "centred one" in unwrapped.notes[0]


def test_offsets_that_a_fit_dropped_are_restored():
    model = built("y ~ x + (1|g)")
    posterior = compat.groups(marglik.estimate(model, target_se=0.05, **QUIET).idata)["posterior"]
    fitted = compat.container({"posterior": posterior.drop_vars("1|g_offset")})
    restored = formula_of(as_pymc(model)).sampled(fitted)["posterior"]
    np.testing.assert_allclose(restored["1|g_offset"], posterior["1|g_offset"])
    np.testing.assert_allclose(
        restored["Intercept"], posterior["Intercept"] + X.mean() * posterior["x"]
    )


def test_default_priors_get_a_note_and_a_formula_its_hierarchy():
    model = bambi.Model("y ~ x * f + (x|g)", FRAME)
    formula = formula_of(as_pymc(model))
    assert bambi_models.SCALED in formula.notes
    assert formula.requires == {"x": (), "f": (), "x:f": ("x", "f"), "1|g": (), "x|g": ("1|g",)}
    with pytest.raises(marglik.EvidenceError, match="add 'x:f' to terms"):
        marglik.inclusion(model, ["x"])


def test_inclusion_of_a_slope_and_a_group_term():
    model = built("y ~ x + (1|g)")
    found = marglik.inclusion(model, ["x", "1|g"], target_se=0.03, **QUIET)
    right = {"(none)": log_evidence([]), "x": log_evidence([0])}
    right |= {"1|g": log_evidence([], True), "x + 1|g": log_evidence([0], True)}
    for name, result in found.estimates.items():
        assert result.reliable
        assert result.value == pytest.approx(right[name], abs=4 * result.se + 0.005)
    level = found.estimates["(none)"].idata["posterior"]
    assert level["Intercept"].mean() == pytest.approx(Y.sum() / (N + 0.25), abs=0.02)
    mixed = marglik.average(found.estimates, random_seed=0)
    assert mixed["posterior"]["1|g"].shape == (1, 4000, 6)
    mean = model.predict(mixed, inplace=False)["posterior"]["mu"].mean()
    assert mean == pytest.approx(Y.mean(), abs=0.05)
