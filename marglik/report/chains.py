"""ArviZ's diagnostics of Markov chains, as parts of a report."""

from __future__ import annotations

from collections.abc import Mapping

import matplotlib.pyplot as plt
import pandas as pd

from marglik import compat
from marglik.compat import InferenceData, arviz
from marglik.plots.style import GREY, WIDTH, new_figure
from marglik.report.content import Plot, Table

PARETO_K = 0.7


def chain_diagnostics(posteriors: Mapping[str, InferenceData], drawn: str) -> list[Plot | Table]:
    """A table over all `posteriors`, their Pareto k, and rank and predictive plots of `drawn`.

    Each posterior needs ``sample_stats``, ``log_likelihood`` and ``posterior_predictive``.
    """
    figure, axes = new_figure(1, len(posteriors), height=2.4, sharey=True, squeeze=False)
    rows = {}
    for ax, (name, idata) in zip(axes[0], posteriors.items(), strict=True):
        summary = arviz().summary(idata, kind="diagnostics", round_to="none")
        k = compat.pareto_k(idata)
        rows[name] = {
            "largest_r_hat": summary["r_hat"].max(),
            "least_ess_bulk": round(summary["ess_bulk"].min()),
            "least_ess_tail": round(summary["ess_tail"].min()),
            "divergences": int(compat.groups(idata)["sample_stats"]["diverging"].sum()),
            "largest_pareto_k": k.max(),
        }
        ax.plot(k, "+")
        ax.axhline(PARETO_K, color=GREY, linestyle="--", linewidth=0.8)
        ax.set(title=name.replace("_", " "), xlabel="Observation")
    axes[0, 0].set_ylabel("Pareto k")

    label = drawn.replace("_", " ")
    ranks = compat.rank_figure(posteriors[drawn], (WIDTH, 4.2))
    predictive = compat.predictive_figure(posteriors[drawn], (WIDTH, 2.8))
    for made_by_pyplot in (ranks, predictive):
        made_by_pyplot.set_layout_engine("constrained")
        plt.close(made_by_pyplot)
    return [
        Table(
            "chains",
            pd.DataFrame.from_dict(rows, orient="index").rename_axis("posterior"),
            "The chains saved in posteriors/. Look for R-hat below 1.01, effective sample sizes "
            "above 400 and no divergences.",
        ),
        Plot("ranks", ranks, f"Rank plots for {label}. Chains that mix well look alike."),
        Plot(
            "predictive",
            predictive,
            f"The observed data's density (black) among those of data simulated from {label}.",
        ),
        Plot(
            "pareto_k",
            figure,
            f"Above the line at {PARETO_K}, importance sampling cannot be trusted to leave that "
            "observation out.",
        ),
    ]
