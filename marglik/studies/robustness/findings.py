"""Accuracy against each kind of damage."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, PALETTE, literal, method_style, new_figure
from marglik.report.chains import weight_diagnostics
from marglik.studies._networks import at_edge
from marglik.studies._replicates import plot_mean
from marglik.studies._runs import listed
from marglik.studies._wording import HEADINGS
from marglik.studies.robustness.computation import CHOOSERS, RULES, UNREGULARISED
from marglik.study import Plot, Report, Results, Table

NOISE_SD, SHARE = 0.5, 0.9  # where the table reads the curves
LOOKS = {name: method_style(method) for name, method in CHOOSERS.items()}
LOOKS[UNREGULARISED] = {"color": INK, "marker": "s"}
BARS = (
    "Each marker is the mean over repeated fits, with a bar of ±2 standard errors. The bars leave "
    "out the error from having only one test set."
)
# What the findings call each network, and each of the `RULES`.
NETWORKS = {
    "evidence": "for the evidence's choice",
    "cross-validation": "for cross-validation's choice",
    UNREGULARISED: "with no regularisation",
}
PRUNED = {
    "signal-to-noise": "those with the smallest signal-to-noise ratio",
    "magnitude": "the smallest weights",
    "random": "chosen at random",
}


def report(results: Results) -> Report:
    """The two figures, and each network's accuracy at one level of each damage."""
    data = results.data
    noisy, pruned = data["noisy"].mean("replicate"), data["pruned"].mean("replicate")
    table = data["chosen_sd"].to_dataframe("prior_sd")
    table["undamaged"], table["noisy"] = noisy.sel(noise_sd=0), noisy.sel(noise_sd=NOISE_SD)
    for rule in RULES:
        table[rule] = pruned.sel(rule=rule, share=SHARE)

    grid, sds = data["prior_sd"].values, table["prior_sd"]
    by_evidence, by_folds = (f"{sds[name]:g}{at_edge(sds[name], grid)}" for name in CHOOSERS)
    remarks = ""
    if sds[list(CHOOSERS)].nunique() == 1:
        remarks += " The two choices therefore give the same network."
    if not data["reliable"].sel(chooser="evidence").all():
        remarks += " The estimate of the evidence failed a check."

    def accuracies(column: str) -> str:
        values = table[column].dropna().items()
        return listed(f"{value:.1%} {NETWORKS[str(name)]}" for name, value in values)

    rules = " ".join(
        f"If they are {PRUNED[rule]}, the accuracy is {accuracies(rule)}." for rule in RULES
    )
    sweeps = data[["value", "se", "reliable", "cpu_seconds"]].to_dataframe(["chooser", "prior_sd"])
    return Report(
        finding=(
            f"A network classifies images from {data.attrs['images']}. The evidence chooses a "
            f"prior standard deviation (sd) of {by_evidence} for its weights, and cross-validation "
            f"chooses {by_folds}.{remarks} The test accuracy is {accuracies('undamaged')}. When "
            f"noise of sd {NOISE_SD} is added to the pixels, the accuracy is "
            f"{accuracies('noisy')}.\n\n"
            f"Pruning sets {SHARE:.0%} of the weights to zero. {rules} The finite test set gives "
            f"each accuracy a standard error of up to {0.5 / np.sqrt(data.attrs['n_test']):.1%}."
        ),
        plots=[
            Plot("noise", _noise(data), f"Gaussian noise is added to every test pixel. {BARS}"),
            Plot(
                "pruning",
                _pruning(data),
                "Weights and biases are set to zero in the order that each rule gives, with no "
                "retraining. A weight's signal-to-noise ratio is the size of its posterior mean "
                "divided by its posterior sd. The network with no regularisation has no posterior, "
                f"and so no such ratio. {BARS}",
            ),
        ],
        tables=[
            Table(
                "accuracies",
                table,
                "Each network's test accuracy is measured at its mean weights. It is given for the "
                f"undamaged network, for pixel noise with a standard deviation (sd) of {NOISE_SD}, "
                f"and with {SHARE:.0%} of the weights pruned by each of three rules.",
                HEADINGS | {"network": "chosen by", "noisy": "with noise"},
            )
        ],
        diagnostics=[
            *weight_diagnostics(results.posteriors),
            Table(
                "sweeps",
                sweeps,
                "These scores, in nats, chose the prior sd. The evidence is given by "
                f"{data.attrs['evidence_by']}. The fits by automatic differentiation variational "
                "inference (ADVI) stop after a fixed number of steps, even if they have not "
                "converged.",
                HEADINGS | {"chooser": "criterion"},
            ),
        ],
    )


def _label(network: xr.Dataset) -> str:
    name, sd = network["network"].item(), float(network["chosen_sd"])
    return name.capitalize() if np.isinf(sd) else f"By {name}: prior sd {sd:g}"


def _title(figure: Figure, data: xr.Dataset) -> Figure:
    figure.suptitle(f"{literal(data.attrs['images'])}; {data.attrs['hidden']} hidden units")
    return figure


def _noise(data: xr.Dataset) -> Figure:
    figure, ax = new_figure()
    for name, look in LOOKS.items():
        network = data.sel(network=name)
        plot_mean(ax, network["noisy"], _label(network), **look)
    ax.set(xlabel="Sd of the noise (a pixel runs from 0 to 1)", ylabel="Test accuracy")
    ax.legend(loc="lower left")
    return _title(figure, data)


def _pruning(data: xr.Dataset) -> Figure:
    figure, axes = new_figure(1, len(LOOKS), height=3.2, sharey=True)
    for ax, name in zip(axes, LOOKS, strict=True):
        network = data.sel(network=name)
        kept = network["pruned"].assign_coords(share=100 * (1 - data["share"]))
        for curve, color, marker in zip(
            kept.transpose("rule", ...), (*PALETTE[:2], GREY), "os^", strict=True
        ):
            plot_mean(ax, curve, curve["rule"].item(), color=color, marker=marker)
        ax.set(title=_label(network), xlabel="Weights pruned (%)", xscale="log", xlim=(120, 1.6))
        ax.set_xticks([100, 50, 20, 10, 5, 2], ["0", "50", "80", "90", "95", "98"])
        ax.set_xticks([], minor=True)
    axes[0].set(ylabel="Test accuracy", ylim=(0, 1))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return _title(figure, data)
