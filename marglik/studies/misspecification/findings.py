"""The report of the misspecification study."""

from __future__ import annotations

import matplotlib.pyplot as plt
import xarray as xr

from marglik import compat
from marglik.plots.style import WIDTH
from marglik.studies._lines import PARAMETERS
from marglik.studies._replicates import standard_error
from marglik.studies.misspecification import figures
from marglik.study import Plot, Report, Results, Table

RIVAL_COLUMNS = ["log_evidence", "se", "elpd_loo", "elpd_gain_se", "kl"]


def report(results: Results) -> Report:
    """The limit, the scores, the intervals and ArviZ's checks."""
    data = results.data
    rivals = data[[*RIVAL_COLUMNS, "evidence_reliable", "loo_reliable"]].to_dataframe()
    intervals = data[["optimum", "sandwich_ratio"]].to_dataframe()
    for kind in data["interval"].values:
        intervals[f"{kind}_coverage"] = data["coverage"].sel(interval=kind)[-1]
    return Report(
        finding=_finding(data),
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
            Plot(
                "coverage",
                figures.coverage(data),
                f"Coverage in {int(data['trials']):,} samples of each size, ±2 se. The dashed line "
                "follows from the ratio of the sandwich sd to the posterior's.",
            ),
            *_checks(results, "normal"),
            *_checks(results, str(rivals["log_evidence"][1:].idxmax())),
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


def _checks(results: Results, noise: str) -> list[Plot]:
    """ArviZ's two predictive checks of one model."""
    idata, size = results.posteriors[noise], (WIDTH, 2.6)
    density, pit = compat.predictive_figure(idata, size), compat.loo_pit_figure(idata, size)
    for made_by_pyplot in (density, pit):
        made_by_pyplot.set_layout_engine("constrained")
        plt.close(made_by_pyplot)
    return [
        Plot(
            f"predictive_{noise}",
            density,
            f"The density of the observed y (black) among those simulated with {noise} noise.",
        ),
        Plot(
            f"loo_pit_{noise}",
            pit,
            f"LOO-PIT with {noise} noise: the distribution function of each observation's "
            "predictive quantile, minus the uniform one. A calibrated model stays near zero.",
        ),
    ]
