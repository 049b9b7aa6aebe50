"""The words that the command's rankings share: what LOO says, and what the columns hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas as pd

from marglik.comparison.loo import close_to_best
from marglik.results.display import with_error

# What a report shows above each column. The printed table and the CSV file keep the names.
HEADINGS = {
    "log_evidence": "log evidence",
    "log_bf": "log Bayes factor",
    "log_bf_se": "se of log Bayes factor",
    "prior_probability": "prior probability",
    "elpd_loo": "LOO score",
    "elpd_se": "se of LOO",
    "reliable": "passed checks",
    "elpd_diff": "LOO below the best",
    "elpd_diff_se": "se of that gap",
    "weight": "stacking weight",
    "loo_reliable": "LOO passed checks",
}
# How to read a table of `compare`.
COLUMNS = (
    "Each log Bayes factor is against the model of rank 0, and each probability assumes that one "
    "of these models is true. LOO is leave-one-out cross-validation, whose score is higher for a "
    "model that predicts better. The stacking weights give the mixture of the models that predicts "
    "best. The se of an evidence or of a Bayes factor is Monte Carlo error, and that of LOO is "
    "sampling error."
)
# How to read the figure of `plot_compare`.
RANKING = (
    "The log Bayes factor is against the model with the highest evidence, and the leave-one-out "
    "(LOO) score is against the best LOO score. Bars are ±2 standard errors, and may be shorter "
    "than the marker. A hollow marker has failed a check."
)


def on_loo(table: pd.DataFrame, named: Callable[[Any], str] = str) -> list[str]:
    """Say which model LOO favours, and whether its lead is within two standard errors."""
    if table["elpd_loo"].isna().any():
        return []
    best, close = close_to_best(table)
    favours = f"Leave-one-out prediction favours {named(best)}"
    if not close:
        return [f"{favours}."]
    rival = table.loc[close[0]]
    lead = with_error(rival["elpd_diff"], rival["elpd_diff_se"])
    return [
        f"{favours}, but not clearly: its lead over {named(close[0])} is {lead} nats, which is "
        "within two standard errors."
    ]
