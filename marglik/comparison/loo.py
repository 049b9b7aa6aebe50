"""Leave-one-out scores in a comparison: from finished Estimates, and against each other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from marglik import compat
from marglik.comparison import rules
from marglik.errors import EvidenceError
from marglik.numerics import predictive
from marglik.numerics.leave_one_out import PARETO_K
from marglik.numerics.monte_carlo import log_sum
from marglik.results import Check, Estimate

COLUMNS = ("elpd_diff", "elpd_diff_se", "weight")


def of_draws(result: Estimate) -> Estimate:
    """PSIS-LOO from a result's own log likelihood, which is no more reliable than the result."""
    groups = compat.any_groups(result.idata)
    if "log_likelihood" not in groups:
        raise EvidenceError("The Estimate has no draws with a log likelihood; pass the model.")
    if groups["posterior"].attrs.get("sampling") == "approximate":
        raise EvidenceError("The Estimate's draws only approximate the posterior; pass the model.")
    each = (x.transpose("chain", "draw", ...) for x in groups["log_likelihood"].values())
    log_likelihood = np.hstack([x.to_numpy().reshape(x.shape[0] * x.shape[1], -1) for x in each])
    if log_likelihood.shape[1] == 1:
        raise EvidenceError(
            "The model's data share one joint density, so the Estimate has no log likelihood for "
            "each row; pass the model."
        )
    log_weights, pareto_k = compat.psis(-log_likelihood.T)
    scores = log_sum(log_weights.T + log_likelihood)
    advice = "Some rows cannot be left out by reweighting; pass the model, which is then refitted."
    check = Check.at_most("largest Pareto k", pareto_k.max(), PARETO_K, advice)
    return Estimate(
        value=scores.sum(),
        kind="predictive score",
        method="loo (psis)",
        checks=(check, *(other for other in result.checks if not other.passed)),
        details=predictive.details(scores, [("pareto_k", pareto_k)]),
        order_id=result.order_id,
    )


def pointwise(results: Mapping[Any, Estimate]) -> pd.DataFrame | None:
    """Each model's score of each observation, or None unless the models' observations pair up."""
    scored = {name: x for name, x in results.items() if "pointwise" in x.details}
    if not scored or rules.in_other_orders(scored) or not rules.same_observations(scored):
        return None
    first = int(next(iter(scored.values())).details.get("min_rows", 0))
    values = np.column_stack([x.details["pointwise"].values for x in scored.values()])
    rows = pd.RangeIndex(first, first + len(values), name="observation")
    return pd.DataFrame(values, rows, pd.Index(list(scored), tupleize_cols=False))


def differences(loos: Mapping[Any, Estimate]) -> pd.DataFrame:
    """Each score's distance from the best; and, if the rows pair up, its error and its weight."""
    table = pd.DataFrame(np.nan, pd.Index(list(loos), tupleize_cols=False), list(COLUMNS))
    values = np.array([loo.value for loo in loos.values()])
    if not np.isfinite(values).any():
        return table
    table["elpd_diff"] = np.nanmax(values) - values
    if rules.in_other_orders(loos) or any("pointwise" not in x.details for x in loos.values()):
        return table
    rows = np.array([loo.details["pointwise"].values for loo in loos.values()])
    usable = np.isfinite(rows).all(axis=1)
    gaps = rows[np.nanargmax(values)] - rows[usable]
    table.loc[usable, "elpd_diff_se"] = np.sqrt(gaps.shape[1] * gaps.var(axis=1))
    table.loc[usable, "weight"] = compat.stacking(rows[usable]) if usable.sum() > 1 else 1.0
    return table


def close_to_best(table: pd.DataFrame) -> tuple[Any, list[Any]]:
    """Return the model with the best LOO score, and those within two standard errors of it.

    The table has the columns of `differences`, and at least one score. The closest model comes
    first. A model whose difference has no known error is not counted as close.
    """
    ordered = table.sort_values("elpd_diff", kind="stable")
    others = ordered.iloc[1:]
    return ordered.index[0], list(others.index[others["elpd_diff"] <= 2 * others["elpd_diff_se"]])
