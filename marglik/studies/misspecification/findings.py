"""The report of the misspecification study."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik import compat
from marglik.plots.style import WIDTH
from marglik.report.chains import PIT_XLABEL, PIT_YLABEL
from marglik.studies._lines import PARAMETERS
from marglik.studies._replicates import standard_error
from marglik.studies._runs import listed
from marglik.studies._wording import BARS, HEADINGS, HOLLOW, explained
from marglik.studies.misspecification import figures
from marglik.study import Plot, Report, Results, Table

RIVAL_COLUMNS = ["log_evidence", "se", "elpd_loo", "elpd_gain_se", "kl"]
SIZE = (WIDTH, 2.4)
TABLE_HEADINGS = {
    **HEADINGS,
    "log_evidence": "log evidence",
    "elpd_loo": "LOO",
    "elpd_gain_se": "standard error of LOO gain",
    "kl": "KL divergence",
    "evidence_reliable": "evidence passed checks",
    "loo_reliable": "LOO passed checks",
    "optimum": "best value",
    "sandwich_ratio": "sandwich sd / posterior sd",
    "credible_coverage": "credible coverage",
    "sandwich_coverage": "sandwich coverage",
}
# What the findings call each kind of noise.
NOISES = {
    "normal": "normal noise",
    "student_t": "Student-t noise",
    "varying": "noise that varies with x",
    "mixture": "a mixture of two lines",
}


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
        finding=f"{_finding(data)}\n\n{compared.finding}".strip(),
        plots=[
            Plot(
                "limit",
                figures.limit(data),
                "The upper row shows a sample with the line of smallest KL divergence, and "
                "contours of the divergence around that line's parameters. The lower row shows the "
                "maximum-likelihood fit and the posterior as one sample grows.",
            ),
            Plot(
                "scores",
                figures.scores(data),
                "The left panel shows minus each score per observation, averaged over "
                f"{data.sizes['replicate']} samples. The right panel shows each rival model's gain "
                f"over the line with normal noise, on one sample. {BARS} On the right, the error "
                "of log Z is its Monte Carlo error alone, and the error of LOO is taken over "
                f"possible data sets. {HOLLOW}",
            ),
            *compared.plots,
            Plot(
                "coverage",
                figures.coverage(data),
                f"Coverage is the share of {int(data['trials']):,} samples in which an interval "
                f"contains the parameter value of smallest KL divergence. {BARS} A sandwich "
                "interval takes its width from the residuals, and does not assume that the model "
                "is right. The dashed line is the coverage that theory predicts for the credible "
                "interval in large samples.",
            ),
            *_checks(results),
        ],
        tables=[
            Table(
                "rivals",
                rivals,
                "Four models, which differ in their noise, are scored on one sample, in nats. LOO "
                "is the leave-one-out score, and its gain is measured against normal noise. The "
                "Kullback–Leibler (KL) divergence is that of the posterior predictive from the "
                "truth.",
                TABLE_HEADINGS,
            ),
            Table(
                "intervals",
                intervals,
                "The best value of a parameter has the smallest KL divergence. In large samples, "
                "the sandwich standard deviation (sd) is the true scatter of the fit around that "
                f"value. Coverage is the share of {data.attrs['level']:.0%} intervals that contain "
                f"the best value, at n = {int(data['size'][-1]):,}.",
                TABLE_HEADINGS,
            ),
            *compared.tables,
        ],
        diagnostics=[
            "The KL divergences come from numerical integration on a grid. A coarser grid changes "
            f"none of the four models' divergences by more than {data['kl_grid_error'].max():.0e}."
        ],
    )


def _finding(data: xr.Dataset) -> str:
    def order(values: xr.DataArray) -> str:
        return listed(NOISES[noise] for noise in values.sortby(values)["noise"].values)

    def parameters(values: xr.DataArray, digits: int) -> str:
        pairs = zip(PARAMETERS, values.values, strict=True)
        return listed(f"{name} {value:.{digits}f}" for name, value in pairs)

    def ranking(values: xr.DataArray) -> str:
        is_same = order(values) == order(-data["log_evidence"])
        return "in the same order as the evidence" if is_same else f"as {order(values)}"

    loss = data["loss"].isel(n=-1)
    evidence, loo = loss.mean("replicate").values
    return (
        "A straight line with normal noise is fitted to data from a mixture of two Gaussians, so "
        "the model is wrong. Its smallest possible Kullback–Leibler (KL) divergence from the true "
        f"distribution of y given x is {data['least_kl']:.6f} nats. That best line has "
        f"{parameters(data['optimum'], 6)}, where sd is the standard deviation of the noise. A fit "
        f"to n = {int(data['n'][-1]):,} points gives {parameters(data['fitted'][-1], 4)}.\n\n"
        f"At that sample size, minus the log evidence averages {evidence:.4f} nats per point. "
        f"Minus the score of leave-one-out cross-validation (LOO) averages {loo:.4f}. Both "
        f"averages have a standard error of at most {standard_error(loss).max():.4f}. Their limit "
        "in theory is the best line's cross-entropy, which is "
        f"{data['entropy'] + data['least_kl']:.4f}.\n\n"
        "As a check, each parameter is moved by up to 10% to give neighbouring lines. Around the "
        "best line, the best neighbour changes the divergence by "
        f"{data['best_neighbour_kl'] - data['least_kl']:+.1e} nats. Around a fitted line, some "
        f"neighbour is closer to the truth in {data['neighbour_wins'].mean():.0%} of "
        f"{data.sizes['sample']} samples.\n\n"
        "The line is also compared with three rival models. From best to worst, the evidence ranks "
        f"the four as {order(-data['log_evidence'])}. LOO ranks them {ranking(-data['elpd_loo'])}. "
        f"The true KL divergence ranks them {ranking(data['kl'])}."
    )


def _estimators(data: xr.Dataset) -> Report:
    """How the usual estimators score the rivals, beside auto."""
    runs = xr.Dataset({name: data[f"estimator_{name}"] for name in ("value", "se", "reliable")})
    runs["error"] = runs["value"] - data["log_evidence"]
    picks, worst = runs["value"].idxmax("noise"), abs(runs["error"]).max("noise")
    sentences = (
        f"The method {name} picks {NOISES[picks.loc[name].item()]}, differs from auto by up to "
        f"{worst.loc[name]:.1f} nats, and is flagged on "
        f"{int((~runs['reliable'].sel(estimator=name)).sum()) or 'none'} of the four models."
        for name in runs["estimator"].values
    )
    caption = (
        "The left panel shows each model's gain in log evidence over normal noise, according to "
        f"each estimator. The right panel shows each estimate minus that of auto. {BARS} {HOLLOW}"
    )
    table = runs.to_dataframe(["estimator", "noise"])
    return Report(
        finding=" ".join(
            [
                "Other estimators score the same four models.",
                explained(["auto", *runs["estimator"].values]),
                *sentences,
            ]
        ),
        plots=[Plot("estimators", figures.estimators(data), caption)],
        tables=[
            Table(
                "estimators",
                table,
                "The value is an estimate of the log evidence, in nats. The error is that value "
                "minus the estimate of the default method, auto.",
                HEADINGS,
            )
        ],
    )


def _checks(results: Results) -> list[Plot]:
    """ArviZ's predictive checks of the normal line, and of the rival with the most evidence."""
    plots, x = [], results.data["x"].values
    for noise in ("normal", str(results.data["log_evidence"][1:].to_series().idxmax())):
        idata, title = results.posteriors[noise], f"{noise.capitalize()} noise"
        density = _titled(compat.predictive_figure(idata, SIZE), title, "y", "Density")
        caption = (
            "The black curve is the density of the observed y. The other curves are the densities "
            f"of data sets simulated from the model with {NOISES[noise]}."
        )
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
                    _titled(pit, f"{title}, {rows}", PIT_XLABEL, PIT_YLABEL),
                    "The leave-one-out probability integral transform (LOO-PIT) is the quantile of "
                    "each y in its prediction from the other rows. The curve is the share of rows "
                    "whose quantile is below q, minus q. It is drawn for the "
                    f"model with {NOISES[noise]}, over {rows}. The true model's curve would stay "
                    "near zero for any choice of rows by x.",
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
