"""What a report holds. All its text is plain, never markup."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plot:
    """A figure, saved as ``name.png`` and ``name.svg``, and how to read it."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Table:
    """A table, saved as ``name.csv``. Its index is shown if it has a name.

    `headings` maps the name of a column, or of a level of the index, to the words that a reader
    sees above it. The CSV file keeps the names, which scripts rely on.
    """

    name: str
    frame: pd.DataFrame
    caption: str
    headings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Report:
    """The answer to a question.

    Attributes
    ----------
    finding
        A few sentences computed from the results. A blank line starts a new paragraph.
    notes
        What else the reader should know, listed under the finding and apart from it.
    plots
        The figures, in reading order.
    tables
        Also printed. The first is the main one, and is saved as ``results.csv``.
    diagnostics
        Figures, tables and sentences that show whether the computation can be trusted.
    paragraph
        Text to paste into a paper, shown with its lines as they are.
    """

    finding: str
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    diagnostics: Sequence[Plot | Table | str] = ()
    paragraph: str = ""
    notes: Sequence[str] = ()

    def _repr_html_(self) -> str:
        """The report as a notebook shows it."""
        from marglik.report.pages import as_fragment  # That module imports this one.

        return as_fragment(self)
