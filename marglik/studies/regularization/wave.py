"""A network of two hidden units, whose true curve plain Monte Carlo finds to about 0.02 nats."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr

from marglik.studies import _wave
from marglik.studies._networks import recorded
from marglik.studies.regularization import small_models
from marglik.study import Settings

WIDTH = 2
# With more rows the modes grow narrow, and several methods are flagged under the widest priors.
N_ROWS = 12
PRIOR_SDS = (0.5, 0.8, 1.3, 2.0, 3.0, 4.5)
TARGET_SE = 0.1
# A run that has not met its target after so many seconds reports the error that it has.
SECONDS = 40
# The draws of prior Monte Carlo at a prior sd of 1. A wider prior needs more, as the square of its
# sd, since fewer of its draws fit the data.
PRIOR_DRAWS = 3_000_000
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("auto", {}),
    "prior_mc": ("prior_mc", {"max_seconds": 5 * SECONDS}),
    "stepping_stone": ("stepping_stone", {}),
    "laplace": ("laplace", {}),
    "advi": ("advi", {}),
    "sgld": ("sgld", {"n_chains": 16}),
    "mdl (prequential)": ("mdl", {"code": "prequential"}),
    "loo": ("loo", {}),
}


def compute(settings: Settings) -> xr.Dataset:
    """Every method at every prior sd, under names that begin with ``wave_``."""
    x, y = (part[:N_ROWS] for part in _wave.simulate(settings.rng("wave data")))
    model, records = _wave.network(x, y, WIDTH), list[dict[str, Any]]()
    for sd in PRIOR_SDS:
        pm.set_data({"prior_sd": sd}, model=model)
        value, se = _wave.log_evidence(x, y, WIDTH, settings.rng("wave", sd), prior_sd=sd)
        records.append({"method": "exact", "sd": sd, "value": value, "se": se, "reliable": True})
        for label, (method, options) in METHODS.items():
            own = {"target_se": TARGET_SE, "max_seconds": SECONDS, **options}
            if method == "prior_mc":
                own["n_draws"] = int(PRIOR_DRAWS * sd**2)
            _, record = recorded(model, method, settings.rng("wave", label, sd), **own)
            records.append({"method": label, "sd": sd, **record})
    data = small_models.gathered(pd.DataFrame(records), "wave")
    return data.assign_attrs(wave_rows=len(y), wave_width=WIDTH)
