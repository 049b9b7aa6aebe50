"""The report of the misspecification study."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik import compat
from marglik.plots.style import WIDTH
from marglik.studies._lines import PARAMETERS
from marglik.studies._replicates import standard_error
from marglik.studies.misspecification import figures
from marglik.study import Plot, Report, Results, Table

RIVAL_COLUMNS = ["log_evidence", "se", "elpd_loo", "elpd_gain_se", "kl"]
SIZE = (WIDTH, 2.4)


def report(results: Results) -> Report:
    """The limit, the scores, the intervals and ArviZ's checks."""
    data = results.data
    rivals = data[[*RIVAL_COLUMNS, "evidence_reliable", "loo_reliable"]].to_dataframe()
    intervals = data[["optimum", "sandwich_ratio"]].to_dataframe()
    for kind in data["interval"].values:
        intervals[f"{kind}_coverage"] = data["coverage"].sel(interval=kind)[-1]
    compared = (
        _estimators(data) if "estimator" in data.dims else Report(finding="", plots=[], tables=[])
    )
    return Report(
        finding=f"{_finding(data)} {compared.finding}".strip(),
        plots=[
            Plot(
                "limit",
                figures.limit(data),
                "Above: a sample with the line of least KL, and two slices of the KL through that "
                "optimum. Below: the fit and the posterior as one sample grows.",
            ),
            Plot(
                "scores",
                figures.scores(data),
                f"Left: means of {data.sizes['replicate']} replicates, ±2 se. Right: each rival "
                "against the normal line on one sample, ±2 se, hollow where a check failed. The "
                "se of log Z is Monte Carlo error alone; LOO's is over possible data sets.",
            ),
            *compared.plots,
            Plot(
                "coverage",
                figures.coverage(data),
                f"Coverage in {int(data['trials']):,} samples of each size, ±2 se. The dashed line "
                "follows from the ratio of the sandwich sd to the posterior's.",
            ),
            *_checks(results),
        ],
        tables=[
            Table(
                "rivals",
                rivals,
                "Each kind of noise on one sample, in nats. elpd_gain_se is the se of the "
                "difference from normal noise, and kl is that of the posterior predictive.",
            ),
            Table(
                "intervals",
                intervals,
                "The optimum, the sandwich sd over the posterior sd in the limit, and the coverage "
                f"of {data.attrs['level']:.0%} intervals at n = {int(data['size'][-1]):,}.",
            ),
            *compared.tables,
        ],
        diagnostics=[
            f"A coarser grid moves no rival's KL by more than {data['kl_grid_error'].max():.0e}."
        ],
    )


def _finding(data: xr.Dataset) -> str:
    def order(values: xr.DataArray) -> str:
        return ", ".join(values.sortby(values)["noise"].values)

    def listed(values: xr.DataArray, digits: int) -> str:
        pairs = zip(PARAMETERS, values.values, strict=True)
        return ", ".join(f"{name} {value:.{digits}f}" for name, value in pairs)

    loss = data["loss"].isel(n=-1)
    evidence, loo = loss.mean("replicate").values
    return (
        f"The least conditional KL is {data['least_kl']:.6f} nats, at "
        f"{listed(data['optimum'], 6)}. At n = {int(data['n'][-1]):,} one fit gives "
        f"{listed(data['fitted'][-1], 4)}; −log Z / n averages {evidence:.4f} and −LOO / n "
        f"{loo:.4f} (se {standard_error(loss).max():.4f}), against a cross-entropy of "
        f"{data['entropy'] + data['least_kl']:.4f}.\n\n"
        "With each parameter moved by up to 10%, the optimum's best neighbour has a KL that "
        f"differs by {data['best_neighbour_kl'] - data['least_kl']:+.1e}. Around the fitted values "
        f"some neighbour is better in {data['neighbour_wins'].mean():.0%} of "
        f"{data.sizes['sample']} samples.\n\n"
        f"From best to worst, the evidence ranks the kinds of noise {order(-data['log_evidence'])}"
        f"; LOO {order(-data['elpd_loo'])}; and the true KL {order(data['kl'])}."
    )


def _estimators(data: xr.Dataset) -> Report:
    """How the usual estimators score the rivals, beside auto."""
    runs = xr.Dataset({name: data[f"estimator_{name}"] for name in ("value", "se", "reliable")})
    runs["error"] = runs["value"] - data["log_evidence"]
    picks, worst = runs["value"].idxmax("noise"), abs(runs["error"]).max("noise")
    sentences = (
        f"{name} picks {picks.loc[name].item()}, is off by up to {worst.loc[name]:.1f} nats, and "
        f"is flagged on {int((~runs['reliable'].sel(estimator=name)).sum())} of the four models."
        for name in runs["estimator"].values
    )
    caption = "The rivals by each estimator, ±2 se. A hollow marker failed a check."
    table = runs.to_dataframe(["estimator", "noise"])
    return Report(
        finding=" ".join(sentences),
        plots=[Plot("estimators", figures.estimators(data), caption)],
        tables=[Table("estimators", table, "Each estimator's score, and its error against auto.")],
    )


def _checks(results: Results) -> list[Plot]:
    """ArviZ's predictive checks of the normal line, and of the rival with the most evidence."""
    plots, x = [], results.data["x"].values
    for noise in ("normal", str(results.data["log_evidence"][1:].to_series().idxmax())):
        idata, title = results.posteriors[noise], f"{noise.capitalize()} noise"
        density = _titled(compat.predictive_figure(idata, SIZE), title, "y", "Density")
        caption = f"The density of the observed y (black) among those simulated with {noise} noise."
        plots.append(Plot(f"predictive_{noise}", density, caption))
        for name, rows, keep in (
            ("all", "all rows", np.arange(len(x))),
            ("right", "the fifth of rows with the largest x", np.argsort(x)[-len(x) // 5 :]),
        ):
            groups = compat.groups(idata).items()
            part = {k: v.isel(observation=keep, missing_dims="ignore") for k, v in groups}
            pit = compat.loo_pit_figure(compat.container(part), SIZE)
            plots.append(
                Plot(
                    f"loo_pit_{noise}_{name}",
                    _titled(pit, f"{title}, {rows}", "LOO-PIT", "ECDF − uniform"),
                    f"The predictive quantile of each left-out y with {noise} noise, over {rows}. "
                    "The true model would stay near zero for any choice of rows by x.",
                )
            )
    return plots


def _titled(figure: Figure, title: str, xlabel: str, ylabel: str) -> Figure:
    """One of ArviZ's figures, labelled and taken back from pyplot."""
    figure.axes[0].set(title=title, xlabel=xlabel, ylabel=ylabel)
    figure.axes[0].set_ylim(*np.multiply(figure.axes[0].get_ylim(), 1.08))
    figure.set_layout_engine("constrained")
    plt.close(figure)
    return figure
