"""Polynomial degrees for a user's data, under priors that have no units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marglik.cli.advice import for_the_command, with_flags
from marglik.cli.wording import COLUMNS, HEADINGS, RANKING, on_loo
from marglik.command import say
from marglik.comparison.scoring import Score, score_all
from marglik.comparison.table import tabulate
from marglik.errors import EvidenceError
from marglik.estimation import estimate
from marglik.models import polynomial_curve
from marglik.models._standardised import LEAST_NOISE, pilot_noise, piloted_polynomial, standardised
from marglik.plots.fits import plot_fit
from marglik.plots.results import plot_compare
from marglik.plots.style import literal, new_figure
from marglik.reading.columns import Columns, left_out
from marglik.report import Plot, Report, Table
from marglik.report.description import describe
from marglik.report.estimates import checks_table
from marglik.results.display import with_error

MAX_POINTS_DRAWN = 2000


class Ranking:
    """The comparison of the `degrees`, by ``auto`` and by the closed form."""

    def __init__(
        self, columns: Columns, degrees: Sequence[int], options: Mapping[str, Any]
    ) -> None:
        _refuse_too_few(columns, max(degrees))
        self.columns = columns
        self.x, self.y = standardised(columns.x.to_numpy()), standardised(columns.y.to_numpy())
        self.noise = pilot_noise(self.x, self.y)
        self.models = {degree: piloted_polynomial(self.x, self.y, degree) for degree in degrees}
        self.scores: dict[int, Score] = {}
        for degree, model in self.models.items():
            say(f"Scoring degree {degree}")
            self.scores |= score_all({degree: model}, log_likelihood=False, **options)
        self.table = tabulate(self.scores).rename_axis("degree")
        exact = [estimate(self.models[x], "exact", n_draws=0).value for x in self.table.index]
        self.table.insert(self.table.columns.get_loc("reliable") + 1, "exact", exact)

    @property
    def question(self) -> str:
        """The report's title."""
        return f"Which polynomial in {self.columns.x.name} describes {self.columns.y.name}?"

    @property
    def finding(self) -> str:
        """The best degree, its margin, and what LOO says."""
        table = self.table
        best = table.index[0]
        if len(table) == 1:
            return f"Only degree {best} was scored, so there is nothing to compare it with."
        margin = with_error(-table["log_bf"].iloc[1], table["log_bf_se"].iloc[1])
        sentences = [
            f"Degree {best} has the highest evidence, with probability "
            f"{table['probability'].iloc[0]:.2f} among these degrees; its log Bayes factor "
            f"against degree {table.index[1]} is {margin}."
        ]
        sentences += on_loo(table, "degree {}".format)
        if best == max(table.index):
            sentences.append("The best degree is the highest tried, so try higher --degrees.")
        if not table["reliable"].all():
            sentences.append("Some estimates failed a check: see the notes.")
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        """The rows left out, the priors, and the comparison's own notes."""
        notes = [*self.columns.notes, *left_out(self.columns.incomplete, len(self.y))]
        notes.append(
            f"Scores are in nats, for {len(self.y)} values of y standardised to mean 0 and sd 1. "
            "The column 'exact' is the closed form of the log evidence."
        )
        notes.append(
            "Priors: noise variance σ² ~ InverseGamma(1, s²), and each coefficient of the "
            f"orthonormal polynomials ~ Normal(0, sd σ/s), where s = {self.noise:.6g} is a pilot "
            "estimate of σ from these data. Other priors give other Bayes factors."
        )
        if self.noise == LEAST_NOISE:
            notes.append(
                "The data lie almost exactly on a polynomial, so s was set to the smallest value "
                "allowed."
            )
        return [*notes, *for_the_command(self.table.attrs["notes"])]

    def report(self) -> Report:
        """The ranking, the leading fits and every check."""
        ranking, ax = new_figure(height=1.0 + 0.3 * len(self.table))
        plot_compare(self.table, ax).set_ylabel("Degree")
        estimates = {degree: score.result for degree, score in self.scores.items()}
        return Report(
            finding=self.finding,
            notes=self.notes,
            plots=[
                Plot("ranking", ranking, f"Each degree against the best. {RANKING}"),
                self._fits(),
            ],
            tables=[Table("ranking", self.table, f"The degrees, best first. {COLUMNS}", HEADINGS)],
            diagnostics=[with_flags(checks_table(estimates, "degree"))],
            paragraph=describe(
                tabulate({f"degree {x}": score for x, score in self.scores.items()})
            ),
        )

    def _fits(self) -> Plot:
        x, y, leaders = self.columns.x.to_numpy(), self.columns.y.to_numpy(), self.table.index[:3]
        figure, axes = new_figure(1, len(leaders), sharey=True, squeeze=False)
        grid = np.linspace(self.x.min(), self.x.max(), 200)
        shown = np.linspace(0, len(x) - 1, min(len(x), MAX_POINTS_DRAWN)).astype(int)
        for ax, degree in zip(axes[0], leaders, strict=True):
            curves = polynomial_curve(self.models[degree], self.scores[degree].result.idata, grid)
            # Standardising is linear, so two points undo it.
            curves = y.min() + (curves - self.y.min()) * (np.ptp(y) / np.ptp(self.y))
            plot_fit(
                ax,
                x[shown],
                y[shown],
                curves.assign_coords(x=np.linspace(x.min(), x.max(), len(grid))),
            )
            title = f"Degree {degree}, probability {self.table.loc[degree, 'probability']:.2f}"
            ax.set(title=title, xlabel=literal(self.columns.x.name))
        axes[0, 0].set_ylabel(literal(self.columns.y.name))
        caption = "The leading degrees: the posterior mean of the curve, with 50% and 95% bands."
        if len(shown) < len(x):
            caption += f" The points are {len(shown):,} of the {len(x):,} rows."
        return Plot("fits", figure, caption)


def _refuse_too_few(columns: Columns, degree: int) -> None:
    rows, distinct = len(columns.y), columns.x.nunique()
    lacking = f" ({len(columns.incomplete)} more lack a value)" if columns.incomplete else ""
    if rows < 3:
        raise EvidenceError(f"There are too few rows: {rows}{lacking}; at least 3 are needed.")
    for column in (columns.x, columns.y):
        if column.nunique() == 1:
            raise EvidenceError(f"Column {column.name!r} is constant; choose one that varies.")
    if degree > (highest := min(rows - 2, distinct - 1)):
        raise EvidenceError(
            f"There are too few rows for degree {degree}: {rows}{lacking}, with {distinct} "
            f"distinct values of {columns.x.name!r}; pass --degrees 0:{highest}."
        )
