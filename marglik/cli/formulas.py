"""Formulas for a user's data: ranked, or one of them term by term."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from marglik.cli.advice import for_the_command, with_flags
from marglik.cli.building import Built
from marglik.cli.sensitivity import TARGET_SE, differing_scales, sensitivity
from marglik.cli.wording import COLUMNS, HEADINGS, RANKING, on_loo
from marglik.command import say
from marglik.comparison.bayes_factor import bayes_factor
from marglik.comparison.inclusion import inclusion
from marglik.comparison.scoring import Score, score_all
from marglik.comparison.table import tabulate
from marglik.errors import EvidenceError
from marglik.models.formulas.model import settings_of
from marglik.parsing import parse
from marglik.plots.results import plot_compare
from marglik.plots.style import new_figure
from marglik.reading.columns import left_out
from marglik.reading.table import Rows
from marglik.report import Plot, Report, Table
from marglik.report.description import describe
from marglik.report.estimates import checks_table, priors_table
from marglik.results import Estimate
from marglik.results.display import as_factor, with_error

# Kass and Raftery call the evidence positive from a Bayes factor of 3.
LOG_3 = math.log(3)
# The most submodels that are scored again for the sensitivity curve, at four more scales.
MOST_RESCORED = 64
_FACTOR = ["log_bf", "log_bf_se", "reliable"]
HOW = "Bars are ±2 standard errors, and a hollow marker has failed a check."


class Formulas:
    """The comparison of several formulas."""

    def __init__(self, rows: Rows, family: str, built: Built, options: Mapping[str, Any]) -> None:
        self._built, self._options, self.scores = built, options, dict[str, Score]()
        for formula, model in built.models.items():
            say(f"Scoring {formula}")
            self.scores |= score_all({formula: model}, log_likelihood=False, **options)
        self.table = tabulate(self.scores).rename_axis("formula")
        self.question = f"Which formula describes {rows.frame.columns[0]}?"
        self.notes = [
            *_on_data(rows, family),
            built.note,
            *for_the_command(self.table.attrs["notes"]),
        ]

    @property
    def finding(self) -> str:
        """The best formula, its margin, and what LOO says."""
        table = self.table
        if len(table) == 1 or "log_bf" not in table:
            return "There is no Bayes factor, since that takes the evidences of two formulas."
        margin, se = -table["log_bf"].iloc[1], table["log_bf_se"].iloc[1]
        sentences = [
            f"{table.index[0]} has the highest evidence, with probability "
            f"{table['probability'].iloc[0]:.2f} among these formulas. Its Bayes factor against "
            f"{table.index[1]} is {as_factor(margin, se)} (log {with_error(margin, se)})."
        ]
        return " ".join([*sentences, *on_loo(table), *_on_flags(table)])

    def report(self) -> Report:
        """The ranking, the paragraph for a paper, the priors and every check."""
        figure, ax = new_figure(
            height=1.2 + (0.3 + max(map(len, self.scores)) / 300) * len(self.table)
        )
        plot_compare(self.table, ax)
        return _report(
            self,
            Plot("ranking", figure, f"Each formula against the best. {RANKING}"),
            [Table("ranking", self.table, f"The formulas, best first. {COLUMNS}", HEADINGS)],
            describe(self.table),
            {name: score.result for name, score in self.scores.items()},
            self._sensitivity(),
        )

    def _sensitivity(self) -> tuple[Plot, Table] | None:
        """Vary the scales of the terms in which the formulas differ."""
        models, best = self._built.models, self.table.index[0]
        if not self._built.is_ours or not (scales := differing_scales(list(models.values()))):
            return None

        def against_best(results: Mapping[str, Estimate]) -> pd.DataFrame:
            factors = {x: bayes_factor(results[best], results[x]) for x in models if x != best}
            rows = {name: (x.log_bf, x.se, x.reliable) for name, x in factors.items()}
            return pd.DataFrame.from_dict(rows, orient="index", columns=_FACTOR)

        def again() -> pd.DataFrame:
            scores = score_all(models, loo=False, **_rough(self._options))
            return against_best({name: score.result for name, score in scores.items()})

        found = against_best({name: score.result for name, score in self.scores.items()})
        what = f"The Bayes factor of {best} against each other formula"
        return sensitivity(list(models.values()), scales, found, again, what, f"{best} against")


class Terms:
    """The inclusion of each term of one formula."""

    def __init__(self, rows: Rows, family: str, built: Built, options: Mapping[str, Any]) -> None:
        ((formula, self._model),), self._options = built.models.items(), options
        if not parse(formula).common:
            raise EvidenceError(
                "--inclusion tests only common terms, which are those without a bar (|), and "
                f"{formula!r} has none; to test a group term, give one --formula with it and one "
                "without it."
            )
        self.found = inclusion(self._model, **options)
        self.table, self.question = self.found.terms, f"Which terms of {formula} matter?"
        self.notes = [*_on_data(rows, family), built.note, *for_the_command(self.found.notes)]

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
        threshold = "A Bayes factor between 1/3 and 3 counts as saying little."
        return " ".join([*sentences, threshold, *_on_flags(self.table)])

    def report(self) -> Report:
        """The terms, the submodels, the paragraph for a paper, the priors and every check."""
        figure, ax = new_figure(height=1.7 + 0.35 * len(self.table))
        self.found.plot(ax)
        submodels = self.found.models.rename_axis("submodel")
        return _report(
            self,
            Plot("terms", figure, f"Each term's inclusion Bayes factor. {HOW}"),
            [
                Table("terms", self.table, "The terms.", HEADINGS),
                Table("submodels", submodels, f"The submodels, best first. {COLUMNS}", HEADINGS),
            ],
            describe(self.found),
            self.found.estimates,
            self._sensitivity(),
        )

    def _sensitivity(self) -> tuple[Plot, Table] | None:
        scales = set(settings_of(self._model)) & {"fixed_scale", "covariate_scale"}
        if not scales or len(self.found.models) > MOST_RESCORED:
            return None

        def again() -> pd.DataFrame:
            return inclusion(self._model, **_rough(self._options)).terms

        what = "Each term's inclusion Bayes factor"
        return sensitivity([self._model], scales, self.table[_FACTOR], again, what, "Term")


def _rough(options: Mapping[str, Any]) -> dict[str, Any]:
    return {"target_se": TARGET_SE, "log_likelihood": False, **options}


def _report(
    answer: Formulas | Terms,
    plot: Plot,
    tables: list[Table],
    paragraph: str,
    estimates: Mapping[str, Estimate],
    curve: tuple[Plot, Table] | None,
) -> Report:
    return Report(
        finding=answer.finding,
        notes=answer.notes,
        plots=[plot, curve[0]] if curve else [plot],
        tables=[*tables, priors_table(estimates), *(curve[1:] if curve else ())],
        diagnostics=[with_flags(checks_table(estimates, "model"))],
        paragraph=paragraph,
    )


def _on_data(rows: Rows, family: str) -> list[str]:
    frame = rows.frame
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
