"""How the command's Bayes factors change with the scale of the default priors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import cycle

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

from marglik.cells.borrowing import borrowed
from marglik.cli.wording import HEADINGS
from marglik.command import say
from marglik.models.formulas.model import recipe_of, settings_of
from marglik.plots.planning import compress
from marglik.plots.results import wrapped
from marglik.plots.style import GREY, PALETTE, literal, new_figure, plot_method
from marglik.report import Plot, Table

# What the scales are multiplied by. BayesFactor's widest preset is twice its default.
MULTIPLES = (0.25, 0.5, 1.0, 2.0, 4.0)
# The error that is enough for a point of the curve, in nats.
TARGET_SE = 0.05
_MARKERS = "osD^v<>p"


def sensitivity(
    models: Sequence[pm.Model],
    scales: Collection[str],
    found: pd.DataFrame,
    again: Callable[[], pd.DataFrame],
    what: str,
    legend_title: str,
) -> tuple[Plot, Table]:
    """The curve of each Bayes factor as the `scales` of the `models` are multiplied together.

    `found` has the ``log_bf``, ``log_bf_se`` and ``reliable`` of each row at the present scales.
    `again` computes the same table anew, and `what` says what its factors compare.
    """
    tables = {}
    for multiple in MULTIPLES:
        with ExitStack() as stack:
            for model in models:
                own = [name for scale, name in settings_of(model).items() if scale in scales]
                values = {name: multiple * model[name].get_value() for name in own}
                stack.enter_context(borrowed(model))(**values)
            if multiple != 1:
                say(f"Scoring again, with {multiple:g} times the priors' scale")
            tables[multiple] = (found if multiple == 1 else again())[list(found)]
    curves = pd.concat(tables, names=["multiple", "name"])
    varied = " and ".join(sorted(scales))
    caption = (
        f"{what}, as the priors of the tested terms are made narrower or wider. The horizontal "
        f"axis is the number by which their scale ({varied}) is multiplied, so 1 gives the results "
        "in the main table. A curve that stays on one side of zero favours the same model at every "
        "width. Bars are ±2 Monte Carlo standard errors, and a hollow marker has failed a check."
    )
    by_name = {name: curves.xs(name, level="name") for name in found.index}
    return (
        Plot("sensitivity", _figure(by_name, varied, legend_title), caption),
        Table(
            "sensitivity",
            curves.reset_index("name"),
            f"{what}, by the multiple of {varied}.",
            HEADINGS,
        ),
    )


def differing_scales(models: Sequence[pm.Model]) -> set[str]:
    """The scales of the terms that some of the models have, and others lack."""
    each = []
    for design in (recipe.design for recipe in map(recipe_of, models) if recipe):
        own = {
            (term.key, "covariate_scale" if design.has_covariate(term) else "fixed_scale")
            for term in design.parsed.common
        }
        each.append(own | {(x.key, "random_scale") for x in design.parsed.terms if x.group})
    return {scale for _, scale in set.union(*each) - set.intersection(*each)}


def _figure(curves: Mapping[str, pd.DataFrame], varied: str, legend_title: str) -> Figure:
    figure, ax = new_figure(height=3.2)
    ax.axhline(0, color=GREY, linewidth=0.8)
    for (name, curve), color, marker in zip(curves.items(), cycle(PALETTE), cycle(_MARKERS)):
        errors = {"se": curve["log_bf_se"], "reliable": curve["reliable"]}
        style = {"label": literal(wrapped(name)), "color": color, "marker": marker}
        plot_method(ax, curve.index, curve["log_bf"], "", **errors, **style)
    ax.set(xscale="log", xlabel=f"Multiple of {varied}", ylabel="Log Bayes factor (nats)")
    ax.set_xticks(MULTIPLES, [f"{multiple:g}" for multiple in MULTIPLES])
    ax.set_xticks([], minor=True)
    if len(curves) > 1:
        compress(ax.yaxis, np.concatenate([curve["log_bf"] for curve in curves.values()]))
    figure.legend(title=literal(wrapped(legend_title)), loc="outside right upper")
    return figure
