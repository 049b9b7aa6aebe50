"""What a description is spent on, and how close NML is to an evidence."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik.compat import Array
from marglik.estimation import estimate
from marglik.models import beta_bernoulli, polynomial
from marglik.plots.style import GREY, INK, PALE, PALETTE, method_style, new_figure
from marglik.studies._runs import listed
from marglik.study import Plot, Report, Results, Settings, Study, Table

N, NOISE_SD, CUBIC = 60, 0.5, (0.5, -1.0, 1.5, 3.0)
DEGREES = np.arange(10)
MAX_SIGNAL = 4.0
REGRESSION_CODES: dict[str, dict[str, Any]] = {
    "nml": {"max_signal": MAX_SIGNAL},
    "two_part": {"max_signal": MAX_SIGNAL},
    "prequential": {},
    "rnml": {},
}
COIN_CODES = ["nml", "jeffreys", "two_part"]
TOSSES = 100
NAMES = {
    "nml": "NML",
    "rnml": "RNML",
    "jeffreys": "Jeffreys",
    "two_part": "Two-part",
    "prequential": "Prequential",
}
# What the findings call each code.
IN_WORDS = {
    "NML": "normalised maximum likelihood (NML)",
    "RNML": "renormalised NML (RNML)",
    "Two-part": "the two-part code",
    "Prequential": "the prequential code",
}


def compute(settings: Settings) -> Results:
    by_degree = _by_degree(settings)
    (coins,) = settings.cells(
        _coins, [4 if settings.quick else 6], described_as="the codes for coin tosses"
    )
    attrs = {"n": N, "noise_sd": NOISE_SD, "coefficients": CUBIC, "max_signal": MAX_SIGNAL}
    return Results(by_degree.merge(coins).assign_attrs(attrs))


def _costs(model: pm.Model, code: str, **limits: Any) -> tuple[float, float]:
    details = estimate(model, "mdl", code=code, progressbar=False, **limits).details
    return float(details["parameter_cost"]), float(details["data_cost"])


def _degree(settings: Settings, degree: int) -> Array:
    """The two costs of each data set under each code."""
    x = np.linspace(-1, 1, N)
    noise = settings.rng("noise").normal(0, NOISE_SD, (10 if settings.quick else 200, N))
    costs = np.empty((2, len(noise), len(REGRESSION_CODES)))
    known = polynomial(x, x, degree, basis="orthogonal", noise=NOISE_SD)
    unknown = polynomial(x, x, degree, basis="orthogonal")
    for i, y in enumerate(np.polynomial.polynomial.polyval(x, CUBIC) + noise):
        for j, (code, limits) in enumerate(REGRESSION_CODES.items()):
            model = unknown if code == "rnml" else known
            pm.set_data({"y_obs": y}, model=model)
            costs[:, i, j] = _costs(model, code, **limits)
    return costs


def _by_degree(settings: Settings) -> xr.Dataset:
    costs = np.stack(
        settings.cells(
            _degree, DEGREES.tolist(), described_as="the codes for the polynomial of degree {}"
        ),
        axis=-1,
    )
    dims = ("replicate", "code", "degree")
    return xr.Dataset(
        {
            # The probabilities 1/((k + 1)(k + 2)) sum to 1 over all degrees k.
            "model_cost": ("degree", np.log((DEGREES + 1) * (DEGREES + 2))),
            "parameter_cost": (dims, costs[0]),
            "data_cost": (dims, costs[1]),
        },
        {"code": list(REGRESSION_CODES), "degree": DEGREES},
    )


def _coins(settings: Settings, largest: int) -> xr.Dataset:
    model = beta_bernoulli([0])

    def lengths(n: int, ones: int, codes: list[str]) -> list[float]:
        pm.set_data({"y_obs": (np.arange(n) < ones).astype(int)}, model=model)
        return [sum(_costs(model, code)) for code in codes]

    sizes = [n for power in range(1, largest + 1) for n in (10**power, 3 * 10**power)][:-1]
    cases = {"30% ones": lambda n: 3 * n // 10, "a single one": lambda n: 1, "no ones": lambda n: 0}
    pairs = [[lengths(n, ones(n), ["nml", "jeffreys"]) for n in sizes] for ones in cases.values()]
    regrets = [
        np.array(lengths(TOSSES, ones, COIN_CODES)) - _costs(model, "nml")[1]
        for ones in range(TOSSES + 1)
    ]
    return xr.Dataset(
        {
            "gap": (("sequence", "tosses"), np.diff(pairs)[..., 0]),
            "regret": (("ones", "coin_code"), regrets),
        },
        {
            "sequence": list(cases),
            "tosses": sizes,
            "ones": np.arange(TOSSES + 1),
            "coin_code": COIN_CODES,
        },
    )


def report(results: Results) -> Report:
    data = results.data
    data = data.assign(length=data["parameter_cost"] + data["data_cost"] + data["model_cost"])
    first, choices = data.isel(replicate=0), _choices(data)
    parts = first[["model_cost", "parameter_cost", "data_cost", "length"]]
    gaps = data["gap"].to_pandas().T
    worst = data["regret"].max("ones").to_series()
    chosen = listed(
        f"{k} under {IN_WORDS[str(code)]}" for code, k in choices["degree chosen"].items()
    )
    shares = choices["share choosing the cubic"]
    finding = (
        "The minimum description length principle prefers the model whose code describes the data "
        f"most briefly. On {N} points from a cubic, the polynomial degree with the shortest "
        f"description is {chosen}. Over {data.sizes['replicate']} data sets, the codes choose the "
        f"cubic {shares.min():.1%} to {shares.max():.1%} of the time.\n\n"
        "For coin tosses, the length of the Jeffreys code is minus the log evidence under "
        f"Jeffreys' prior. After {gaps.index[-1]:,} tosses of which 30% are ones, that length "
        f"minus the length of NML is {gaps['30% ones'].iloc[-1]:+.4f} nats. With no ones the "
        f"difference is {gaps['no ones'].iloc[-1]:+.4f}, and in theory it tends to ½ log 2 = "
        f"{np.log(2) / 2:.4f}.\n\n"
        "A code's regret is the length that it spends beyond minus the log likelihood of the "
        f"best-fitting coin. In {TOSSES} tosses the worst regret is {worst['nml']:.2f} nats for "
        f"NML, {worst['jeffreys']:.2f} for the Jeffreys code and {worst['two_part']:.2f} for the "
        "two-part code."
    )
    return Report(
        finding=finding,
        plots=[_plot_degrees(first), _plot_coins(data)],
        tables=[
            Table(
                "lengths",
                parts.to_dataframe(["code", "degree"]),
                "The code length of the first data set is the sum of three costs, in nats. The "
                "code nml is normalised maximum likelihood (NML), and rnml is its renormalised "
                "form, whose length omits a constant.",
                {
                    "model_cost": "cost of degree",
                    "parameter_cost": "cost of parameters",
                    "data_cost": "cost of data",
                },
            ),
            Table(
                "choices",
                choices,
                "The table gives the degree that each code chooses on the first data set, and the "
                "share of all data sets on which it chooses the cubic.",
                {"se of the share": "standard error of the share"},
            ),
            Table(
                "gaps",
                gaps,
                "Each entry is the length of the Jeffreys code minus the length of NML, in nats, "
                "for one sequence of coin tosses.",
            ),
        ],
    )


def _choices(data: xr.Dataset) -> pd.DataFrame:
    best = data["length"].idxmin("degree").astype(int).to_series().unstack().rename(columns=NAMES)
    right = best == len(CUBIC) - 1
    return pd.DataFrame(
        {
            "degree chosen": best.iloc[0],
            "share choosing the cubic": right.mean(),
            "se of the share": right.astype(float).sem(),
        }
    )


def _plot_degrees(first: xr.Dataset) -> Plot:
    codes = [code for code in REGRESSION_CODES if code != "rnml"]
    figure, axes = new_figure(1, len(codes), height=2.9, sharey=True)
    layers = {
        "data_cost": ("Data, given the parameters", PALE),
        "parameter_cost": ("Parameters", PALETTE[0]),
        "model_cost": ("Naming the degree", PALETTE[4]),
    }
    for ax, code in zip(axes, codes, strict=True):
        costs, top = first.sel(code=code), np.zeros(len(DEGREES))
        for name, (label, color) in layers.items():
            ax.bar(DEGREES, costs[name], bottom=top, color=color, label=label)
            top = top + costs[name].values
        ax.axhline(top.min(), color=INK, linewidth=0.6, linestyle=":")
        ax.annotate(
            f"shortest: {top.min():.1f}",
            (top.argmin(), top.min()),
            (-4, 26),
            textcoords="offset points",
            arrowprops={"arrowstyle": "->", "linewidth": 0.8, "relpos": (0.07, 0)},
            fontsize=8,
        )
        ax.set(title=NAMES[code], xlabel="Degree", xticks=DEGREES)
    axes[0].set_ylabel("Code length (nats)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    caption = (
        "Each bar divides the length of one data set into its three costs. The data come from a "
        "cubic with known noise. Writing each value to a finite precision would add the same "
        "amount to every bar."
    )
    return Plot("lengths", figure, caption)


def _plot_coins(data: xr.Dataset) -> Plot:
    figure, (left, right) = new_figure(1, 2)
    for gap, color, marker in zip(data["gap"], PALETTE, "os^", strict=False):
        left.plot(gap["tosses"], gap, color=color, marker=marker, label=gap["sequence"].item())
    for level in (0, np.log(2) / 2):
        left.axhline(level, color=GREY, linewidth=0.6, zorder=0)
    left.text(10, np.log(2) / 2 + 0.005, "½ log 2", color=GREY, va="bottom", fontsize=8)
    left.set(xscale="log", xlabel="Tosses", ylabel="Jeffreys code − NML (nats)")
    left.set_title("The codes agree, except at the boundary")
    left.legend(loc="lower right")
    left.margins(y=0.1)

    lines = {
        "nml": (method_style("mdl")["color"], "-"),
        "jeffreys": (INK, "--"),
        "two_part": (GREY, ":"),
    }
    for code, (color, linestyle) in lines.items():
        regret = data["regret"].sel(coin_code=code)
        right.plot(data["ones"], regret, color=color, linestyle=linestyle, label=NAMES[code])
    right.set(xlabel=f"Ones in {TOSSES} tosses", ylabel="Regret (nats)")
    right.set_title("NML's regret is the same for all data")
    right.set_ylim(top=float(data["regret"].max()) + 0.2)
    right.legend(loc="upper center", ncols=3)
    caption = (
        "The left panel shows the length of the Jeffreys code minus the length of NML, for three "
        "kinds of sequence. The right panel shows each code's regret, which is the length that it "
        "spends beyond the best-fitting coin. All values are exact."
    )
    return Plot("jeffreys", figure, caption)


STUDY = Study(
    "mdl",
    "What makes up a description length, and when does it agree with the evidence?",
    compute,
    report,
    split=True,
)

if __name__ == "__main__":
    STUDY.main()
