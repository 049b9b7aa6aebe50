"""The tables of a report that say what several estimates rest on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from marglik.comparison.provenance import provenance_of
from marglik.report import saved_priors
from marglik.report.content import Table
from marglik.results import Estimate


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
    """Each prior, and how many of the models have it."""
    lines = [prior for result in estimates.values() for prior in provenance_of(result).priors]
    priors = pd.Series(list(map(saved_priors.shown, lines)))
    counts = priors.value_counts(sort=False).rename_axis("prior").to_frame("models that have it")
    caption = "The models have these priors. Other priors would give other Bayes factors."
    if any(map(saved_priors.is_earlier, lines)):
        caption += f" {saved_priors.CAUTION}"
    return Table("priors", counts, caption)
