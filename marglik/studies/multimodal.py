"""What a single Gaussian misses of a skewed or two-moded posterior."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

from marglik import compat
from marglik.estimation import estimate
from marglik.frontend import Target
from marglik.plots.style import INK, PALE, method_style, new_figure, plot_method
from marglik.studies._wording import BARS, HEADINGS, HOLLOW, explained
from marglik.study import Plot, Report, Results, Settings, Study, Table

PRIOR_SD = 5.0
GRID = np.linspace(-7, 7, 701)
BINS = np.arange(-7.1, 7.2, 0.2)
ELSEWHERE = "advi, other start"

# Weights, means and sds of each mixture, and the mean and sd of ADVI's other start.
MIXTURES = {
    "Two equal modes": ((0.5, 0.5), (-3.0, 3.0), (1.0, 1.0)),
    "A tall mode and a heavy one": ((0.3, 0.7), (-2.0, 2.0), (0.1, 1.0)),
}
OTHER_STARTS = {
    "Skewed": (-4.0, 1.0),
    "Two equal modes": (0.0, 3.0),
    "A tall mode and a heavy one": (-2.0, 0.1),
}


def _model(case: str) -> pm.Model:
    """A model whose posterior is the case's density and whose evidence is exactly 1."""
    with pm.Model(model=None) as model:
        w = pm.Normal("w", 0, PRIOR_SD)
        if case in MIXTURES:
            weights, means, sds = MIXTURES[case]
            log_density = pm.logp(pm.NormalMixture.dist(weights, means, sds), w)
        else:
            log_density = w - pm.math.exp(w)  # the log of an exponential variable
        pm.Potential("likelihood", log_density - pm.logp(pm.Normal.dist(0, PRIOR_SD), w))
    return model


def compute(settings: Settings) -> Results:
    """Run each method on each density. The study is small enough to have no quick form."""
    cases, draws = zip(
        *settings.cells(_case, OTHER_STARTS, described_as="every method on the posterior '{}'"),
        strict=True,
    )
    names = (case.lower().replace(" ", "_") for case in OTHER_STARTS)
    posteriors = dict(zip(names, map(compat.container, draws), strict=True))
    data = xr.concat(cases, "case").assign_coords(case=list(OTHER_STARTS), w=GRID)
    return Results(data.assign_attrs(prior_sd=PRIOR_SD), posteriors)


def _case(settings: Settings, case: str) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """Every method's run, and the groups of the draws of auto."""
    mean, sd = OTHER_STARTS[case]
    target = Target(_model(case))
    methods: dict[str, dict[str, Any]] = {
        "auto": {},
        "laplace": {"method": "laplace"},
        "advi": {"method": "advi"},
        ELSEWHERE: {"method": "advi", "initvals": {"w": mean}, "initial_sd": sd},
    }
    runs, groups = [], {}
    for label, options in methods.items():
        result = estimate(
            target, random_seed=settings.rng(case, label), progressbar=False, **options
        )
        groups[label] = compat.groups(result.idata)
        draws = groups[label]["posterior"]["w"].to_numpy().ravel()
        run = {
            "error": result.value,
            "se": result.se or np.nan,
            "kind": result.kind,
            "reliable": result.reliable,
            "mean": draws.mean(),
            "sd": draws.std(),
            "histogram": ("bin", np.histogram(draws, BINS)[0] / len(draws) / np.diff(BINS)),
        }
        runs.append(xr.Dataset(run, {"method": label}))
    density = np.exp(np.add(*target.log_densities(GRID[:, None])))
    return xr.concat(runs, "method").assign(density=("w", density)), groups["auto"]


def _figure(data: xr.Dataset) -> Figure:
    figure, axes = new_figure(2, 3, height=4.6, height_ratios=(2, 1))
    for (top, bottom), case in zip(axes.T, data["case"].values, strict=True):
        one = data.sel(case=case)
        top.fill_between(GRID, one["density"], color=PALE, label="true density")
        colour = method_style("auto")["color"]
        top.stairs(one["histogram"].sel({"method": "auto"}), BINS, color=colour, label="auto")
        for place, name in enumerate(data["method"].values):
            run, style = one.sel({"method": name}), method_style(name)
            if name == ELSEWHERE:
                style |= {"linestyle": ":", "marker": "D"}
            if name != "auto":
                fitted = stats.norm.pdf(GRID, run["mean"], run["sd"])
                top.plot(GRID, fitted, **style | {"marker": ""}, label=name)
            marks = {"se": [run["se"]], "reliable": [run["reliable"]], **style}
            plot_method(bottom, [place], [run["error"]], name, **marks)
        ceiling = 1.15 * one["density"].max() if case.startswith("A tall") else 0.5
        top.set(title=case, xlabel="w", xlim=(-6.5, 6.5), ylim=(0, ceiling))
        bottom.axhline(0, color=INK, linewidth=0.6)
        bottom.set(xlim=(-0.5, 3.5), ylim=(1.15 * data["error"].min(), 0.15))
        bottom.set_xticks(range(4), [name.replace(", ", ",\n") for name in data["method"].values])
    axes[0, 0].set_ylabel("Posterior density")
    axes[1, 0].set_ylabel("Error in log Z (nats)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def report(results: Results) -> Report:
    """The fitted densities over the true ones, and the errors."""
    data = results.data
    error = data["error"]
    sentences = [
        f"In the case '{case}', the error is {error.loc[case, 'laplace']:.2f} nats for laplace and "
        f"{error.loc[case, 'advi']:.2f} for advi. From another starting point, the error of advi "
        f"is {error.loc[case, ELSEWHERE]:.2f}."
        for case in data["case"].values
    ]
    columns = ["error", "se", "kind", "reliable"]
    return Report(
        finding="The default method, auto, is within "
        f"{abs(error.loc[{'method': 'auto'}]).max():.3f} nats of the true log evidence on all "
        "three posteriors. Two other methods each fit a single Gaussian. "
        f"{explained(['laplace', 'advi'])}\n\n{' '.join(sentences)}",
        plots=[
            Plot(
                "densities",
                _figure(data),
                "The upper panels show each true posterior, a histogram of the draws of auto, and "
                "the Gaussians that match the draws of the other methods. The tallest Gaussian is "
                f"cut off. The lower panels show each method's error in the log evidence. {BARS} "
                f"{HOLLOW}",
            )
        ],
        tables=[
            Table(
                "errors",
                data[columns].to_dataframe(["case", "method"]),
                "Each error is the estimate minus the true log evidence, in nats.",
                HEADINGS,
            )
        ],
        diagnostics=[
            Table(
                f"draws_{name}",
                compat.arviz().summary(idata, kind="stats", round_to="none"),
                f"This is ArviZ's summary of the draws of auto in posteriors/{name}.nc. The draws "
                "come from importance resampling, so there are no Markov chains to diagnose.",
            )
            for name, idata in results.posteriors.items()
        ],
    )


STUDY = Study(
    "multimodal",
    "How much evidence does one Gaussian miss if the posterior is skewed or has two modes?",
    compute,
    report,
    split=True,
)

if __name__ == "__main__":
    STUDY.main()
