"""What the runs show, and which method they favour for each kind of problem."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
import xarray as xr

from marglik.estimators._approximation import TOLERANCE
from marglik.studies._runs import listed, span
from marglik.studies.estimators import baseline, figures, summaries
from marglik.studies.estimators.summaries import ACCURATE, CLAIMED_SE, MOSTLY
from marglik.study import Plot, Report, Results, Table

# The families that are drawn together, by the first word of a method's label. The first family
# takes any method that no other names, and `auto` is drawn in each.
FAMILIES = {
    "draws": ("that use a proposal or posterior draws", ()),
    "paths": (
        "that start from the prior",
        ("prior_mc", "smc", "stepping_stone", "thermodynamic", "nested_sampling", "pm.sample_smc"),
    ),
    "approximations": (
        "that approximate or bound it",
        ("laplace", "bic", "wbic", "advi", "sgld", "gd"),
    ),
}
# The factor by which another method's error must be smaller than auto's to count as a win.
CLEARLY = 2.0
# The fewest reliable runs from which a coverage is quoted.
FEWEST_RUNS = 20


def report(results: Results) -> Report:
    """The figures and tables."""
    scores = results.data.get("score")
    runs = results.data.drop_dims(["degree", "criterion", "dataset"], errors="ignore")
    summary = summaries.by_seeds(runs)
    largest = summary.isel(budget=-1)
    coverage, outcomes = summaries.coverage(runs), summaries.outcomes(runs)
    plots = [_overview(largest), *_costs(runs), *_honesty(runs, largest, coverage, outcomes)]
    paragraphs = [_on_accuracy(largest), _on_honesty(coverage, outcomes)]
    tables = [Table("outcomes", outcomes, "Runs by outcome.")]
    if scores is not None:
        agreement = summaries.agreement(scores)
        plots.append(_choices(agreement, scores))
        paragraphs.append(_on_choices(agreement))
    which = Table(
        "which",
        summaries.which(summary),
        "Which method for which kind of problem. Errors are rms, in nats, at the largest budget. "
        f"A method counts only if {MOSTLY:.0%} of its runs passed their checks, and is accurate if "
        f"its error is within {ACCURATE} nats.",
    )
    every = summary.drop_vars(["log_evidence", "uncertainty"], errors="ignore").to_dataframe()
    return Report(
        finding="\n\n".join(paragraphs),
        plots=plots,
        tables=[which, *tables],
        diagnostics=[Table("every", every, "Every method on every problem, at every budget.")],
    )


def _overview(largest: xr.Dataset) -> Plot:
    caption = (
        "The rms error over the seeds, in nats, at the largest budget. A number is in brackets if "
        f"fewer than {MOSTLY:.0%} of those runs passed their checks."
    )
    return Plot("overview", figures.overview(largest), caption)


def _costs(runs: xr.Dataset) -> Iterator[Plot]:
    """Error against evaluations and against seconds, for each family of methods."""
    words = {name: str(name).split()[0] for name in runs["method"].values}
    named = {word for _, members in FAMILIES.values() for word in members}
    for x in ("evaluations", "seconds"):
        for family, (description, members) in FAMILIES.items():
            wanted = {"auto", *(members or set(words.values()) - named)}
            chosen = [name for name, word in words.items() if word in wanted]
            caption = (
                f"Error of the evidence against {x}, for the methods {description}. A marker is "
                "the median over the seeds at one budget, and its bar spans the middle half. It is "
                "hollow if most runs failed a check. Checks and compilation are not counted."
            )
            yield Plot(f"{x}-{family}", figures.costs(runs.sel({"method": chosen}), x), caption)


def _honesty(
    runs: xr.Dataset, largest: xr.Dataset, coverage: pd.DataFrame, outcomes: pd.DataFrame
) -> Iterator[Plot]:
    """Bias apart from spread, the error bars' coverage, and what the checks caught."""
    yield Plot(
        "bias",
        figures.bias_and_spread(largest, runs.sizes["seed"]),
        "Bias against spread at the largest budget, with a marker for each problem. A marker "
        "points up if the method is too high, and down if it is too low. In the grey area the bias "
        "could be chance. Flagged runs are included.",
    )
    yield Plot(
        "coverage",
        figures.shares(coverage, "Reliable runs within two of their own se (%)", mark=95),
        "How often each consistent method's error bar holds the truth, over all problems and "
        "budgets, with 95% intervals. The number of reliable runs is in brackets.",
    )
    yield Plot(
        "checks",
        figures.outcomes(outcomes),
        f"Whether each method knows when it is wrong. A run is near if it is within {TOLERANCE} "
        "nats of the truth. One that is off has kept its claim if it is within "
        f"{CLAIMED_SE:g} of its se, or is a lower bound that lies below the truth.",
    )


def _choices(agreement: pd.DataFrame, scores: xr.DataArray) -> Plot:
    caption = (
        f"How often each method picks the same polynomial, of degree {span(scores['degree'])}, as "
        "the exact evidence does, with 95% intervals. The number of data sets is in brackets. LOO, "
        "WAIC and MDL do not estimate the evidence, so for them a different choice is no error."
    )
    label = "Data sets with the same choice as the exact evidence (%)"
    return Plot("choices", figures.shares(agreement, label), caption)


def _on_accuracy(largest: xr.Dataset) -> str:
    """Which methods were accurate most often, where `auto` lost, and what Laplace costs."""
    n_problems = largest.sizes["problem"]
    counts = summaries.is_accurate(largest).sum("problem").to_series()
    leaders = [f"{name} on {n}" for name, n in counts.nlargest(4, keep="all").items() if n]
    errors = largest["rms_error"].where(largest["passed"] >= MOSTLY)
    usable = errors.to_series().unstack("method")
    losses = [
        f"{problem} (to {row.idxmin()})"
        for problem, row in usable.dropna(how="all").iterrows()
        if not row["auto"] <= CLEARLY * row.min()
    ]
    laplace = largest.sel({"method": "laplace"})
    has_baseline = baseline.LABEL in largest["method"]
    unchecked = f" {baseline.LABEL} has no checks, so it always passes." if has_baseline else ""
    return (
        f"At the largest budget, these methods were within {ACCURATE} nats and passed their checks "
        f"on the most of the {n_problems} problems: {listed(leaders or ['none'])}. Another method "
        "had at most half of auto's error, or passed its checks where auto did not, on "
        f"{listed(losses or ['no problem'])}.{unchecked} The Laplace approximation took a median "
        f"of {float(laplace['evaluations'].median()):,.0f} evaluations, and was within {TOLERANCE} "
        f"nats on {int((laplace['rms_error'] <= TOLERANCE).sum())} of the problems."
    )


def _on_honesty(coverage: pd.DataFrame, outcomes: pd.DataFrame) -> str:
    """How well the error bars held, and what the checks caught and missed."""
    enough = coverage[coverage["n"] >= min(FEWEST_RUNS, coverage["n"].max())]
    silent, total = outcomes["off, not flagged"], outcomes.sum()
    offenders = [f"{n} of {name}" for name, n in silent.items() if n]
    n_near = total["near, passed"] + total["near, flagged"]
    return (
        f"Among the methods with enough reliable runs to judge, "
        f"{span(100 * enough['hits'] / enough['n'])}% of those runs lay within two of their own "
        f"standard errors. Of all {total.sum():,} runs, {total['off, flagged']:,} were off by more "
        f"than {TOLERANCE} nats and flagged. The runs that were off by more than they claimed and "
        f"were not flagged were {listed(offenders or ['none'])}. The price of the checks is that "
        f"{total['near, flagged'] / n_near:.0%} of the runs that came near were flagged too."
    )


def _on_choices(agreement: pd.DataFrame) -> str:
    """Which methods chose as the evidence does, and which did so least."""
    hits, n = agreement["hits"], agreement["n"].iloc[0]
    fewest = [f"{name} ({count})" for name, count in hits[hits < n].nsmallest(5).items()]
    least = f" It was matched least often by {listed(fewest)}." if fewest else ""
    return (
        f"The exact evidence's choice of a polynomial was matched on all {n} data sets by "
        f"{listed(list(hits.index[hits == n]) or ['no method'])}.{least}"
    )
