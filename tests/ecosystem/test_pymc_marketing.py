"""Models that pymc-marketing builds, against exact answers."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_right, run
from scipy import special, stats

clv = pytest.importorskip("pymc_marketing.clv")


def test_a_retention_model():
    """Fader and Hardie's (2007) shifted beta-geometric model, by quadrature over both shapes."""
    from pymc_extras.prior import Prior

    periods = np.repeat([1, 2, 3, 4, 5], [13, 9, 6, 4, 18])
    data = pd.DataFrame({"customer_id": range(50), "recency": periods, "T": 5, "cohort": "first"})
    priors = {name: Prior("LogNormal", mu=0, sigma=1, dims="cohort") for name in ("alpha", "beta")}
    retention = clv.ShiftedBetaGeoModel(model_config=priors)
    retention.build_model(data)

    logs, step = np.linspace(-5, 6, 221, retstep=True)
    alpha, beta = np.exp(logs)[:, None, None], np.exp(logs)[:, None]
    churned = periods < 5
    rows = special.betaln(alpha + churned, beta + periods - 1) - special.betaln(alpha, beta)
    prior = stats.norm.logpdf(logs)
    truth = special.logsumexp(rows.sum(axis=-1) + prior + prior[:, None]) + 2 * np.log(step)
    assert_right(run(retention.model), truth)
