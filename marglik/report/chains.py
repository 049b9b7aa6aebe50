"""ArviZ's diagnostics of Markov chains, as parts of a report."""

from __future__ import annotations

from collections.abc import Mapping

import matplotlib.pyplot as plt
import pandas as pd
import xarray as xr

from marglik import compat
from marglik.compat import Array, InferenceData, arviz
from marglik.plots.style import GREY, WIDTH, new_figure
from marglik.report.content import Plot, Table

PARETO_K = 0.7
# The most entries of a variable that get a rank plot each.
MOST_RANKED = 12
_HEADINGS = {
    "largest_r_hat": "largest R-hat",
    "least_ess_bulk": "smallest bulk ESS",
    "least_ess_tail": "smallest tail ESS",
    "largest_pareto_k": "largest Pareto k",
    "r_hat": "R-hat",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
}
# The axes of a LOO-PIT plot.
PIT_XLABEL = "Quantile q of an observation in its leave-one-out prediction"
PIT_YLABEL = "Share of the rows below q,\nminus the share expected"
_RANKS = "If the chains mix well, they look alike."


def chain_diagnostics(posteriors: Mapping[str, InferenceData], drawn: str) -> list[Plot | Table]:
    """A table over all `posteriors`, their Pareto k, and rank and predictive plots of `drawn`.

    Each posterior needs ``sample_stats`` and ``posterior_predictive``. Pareto k is left out unless
    it also has the ``log_likelihood`` of a single observed variable. Results that were saved
    without the posterior `drawn` have no diagnostics.
    """
    if drawn not in posteriors:
        return []
    rows = {name: _summary(idata) for name, idata in posteriors.items()}
    scored = {
        n: x for n, x in posteriors.items() if len(compat.groups(x).get("log_likelihood", ())) == 1
    }
    ks = {name: compat.pareto_k(idata) for name, idata in scored.items()}
    for name, k in ks.items():
        rows[name]["largest_pareto_k"] = k.max()

    label = drawn.replace("_", " ")
    ranks = compat.rank_figure(_without_long_variables(posteriors[drawn]), (WIDTH, 4.2))
    predictive = compat.predictive_figure(posteriors[drawn], (WIDTH, 2.8))
    for made_by_pyplot in (ranks, predictive):
        made_by_pyplot.set_layout_engine("constrained")
        plt.close(made_by_pyplot)
    return [
        Table(
            "chains",
            pd.DataFrame.from_dict(rows, orient="index").rename_axis("posterior"),
            "These are the diagnostics of the Markov chains that are saved in the folder "
            "posteriors/. Sound chains have an R-hat below 1.01, an effective sample size (ESS) "
            "above 400 and no divergences.",
            _HEADINGS,
        ),
        Plot(
            "ranks",
            ranks,
            "Each panel compares the ranks of the chains' draws of one variable, in the posterior "
            f"'{label}'. {_RANKS}",
        ),
        Plot(
            "predictive",
            predictive,
            "The black curve is the density of the observed data. The other curves are the "
            f"densities of data sets simulated from the posterior '{label}'.",
        ),
        *([_pareto_plot(ks)] if ks else []),
    ]


def weight_diagnostics(posteriors: Mapping[str, InferenceData]) -> list[Plot | Table]:
    """ArviZ's table and rank plots for networks, whose weights differ by symmetry between chains.

    They are made from the root mean square of each layer, which no symmetry changes.
    """
    parts: list[Plot | Table] = []
    for name, idata in posteriors.items():
        weights = compat.groups(idata)["posterior"].astype(float)
        within = [dim for dim in weights.dims if dim not in ("chain", "draw")]
        sizes = compat.container({"posterior": (weights**2).mean(within) ** 0.5})
        table = arviz().summary(sizes, kind="diagnostics", round_to="none")
        ranks = compat.rank_figure(sizes, (WIDTH, 3.6))
        ranks.set_layout_engine("constrained")
        plt.close(ranks)
        about = f"the root mean square of each layer's weights in posteriors/{name}.nc"
        parts += [
            Table(
                f"chains_{name}",
                table[["r_hat", "ess_bulk", "ess_tail"]],
                "R-hat and the effective sample size (ESS) show how well the chains mix. They are "
                f"computed for {about}.",
                _HEADINGS,
            ),
            Plot(
                f"ranks_{name}", ranks, f"These rank plots compare the chains by {about}. {_RANKS}"
            ),
        ]
    return parts


def loo_pit_plot(idata: InferenceData, name: str) -> list[Plot]:
    """ArviZ's LOO-PIT plot, if the posterior has the log likelihood of just one variable."""
    observed = list(compat.groups(idata).get("log_likelihood", ()))
    if len(observed) != 1:
        return []
    figure = compat.loo_pit_figure(idata, (WIDTH, 2.8), str(observed[0]))
    figure.axes[0].set(xlabel=PIT_XLABEL, ylabel=PIT_YLABEL)
    figure.set_layout_engine("constrained")
    plt.close(figure)
    caption = (
        "The leave-one-out probability integral transform (LOO-PIT) checks the posterior "
        f"'{name.replace('_', ' ')}'. It finds the quantile of each observation in its prediction "
        "from the other rows. If the model is right, those quantiles are uniform, and the curve "
        "stays near zero."
    )
    return [Plot("loo_pit", figure, caption)]


def _without_long_variables(idata: InferenceData) -> InferenceData:
    """Return the draws with only the first entry of each variable that has too many to plot."""
    posterior = compat.groups(idata)["posterior"]
    long = [dim for dim, n in posterior.sizes.items() if n > MOST_RANKED]
    first = {dim: [0] for dim in long if dim not in ("chain", "draw")}
    return compat.container({"posterior": posterior.isel(first)})


def _summary(idata: InferenceData) -> dict[str, float]:
    summary = arviz().summary(idata, kind="diagnostics", round_to="none")
    statistics = compat.groups(idata).get("sample_stats", xr.Dataset())
    return {
        "largest_r_hat": summary["r_hat"].max(),
        "least_ess_bulk": round(summary["ess_bulk"].min()),
        "least_ess_tail": round(summary["ess_tail"].min()),
        "divergences": int(statistics["diverging"].sum()) if "diverging" in statistics else 0,
    }


def _pareto_plot(ks: Mapping[str, Array]) -> Plot:
    figure, axes = new_figure(1, len(ks), height=2.4, sharey=True, squeeze=False)
    for ax, (name, k) in zip(axes[0], ks.items(), strict=True):
        ax.plot(k, "+")
        ax.axhline(PARETO_K, color=GREY, linestyle="--", linewidth=0.8)
        ax.set(title=name.replace("_", " "), xlabel="Observation")
    axes[0, 0].set_ylabel("Pareto k")
    caption = (
        "Pareto k shows whether importance sampling can estimate the effect of leaving one "
        "observation out. The estimate cannot be trusted for an observation above the line at "
        f"{PARETO_K}."
    )
    return Plot("pareto_k", figure, caption)
