"""A lead in LOO is shown with its paired error: in the notes, the figure and the summary."""

import numpy as np
import pytest
import xarray as xr

from marglik import Estimate, plot_compare
from marglik.cli.wording import on_loo
from marglik.comparison.scoring import Score
from marglik.comparison.table import tabulate
from marglik.plots.style import new_figure

# Four differences of m ± 1 have the sum 4m, and the standard error 2.
WOBBLE = np.array([1.0, -1.0, 1.0, -1.0])


def table_of(**gaps):
    """The evidence ranks the models as given, and each LOO score is its gap below 0."""
    scores = {}
    for rank, (name, gap) in enumerate(gaps.items()):
        rows = WOBBLE - gap / 4 if gap else np.zeros(4)
        details = xr.Dataset({"pointwise": ("observation", rows)})
        loo = Estimate(value=rows.sum(), kind="predictive score", method="loo", details=details)
        scores[name] = Score(Estimate(value=-rank, kind="exact", method="exact", data_id="y"), loo)
    return tabulate(scores)


def test_a_lead_within_two_standard_errors_is_not_called_clear():
    table = table_of(near=3, best=0, far=5)
    (note,) = table.attrs["notes"]
    assert "of 'near' is within two standard errors of the best, which is that of 'best'" in note
    assert "favours best, but not clearly: its lead over near is 3.0 ± 2.0" in on_loo(table)[0]


def test_a_clear_lead_has_no_caveat():
    table = table_of(best=0, far=5)
    assert table.attrs["notes"] == []
    assert on_loo(table) == ["Leave-one-out prediction favours best."]


def test_the_bars_are_paired_with_the_best_loo_score_where_the_evidence_prefers_another():
    ax = plot_compare(table_of(near=3, best=0, far=5).rename_axis("formula"), new_figure()[1])
    (bars,) = ax.containers[1].lines[2]
    ends = np.array(bars.get_segments())[..., 0]
    assert ends == pytest.approx(np.array([[-7, 1], [0, 0], [-9, -1]]))
