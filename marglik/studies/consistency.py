"""How fast a model that contains the truth approaches it.

With k parameters the expected KL divergence tends to k/(2n), for the maximum-likelihood fit and
for the posterior predictive alike. They differ at small n, where the fit is overconfident.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import digamma

from marglik import compat
from marglik.compat import Array
from marglik.divergence import LinearGaussian, conditional_kl, posterior_predictive
from marglik.models import noisy_line
from marglik.plots.style import GREY, INK, new_figure
from marglik.report.chains import chain_diagnostics
from marglik.studies._lines import PRIORS, Posterior, log_line, maximum_likelihood
from marglik.studies._predictions import nuts_groups
from marglik.studies._replicates import plot_mean, standard_error
from marglik.studies._wording import BARS
from marglik.study import Plot, Report, Results, Settings, Study, Table

TRUTH = LinearGaussian(slope=1.0, intercept=-0.5, sd=0.4)
SIZES = (10, 30, 100, 300, 1000, 3000)
N_NODES = 32
FITS = ["plug-in", "posterior predictive"]


def expected_plug_in_kl(x: Array) -> float:
    """The maximum-likelihood fit's mean KL: exact over the noise, averaged over the rows of `x`."""
    n = x.shape[1]
    leverage = np.mean(1 + (1 / 12 + (x.mean(axis=1) - 0.5) ** 2) / x.var(axis=1)) / n
    log_variance = digamma((n - 2) / 2) + np.log(2 / n)
    return float(log_variance + n * (1 + leverage) / (n - 4) - 1) / 2


def compute(settings: Settings) -> Results:
    """Fit every replicate in closed form, and the first of the smallest size through PyMC too."""
    replicates, rows = 100 if settings.quick else 2000, []
    for n in SIZES:
        settings.progress(f"fitting samples of {n:,} points")
        x, y = np.reshape(TRUTH.sample(replicates * n, settings.rng(n)), (2, replicates, n))
        fits = log_line(maximum_likelihood(x, y)), Posterior.of(x, y).log_predictive
        kl = [conditional_kl(TRUTH, log_q, n_nodes=N_NODES).value for log_q in fits]
        row = {"kl": (("fit", "replicate"), kl), "expected": expected_plug_in_kl(x)}
        rows.append(xr.Dataset(row, {"n": n, "fit": FITS}))
        if n == SIZES[0]:
            model = noisy_line(x[0], y[0], **PRIORS)
            idata = compat.container(nuts_groups(model, settings.rng("draws")))
            log_q = posterior_predictive(model, idata, max_draws=2000)
            through_pymc = conditional_kl(TRUTH, log_q, n_nodes=N_NODES).value
    data = xr.concat(rows, "n").assign(through_pymc=through_pymc)
    return Results(data.assign_attrs(replicates=replicates, **PRIORS), {"first_replicate": idata})


def _figure(data: xr.Dataset) -> Figure:
    figure, axes = new_figure(1, 2)
    n = data["n"]
    for ax, unit in zip(axes, (xr.ones_like(n), 1.5 / n), strict=True):
        ax.plot(n, 1.5 / n / unit, color=GREY, linestyle="--", label="3/(2n)")
        ax.plot(n, data["expected"] / unit, color=INK, linewidth=0.8, label="plug-in, in theory")
        for fit, marker in zip(FITS, "os", strict=True):
            plot_mean(ax, data["kl"].sel(fit=fit) / unit, fit, marker=marker, linestyle="")
        ax.set(xscale="log", xlabel="Observations, n")
    axes[0].set(yscale="log", ylabel="Mean KL divergence (nats)")
    axes[1].set(ylabel="Mean KL divergence ÷ 3/(2n)")
    axes[1].legend()
    return figure


def report(results: Results) -> Report:
    """The mean divergences beside the theory."""
    data = results.data
    mean, se = data["kl"].mean("replicate"), standard_error(data["kl"])
    table = pd.DataFrame({"3/(2n)": 1.5 / data["n"], "theory": data["expected"]}, data["n"].values)
    for fit in FITS:
        table[fit], table[f"{fit} se"] = mean.sel(fit=fit), se.sel(fit=fit)
    ratio = (mean * data["n"] / 1.5).values
    return Report(
        finding="A straight line with three parameters is fitted to n points from a true line. In "
        "theory, its mean Kullback–Leibler (KL) divergence from the truth tends to 3/(2n). The "
        "plug-in fit predicts with the maximum-likelihood parameters, and the posterior predictive "
        "averages over the posterior. "
        f"At n = {SIZES[-1]:,} the mean divergence is {ratio[-1, 0]:.2f} times 3/(2n) for the "
        f"plug-in fit and {ratio[-1, 1]:.2f} times for the posterior predictive. At n = {SIZES[0]} "
        f"these factors are {ratio[0, 0]:.2f} and {ratio[0, 1]:.2f}.",
        plots=[
            Plot(
                "rate",
                _figure(data),
                "The left panel shows the KL divergence from the true distribution of y given x, "
                f"averaged over {data.sizes['replicate']:,} samples. The right panel divides it by "
                f"3/(2n). Both fits see the same samples. {BARS}",
            )
        ],
        tables=[
            Table(
                "divergences",
                1000 * table.rename_axis("n"),
                "The table gives the mean Kullback–Leibler divergence from the truth and its "
                "standard error (se), in thousandths of a nat.",
                {"theory": "plug-in, in theory"},
            )
        ],
        diagnostics=[
            "As a check, the divergence of the posterior predictive is computed in two ways for "
            f"the first sample of {SIZES[0]} points. The closed form gives "
            f"{data['kl'][0, 1, 0]:.4f} nats, and the PyMC model averaged over its posterior draws "
            f"gives {data['through_pymc']:.4f}.",
            *chain_diagnostics(results.posteriors, "first_replicate"),
        ],
    )


STUDY = Study(
    "consistency", "How fast does a model that contains the truth approach it?", compute, report
)

if __name__ == "__main__":
    STUDY.main()
