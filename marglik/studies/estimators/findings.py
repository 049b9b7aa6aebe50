"""What the runs show, and which method they favour for each kind of problem."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
import xarray as xr

from marglik.estimators._approximation import TOLERANCE
from marglik.studies._runs import listed, span
from marglik.studies._wording import HEADINGS, METHODS, counted, named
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
        "that approximate or bound the evidence",
        ("laplace", "bic", "wbic", "advi", "sgld", "gd"),
    ),
}
# The factor by which another method's error must be smaller than auto's to count as a win.
CLEARLY = 2.0
# The fewest reliable runs from which a coverage is quoted.
FEWEST_RUNS = 20
# What the outcomes mean, for the table and the figure that count them.
OUTCOMES = (
    f"A run is near if it is within {TOLERANCE} nats of the true log evidence, and is off "
    "otherwise. A run that is off may still be as good as it claims. It is then within "
    f"{CLAIMED_SE:g} of its own standard errors (se), or is a lower bound that lies below the "
    "truth."
)


def report(results: Results) -> Report:
    """The figures and tables."""
    scores = results.data.get("score")
    runs = results.data.drop_dims(["degree", "criterion", "dataset"], errors="ignore")
    summary = summaries.by_seeds(runs)
    largest = summary.isel(budget=-1)
    coverage, outcomes = summaries.coverage(runs), summaries.outcomes(runs)
    plots = [_overview(largest), *_costs(runs), *_honesty(runs, largest, coverage, outcomes)]
    paragraphs = [_on_accuracy(largest), _on_honesty(coverage, outcomes)]
    tables = [
        Table(
            "outcomes",
            outcomes,
            f"The table counts each method's runs by their outcome. {OUTCOMES}",
        )
    ]
    if scores is not None:
        agreement = summaries.agreement(scores)
        plots.append(_choices(agreement, scores))
        paragraphs.append(_on_choices(agreement))
    which = Table(
        "which",
        summaries.which(summary),
        "The table names the best methods for each kind of problem. Errors are the root mean "
        "square over the seeds, in nats, at the largest budget of evaluations. A method counts "
        f"only if at least {MOSTLY:.0%} of its runs passed their checks. It is accurate if its "
        f"error is within {ACCURATE} nats.",
    )
    every = summary.drop_vars(["log_evidence", "uncertainty"], errors="ignore").to_dataframe()
    return Report(
        finding="\n\n".join(paragraphs),
        plots=plots,
        tables=[which, *tables, _methods(results.data)],
        diagnostics=[
            Table(
                "every",
                every,
                "The table summarises every method on every problem, at every budget. Errors are "
                "in nats.",
                HEADINGS
                | {"rms_error": "root-mean-square error", "passed": "share that passed checks"},
            )
        ],
    )


def _methods(data: xr.Dataset) -> Table:
    """What each label in the figures stands for."""
    labels = [
        label for dim in ("method", "criterion") if dim in data.dims for label in data[dim].values
    ]
    meanings = pd.Series({label: METHODS[label] for label in labels if label in METHODS})
    frame = meanings.rename_axis("method").to_frame("what it is")
    return Table("methods", frame, "The figures and tables call the methods by these names.")


def _overview(largest: xr.Dataset) -> Plot:
    caption = (
        "Each cell is a method's root-mean-square error over the seeds, in nats, at the largest "
        f"budget. A number is in brackets if fewer than {MOSTLY:.0%} of those runs passed their "
        "checks."
    )
    return Plot("overview", figures.overview(largest), caption)


def _costs(runs: xr.Dataset) -> Iterator[Plot]:
    """Error against evaluations and against seconds, for each family of methods."""
    words = {name: str(name).split()[0] for name in runs["method"].values}
    claimed = {word for _, members in FAMILIES.values() for word in members}
    for x in ("evaluations", "seconds"):
        for family, (description, members) in FAMILIES.items():
            wanted = {"auto", *(members or set(words.values()) - claimed)}
            chosen = [name for name, word in words.items() if word in wanted]
            caption = (
                f"The error in the log evidence is drawn against the cost in {x}, for the methods "
                f"{description}. A marker is the median over the seeds at one budget, and its bar "
                "spans the middle half of the errors. A marker is hollow, or has a ring around it, "
                "if most of its runs failed a check. The cost leaves out the checks and "
                "compilation."
            )
            yield Plot(f"{x}-{family}", figures.costs(runs.sel({"method": chosen}), x), caption)


def _honesty(
    runs: xr.Dataset, largest: xr.Dataset, coverage: pd.DataFrame, outcomes: pd.DataFrame
) -> Iterator[Plot]:
    """Bias apart from spread, the error bars' coverage, and what the checks caught."""
    yield Plot(
        "bias",
        figures.bias_and_spread(largest, runs.sizes["seed"]),
        "Each panel shows one method's bias against its spread at the largest budget, with a "
        "marker for each problem. A marker points up if the method is too high, and down if it is "
        "too low. In the grey area the bias could be due to chance. Flagged runs are included.",
    )
    yield Plot(
        "coverage",
        figures.shares(
            coverage, "Unflagged runs within two standard errors of the truth (%)", mark=95
        ),
        "The markers show how often an error bar contains the truth, over all problems and "
        "budgets, with 95% intervals. Only the methods that converge to the evidence are shown. "
        "The number of unflagged runs is in brackets.",
    )
    yield Plot(
        "checks",
        figures.outcomes(outcomes),
        f"The bars show whether each method flags the runs in which it is wrong. {OUTCOMES}",
    )


def _choices(agreement: pd.DataFrame, scores: xr.DataArray) -> Plot:
    caption = (
        "The markers show how often each method picks the same polynomial as the exact evidence, "
        f"with 95% intervals. The polynomials have degrees {span(scores['degree'])}, and the "
        "number of data sets is in brackets. The methods loo, waic and mdl do not estimate the "
        "evidence, so for them a different choice is not an error."
    )
    label = "Data sets with the same choice as the exact evidence (%)"
    return Plot("choices", figures.shares(agreement, label), caption)


def _on_accuracy(largest: xr.Dataset) -> str:
    """Which methods were accurate most often, where `auto` lost, and what Laplace costs."""
    n_problems = largest.sizes["problem"]
    counts = summaries.is_accurate(largest).sum("problem").to_series()
    leaders = [f"{named(name)} on {n}" for name, n in counts.nlargest(4, keep="all").items() if n]
    errors = largest["rms_error"].where(largest["passed"] >= MOSTLY)
    usable = errors.to_series().unstack("method")
    losses = [
        f"to {row.idxmin()} on the problem {problem}"
        for problem, row in usable.dropna(how="all").iterrows()
        if not row["auto"] <= CLEARLY * row.min()
    ]
    laplace = largest.sel({"method": "laplace"})
    has_baseline = baseline.LABEL in largest["method"]
    sentences = [
        f"Every method estimates the log evidence of {counted(n_problems, 'problem')} with a known "
        "answer.",
        "A method counts as accurate on a problem if, at the largest budget, it is within "
        f"{ACCURATE} nats and mostly passes its checks.",
        f"The methods that were accurate on the most problems were {listed(leaders)}."
        if leaders
        else "No method was accurate on any problem.",
    ]
    if has_baseline:
        sentences.append(f"The method {baseline.LABEL} has no checks, so it always passes.")
    return (
        f"{' '.join(sentences)}\n\nThe default method, auto, loses on a problem if another method "
        "has at most half of its error, or passes its checks where auto does not. It lost "
        f"{listed(losses or ['on no problem'])}. The Laplace approximation took a median of "
        f"{float(laplace['evaluations'].median()):,.0f} evaluations of the density, and was within "
        f"{TOLERANCE} nats on {int((laplace['rms_error'] <= TOLERANCE).sum())} of the problems."
    )


def _on_honesty(coverage: pd.DataFrame, outcomes: pd.DataFrame) -> str:
    """How well the error bars held, and what the checks caught and missed."""
    enough = coverage[coverage["n"] >= min(FEWEST_RUNS, coverage["n"].max())]
    silent, total = outcomes["off, not flagged"], outcomes.sum()
    offenders = [f"{counted(n, 'run')} of {name}" for name, n in silent.items() if n]
    n_near = total["near, passed"] + total["near, flagged"]
    return (
        "For each method with enough unflagged runs to judge, "
        f"{span(100 * enough['hits'] / enough['n'])}% of those runs lay within two standard errors "
        f"of the truth. Of all {total.sum():,} runs, {total['off, flagged']:,} were off by more "
        f"than {TOLERANCE} nats and were flagged. The checks missed an error larger than the run "
        f"claimed in {listed(offenders or ['no run'])}. They also flagged "
        f"{total['near, flagged'] / n_near:.0%} of the runs that were within {TOLERANCE} nats."
    )


def _on_choices(agreement: pd.DataFrame) -> str:
    """Which methods chose as the evidence does, and which did so least."""
    hits, n = agreement["hits"], agreement["n"].iloc[0]
    fewest = [f"{name} on {count}" for name, count in hits[hits < n].nsmallest(5).items()]
    least = f" Those that agreed on the fewest data sets were {listed(fewest)}." if fewest else ""
    return (
        f"Each method also chose the degree of a polynomial on {n} data sets. The exact evidence's "
        "choice was matched every time by "
        f"{listed(list(hits.index[hits == n]) or ['no method'])}.{least} The table of methods says "
        "what each name stands for."
    )
