"""Accuracy against each kind of damage."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, PALETTE, literal, method_style, new_figure
from marglik.report.chains import weight_diagnostics
from marglik.studies._networks import at_edge
from marglik.studies._replicates import plot_mean
from marglik.studies.robustness.computation import CHOOSERS, RULES, UNREGULARISED
from marglik.study import Plot, Report, Results, Table

NOISE_SD, SHARE = 0.5, 0.9  # where the table reads the curves
LOOKS = {name: method_style(method) for name, method in CHOOSERS.items()}
LOOKS[UNREGULARISED] = {"color": INK, "marker": "s"}
BARS = "Means over refits, ±2 se; the bars leave out the error from having one test set."


def report(results: Results) -> Report:
    """The two figures, and each network's accuracy at one level of each damage."""
    data = results.data
    noisy, pruned = data["noisy"].mean("replicate"), data["pruned"].mean("replicate")
    table = data["chosen_sd"].to_dataframe("prior_sd")
    table["undamaged"], table["noisy"] = noisy.sel(noise_sd=0), noisy.sel(noise_sd=NOISE_SD)
    for rule in RULES:
        table[rule] = pruned.sel(rule=rule, share=SHARE)

    grid, sds = data["prior_sd"].values, table["prior_sd"]
    choices = " and ".join(f"{n} chooses {sds[n]:g}{at_edge(sds[n], grid)}" for n in CHOOSERS)
    same = " So the two share their networks." if sds[list(CHOOSERS)].nunique() == 1 else ""
    if not data["reliable"].sel(chooser="evidence").all():
        same += " The evidence failed a check."

    def listed(column: str) -> str:
        return ", ".join(f"{value:.1%} ({name})" for name, value in table[column].dropna().items())

    rules = " ".join(f"By the {rule} rule: {listed(rule)}." for rule in RULES)
    sweeps = data[["value", "se", "reliable", "cpu_seconds"]].to_dataframe(["chooser", "prior_sd"])
    return Report(
        finding=(
            f"{data.attrs['images']}. For the prior sd, {choices}.{same} Test accuracy is "
            f"{listed('undamaged')}. With pixel noise of sd {NOISE_SD} it is {listed('noisy')}.\n\n"
            f"Accuracy with {SHARE:.0%} of the weights pruned. {rules} An accuracy has a standard "
            f"error of up to {0.5 / np.sqrt(data.attrs['n_test']):.1%} from the test set."
        ),
        plots=[
            Plot("noise", _noise(data), f"Gaussian noise is added to every test pixel. {BARS}"),
            Plot(
                "pruning",
                _pruning(data),
                "Weights and biases are set to zero, least first, with no retraining. A network "
                f"with no prior has no sd, and so no signal-to-noise ratio. {BARS}",
            ),
        ],
        tables=[
            Table(
                "accuracies",
                table,
                f"Test accuracy of the mean weights: undamaged, with noise of sd {NOISE_SD}, and "
                f"with {SHARE:.0%} pruned by each rule.",
            )
        ],
        diagnostics=[
            *weight_diagnostics(results.posteriors),
            Table(
                "sweeps",
                sweeps,
                f"The sweeps that chose, in nats. The evidence is given by "
                f"{data.attrs['evidence_by']}. ADVI's fits are cut short.",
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
