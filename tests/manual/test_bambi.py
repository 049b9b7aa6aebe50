import bambi
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik


def test_a_bambi_regression_has_its_closed_form_evidence():
    x = np.linspace(0, 2, 20)
    y = np.random.default_rng(0).normal(1 + 2 * x, 0.7)
    priors = {
        "Intercept": bambi.Prior("Normal", mu=0, sigma=3),
        "x": bambi.Prior("Normal", mu=0, sigma=2),
        "sigma": 0.7,
    }
    frame = pd.DataFrame({"x": x, "y": y})
    model = bambi.Model("y ~ x", frame, priors=priors, center_predictors=False)
    model.build()
    result = marglik.estimate(model.backend.model, random_seed=0)
    exact = stats.multivariate_normal(cov=0.49 * np.eye(20) + 9 + 4 * np.outer(x, x)).logpdf(y)
    assert result.reliable
    assert result.value == pytest.approx(exact, abs=4 * result.se)
