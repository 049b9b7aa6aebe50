"""The tables of a report that say what several estimates rest on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from marglik.comparison.provenance import provenance_of
from marglik.report import saved_priors
from marglik.report.content import Table
from marglik.results import Estimate

# The most models that are named beside one prior, since a formula can have dozens of submodels.
MOST_NAMED = 8


def checks_table(estimates: Mapping[Any, Estimate], title: str) -> Table:
    """Every check, with the failed ones first. `title` heads the estimates' names."""
    rows = [
        (name, result.method, check.name, check.value, check.threshold, check.passed)
        for name, result in estimates.items()
        for check in result.checks
    ]
    frame = pd.DataFrame(rows, columns=[title, "method", "check", "value", "threshold", "passed"])
    ordered = frame.sort_values("passed", kind="stable")
    return Table(
        "checks",
        ordered,
        "These are the diagnostic checks on each estimate of the evidence, with any failed checks "
        "first.",
    )


def priors_table(estimates: Mapping[Any, Estimate]) -> Table:
    """Each prior, with the number and the names of the models that have it."""
    lines = {name: provenance_of(result).priors for name, result in estimates.items()}
    holders: dict[str, list[str]] = {}
    for name, own in lines.items():
        for prior in dict.fromkeys(map(saved_priors.shown, own)):
            holders.setdefault(prior, []).append(str(name))
    frame = pd.DataFrame(
        [(len(names), _named(names, len(estimates))) for names in holders.values()],
        pd.Index(list(holders), name="prior"),
        ["models that have it", "which models"],
    )
    caption = "The models have these priors. Other priors would give other Bayes factors."
    if any(saved_priors.is_earlier(line) for own in lines.values() for line in own):
        caption += f" {saved_priors.CAUTION}"
    return Table("priors", frame, caption, {"models that have it": "number of models"})


def _named(names: list[str], n_models: int) -> str:
    if len(names) == n_models:
        return "all"
    n_more = len(names) - MOST_NAMED
    return "; ".join(names[:MOST_NAMED]) + (f"; and {n_more} more" if n_more > 0 else "")
