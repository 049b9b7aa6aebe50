"""Formulas for a user's data, as Bambi builds them: ranked, or one of them term by term."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from marglik import compat
from marglik.cli.advice import for_the_command, with_flags
from marglik.cli.parsing import described
from marglik.cli.responses import suited
from marglik.command import say
from marglik.comparison.inclusion import inclusion
from marglik.comparison.scoring import Score, score_all
from marglik.comparison.table import tabulate
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.plots.results import plot_compare
from marglik.plots.style import new_figure
from marglik.reading.columns import left_out
from marglik.reading.table import Rows
from marglik.report import Plot, Report, Table
from marglik.report.description import describe
from marglik.report.estimates import checks_table, priors_table
from marglik.results import Estimate
from marglik.results.display import as_factor, with_error

LOG_3 = math.log(3)  # from which Kass and Raftery call evidence positive
NAMES = {"np": np, "np.pi": np.pi}  # formulae looks up attributes only to call them
HOW = "Bars are ±2 Monte Carlo se, and a hollow marker has failed a check."


class Formulas:
    """The comparison of several formulas."""

    def __init__(
        self, rows: Rows, formulas: Sequence[str], family: str, options: Mapping[str, Any]
    ) -> None:
        models, self.scores = {x: _built(x, rows, family) for x in formulas}, dict[str, Score]()
        for formula, model in models.items():
            say(f"Scoring {formula}")
            self.scores |= score_all({formula: model}, log_likelihood=False, **options)
        self.table = tabulate(self.scores).rename_axis("formula")
        self.question = f"Which formula describes {rows.frame.columns[0]}?"
        self.notes = [
            *_on_data(rows, models[formulas[0]]),
            *for_the_command(self.table.attrs["notes"]),
        ]

    @property
    def finding(self) -> str:
        """The best formula, its margin, and what LOO says."""
        table = self.table
        if len(table) == 1 or "log_bf" not in table:
            return "There is no Bayes factor, which takes the evidence of two formulas."
        margin, se = -table["log_bf"].iloc[1], table["log_bf_se"].iloc[1]
        sentences = [
            f"{table.index[0]} has the highest evidence, with probability "
            f"{table['probability'].iloc[0]:.2f} among these formulas. Its Bayes factor against "
            f"{table.index[1]} is {as_factor(margin, se)} (log {with_error(margin, se)})."
        ]
        if table["elpd_loo"].notna().all():
            sentences.append(f"Leave-one-out prediction favours {table['elpd_loo'].idxmax()}.")
        return " ".join(sentences + _on_flags(table))

    def report(self) -> Report:
        """The ranking, the paragraph for a paper, the priors and every check."""
        figure, ax = new_figure(
            height=1.2 + (0.3 + max(map(len, self.scores)) / 300) * len(self.table)
        )
        plot_compare(self.table, ax)
        return _report(
            self,
            Plot("ranking", figure, f"Each formula against the best. {HOW}"),
            [Table("ranking", self.table, "The formulas, best first.")],
            describe(self.table),
            {name: score.result for name, score in self.scores.items()},
        )


class Terms:
    """The inclusion of each term of one formula."""

    def __init__(self, rows: Rows, formula: str, family: str, options: Mapping[str, Any]) -> None:
        model = _built(formula, rows, family)
        with warnings.catch_warnings(action="ignore", category=UnreliableWarning):  # in the notes
            self.found = inclusion(model, **options)
        self.table, self.question = self.found.terms, f"Which terms of {formula} matter?"
        self.notes = [*_on_data(rows, model), *for_the_command(self.found.notes)]

    @property
    def finding(self) -> str:
        """The terms on each side of a Bayes factor of 3, and those between."""
        sides = pd.cut(self.table["log_bf"], [-math.inf, -LOG_3, LOG_3, math.inf], labels=False)
        verbs = ("speak against", "say little about", "speak for")
        sentences = [
            f"The data {verbs[side]} {', '.join(self.table.index[sides == side])}."
            for side in (2, 0, 1)
            if (sides == side).any()
        ]
        return " ".join([*sentences, "The line is a Bayes factor of 3.", *_on_flags(self.table)])

    def report(self) -> Report:
        """The terms, the submodels, the paragraph for a paper, the priors and every check."""
        figure, ax = new_figure(height=1.7 + 0.35 * len(self.table))
        self.found.plot(ax)
        submodels = self.found.models.rename_axis("submodel")
        return _report(
            self,
            Plot("terms", figure, f"Each term's inclusion Bayes factor. {HOW}"),
            [
                Table("terms", self.table, "The terms."),
                Table("submodels", submodels, "Best first."),
            ],
            describe(self.found),
            self.found.estimates,
        )


def _report(
    answer: Formulas | Terms,
    plot: Plot,
    tables: list[Table],
    paragraph: str,
    estimates: Mapping[str, Estimate],
) -> Report:
    return Report(
        finding="\n\n".join([answer.finding, *answer.notes]),
        plots=[plot],
        tables=[*tables, priors_table(estimates)],
        diagnostics=[with_flags(checks_table(estimates, "model"))],
        paragraph=paragraph,
    )


def _built(formula: str, rows: Rows, family: str) -> Any:
    import bambi

    logging.getLogger("bambi").setLevel(logging.WARNING)  # what it says is in the notes
    frame = suited(rows.frame, formula, family)
    try:
        with warnings.catch_warnings(action="ignore"):  # about its own use of pandas
            model = bambi.Model(formula, frame, family=family, extra_namespace=NAMES)
            if aliases := _without_slashes(model):
                model.set_alias(aliases)
            model.build()
    except Exception as error:  # from formulae, Bambi or PyMC, with no class in common
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise EvidenceError(
            f"Bambi cannot build {formula!r} with --family {family} ({cause}); check that the "
            "response suits the family, and that each function is one that Bambi knows."
        ) from error
    return model


def _without_slashes(model: Any) -> dict[str, str]:
    """Other names for terms such as km/h, since a DataTree takes none with a slash."""
    (mean,) = compat.bambi_parameters(model)[1]
    names = [described(model.formula.main).response.term.name, *mean.terms]
    return {name: name.replace("/", "∕") for name in names if "/" in name}


def _on_data(rows: Rows, model: Any) -> list[str]:
    frame, family = rows.frame, model.family.name
    notes = [
        *rows.notes,
        *left_out(rows.incomplete, len(frame)),
        f"Scores are in nats, for {len(frame)} rows and the {family} family.",
    ]
    for name, column in frame.select_dtypes(exclude="number").items():
        levels = sorted(column.unique())
        listed = ", ".join(map(repr, levels[:6])) + ", …" * (len(levels) > 6)
        notes.append(f"{name} was read as labels, with {len(levels)} levels: {listed}.")
    return notes


def _on_flags(table: pd.DataFrame) -> list[str]:
    return [] if table["reliable"].all() else ["Some estimates failed a check: see the notes."]
