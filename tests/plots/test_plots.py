import io

import matplotlib as mpl
import numpy as np
import pytest

from marglik import Check, Estimate, EvidenceError, compare, plot_compare, plot_sweep, sweep
from marglik.estimation import method_names
from marglik.models import polynomial
from marglik.plots.style import method_style, new_figure, paper, plot_method, scale_for_errors

MODEL = polynomial([0, 1], [0, 1], 0, noise=1.0)


def hollow(ax):
    lines = [line for line in ax.lines if line.get_markerfacecolor() == "white"]
    return [list(point) for line in lines for point in line.get_xydata() if np.isfinite(point[1])]


def result(value, passed=True, method="auto", kind="consistent"):
    checks = [Check("k", 1, 1, passed, "")]
    return Estimate(value=value, se=0.5, kind=kind, method=method, checks=checks)


def test_every_method_has_its_own_colour_and_marker():
    styles = [method_style(name) for name in [*method_names(), "advi (fullrank)"]]
    for part in ("color", "marker"):
        assert len({style[part] for style in styles}) == len(styles)
    assert method_style("auto (smc)") == method_style("auto")
    assert method_style("ADVI, full-rank") == method_style("advi (fullrank)")


@pytest.mark.parametrize("method", ["harmonic_mean", "mdl (two_part)"])
def test_a_flagged_cross_is_drawn_inside_a_hollow_ring(method):
    ax = new_figure()[1]
    curve = plot_method(ax, [1, 2], [3, 4], method, reliable=[True, False]).lines[0]
    ring = ax.lines[-1]
    assert hollow(ax) == [[2, 4]]
    assert ring.get_marker() == "o"
    assert ring.get_markersize() > curve.get_markersize()
    assert ring.get_zorder() < curve.get_zorder()


@pytest.mark.parametrize("method", ["smc", "stepping_stone", "nested_sampling", "waic"])
def test_a_flagged_shape_is_hollow_and_no_circle(method):
    ax = new_figure()[1]
    curve = plot_method(ax, [1, 2], [3, 4], method, reliable=[True, False]).lines[0]
    assert hollow(ax) == [[2, 4]]
    assert ax.lines[-1].get_marker() is curve.get_marker()
    assert not isinstance(curve.get_marker(), str)


def test_the_style_does_not_outlive_its_block():
    before = dict(mpl.rcParams)
    with paper():
        assert mpl.rcParams["font.size"] == 9
    assert dict(mpl.rcParams) == before


def test_plot_compare_shows_bayes_factors_errors_and_flags():
    figure, ax = new_figure()
    table = compare({r"$\broken{$": result(-3, passed=False), "best": result(0)})
    assert plot_compare(table, ax) is ax
    points, _, (bars,) = ax.containers[0].lines
    assert list(points.get_xdata()) == [0, -3]
    assert bars.get_segments()[1][:, 0] == pytest.approx([-3 - 2**0.5, -3 + 2**0.5])
    assert hollow(ax) == [[-3, 1]]
    assert [text.get_text() for text in ax.child_axes[0].get_yticklabels()] == ["0.953", "0.047"]
    figure.savefig(io.BytesIO())  # a name read as mathematics would raise


def test_plot_compare_gives_bounds_no_probabilities():
    bounds = {name: result(v, True, "advi", "lower bound") for name, v in [("a", -1), ("b", -4)]}
    ax = plot_compare(compare(bounds), new_figure()[1])
    assert not ax.child_axes
    assert [text.get_text() for text in ax.get_legend().texts] == ["Lower bound on log evidence"]


def test_plot_sweep_sorts_the_grid_and_marks_flags():
    values = iter([result(30), result(10, passed=False), result(20)])
    methods = {"_mine": lambda target: next(values)}
    curves = sweep(lambda k: MODEL, {"k": [3, 1, 2]}, methods)
    ax = plot_sweep(curves, new_figure()[1])
    line = ax.containers[0].lines[0]
    assert line.get_xydata().tolist() == [[1, 10], [2, 20], [3, 30]]
    assert line.get_color() == method_style("auto")["color"]
    assert hollow(ax) == [[1, 10]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("k", "Log evidence (nats)")
    assert [text.get_text() for text in ax.get_legend().texts] == ["_mine"]


def test_plot_sweep_draws_a_curve_for_each_value_of_another_name():
    curves = sweep(lambda k, name: MODEL, {"k": [1, 2], "name": ["a", "b", "c"]}, ["exact"])
    ax = plot_sweep(curves.sel({"method": "exact"}), new_figure()[1], x="name")
    assert [text.get_text() for text in ax.get_legend().texts] == ["exact, k = 1", "exact, k = 2"]
    with pytest.raises(EvidenceError, match="'k', 'name'"):
        plot_sweep(curves, x="degree")


def test_plot_sweep_draws_the_errors_of_evidences_against_a_reference():
    values = iter([result(5), result(5.5), result(7, kind="predictive score")] * 2)
    methods = {name: lambda target: next(values) for name in ("truth", "rough", "score")}
    curves = sweep(lambda k: MODEL, {"k": [1, 2]}, methods)
    top, bottom = axes = new_figure(2)[1]
    assert plot_sweep(curves, axes, reference="truth") is top
    (errors,) = bottom.containers
    assert errors.lines[0].get_xydata().tolist() == [[1, 0.5], [2, 0.5]]
    with pytest.raises(EvidenceError, match="pair of axes"):
        plot_sweep(curves, top, reference="truth")
    with pytest.raises(EvidenceError, match="'truth', 'rough'"):
        plot_sweep(curves, reference="exact")


@pytest.mark.parametrize("worst", [0.0898489, 0.0999, 0.15, 0.2123, 283.7])
def test_an_axis_of_errors_has_round_ticks(worst):
    ax = new_figure()[1]
    ax.plot([0.0119652, -worst])
    scale_for_errors(ax, 0.1)
    low, high = ax.get_ylim()
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]
    assert len(ticks) > 1
    assert ticks == pytest.approx(np.round(ticks, 3), abs=1e-12)
    assert ax.get_yscale() == ("symlog" if worst > 0.2 else "linear")


def test_a_distant_flagged_score_is_marked_at_the_edge_and_does_not_stretch_the_axis():
    values = iter([result(0), result(10), result(-2, passed=False), result(-300, passed=False)])
    curves = sweep(lambda k: MODEL, {"k": [1, 2, 3, 4]}, {"mine": lambda target: next(values)})
    ax = plot_sweep(curves, new_figure()[1])
    assert ax.get_ylim() == pytest.approx((-2.65, 11.65))  # The bar of 10 ends at 11.
    assert ax.lines[-1].get_xydata().tolist() == [[4, ax.get_ylim()[0]]]
    all_flagged = plot_sweep(curves.sel(k=[3, 4]), new_figure()[1])
    assert all_flagged.get_ylim()[0] < -300


@pytest.mark.parametrize("plot", [plot_compare, plot_sweep])
def test_other_things_are_refused(plot):
    with pytest.raises(EvidenceError, match="pass that"):
        plot({"a": 1})
