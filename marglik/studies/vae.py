"""The evidence bound of a variational autoencoder, against its code's length and its prior."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import betaln

from marglik import compat
from marglik.compat import Array
from marglik.datasets import Images
from marglik.estimators.vae import encode
from marglik.models import autoencoder, autoencoder_decode
from marglik.plots.style import INK, PALETTE, literal, new_figure
from marglik.studies import _upgrades
from marglik.studies._networks import MINIBATCHES, at_edge, log_axis, recorded
from marglik.studies._runs import hollow_key, listed, plot_runs, span
from marglik.studies._wording import HEADINGS
from marglik.study import Plot, Report, Results, Settings, Study, Table

HIDDEN, MOST_IMAGES, N_SHOWN = 64, 4000, 12
N_SEEDS = 2
# The draws of the decoder that are saved.
N_SAVED = 20


def compute(settings: Settings) -> Results:
    """One cell for each length of code and seed, which sweeps the prior sd."""
    images, n_steps = _binary(settings), 1500 if settings.quick else 60_000
    lengths, n_seeds = ([2, 8], 1) if settings.quick else ([2, 8, 16, 32], N_SEEDS)
    cells = settings.cells(
        _sweep,
        product(range(n_seeds), lengths),
        described_as="the autoencoder with seed {} and a code of length {}",
        n_steps=n_steps,
    )
    runs, draws = zip(*cells, strict=True)
    by_seed = [runs[i : i + len(lengths)] for i in range(0, len(runs), len(lengths))]
    data = xr.concat([xr.concat(each, "n_latent") for each in by_seed], "seed")
    best = data["value"].mean("seed").argmax(...)
    pictures = data["pictures"].isel(best, drop=True).isel(seed=0)
    # The exact evidence of independent pixels with uniform priors: what no code at all achieves.
    ones, n = images.x.sum(axis=0), len(images.x)
    independent = betaln(1 + ones, 1 + n - ones).sum()
    data = data.assign(pictures=pictures, independent=independent).assign_coords(n_latent=lengths)
    data = data.assign_attrs(images=images.name, n_train=n, hidden=HIDDEN, n_steps=n_steps)
    decoder = draws[int(best["n_latent"])][int(best["prior_sd"])]  # of the first seed
    return Results(data, {"decoder": compat.container({"posterior": decoder})})


def _binary(settings: Settings) -> Images:
    """Black and white images; not too many, as the model has a code for every one."""
    images = settings.images()
    x, y = images.x[:MOST_IMAGES] > 0.5, images.y[:MOST_IMAGES]
    return replace(
        images, source=f"{images.source}, binarised", x=x, y=y, x_test=images.x_test > 0.5
    )


def _sweep(
    settings: Settings, seed: int, n_latent: int, n_steps: int
) -> tuple[xr.Dataset, list[xr.Dataset]]:
    """The runs by prior sd, and a few draws of each fitted decoder."""
    images, runs, draws = _binary(settings), [], []
    model, unseen = autoencoder(images.x, n_latent, HIDDEN), images.x_test[:N_SHOWN]
    grid = [0.3, 1.0]
    for sd in grid:
        pm.set_data({"prior_sd": sd}, model=model)
        rng, precision = settings.rng(n_latent, sd, seed), 0.1 * len(images.x)
        result, record = recorded(
            model, "vae", rng, encoder=HIDDEN, max_steps=n_steps, target_se=precision, **MINIBATCHES
        )
        draws.append(compat.groups(result.idata)["posterior"].head(draw=N_SAVED).astype("float32"))
        codes = encode(result, images.x_test)
        shown = np.concatenate([codes["mean"][:N_SHOWN], rng.standard_normal((N_SHOWN, n_latent))])
        decoded = autoencoder_decode(model, result.idata, shown).mean(("chain", "draw"))
        pictures: Array = np.concatenate([unseen, decoded]).reshape(3, N_SHOWN, *images.shape)
        # A coordinate that the decoder ignores keeps its prior, so its mean hardly moves.
        record["in_use"] = int((codes["mean"].var("observation") > 0.01).sum())
        runs.append(
            xr.Dataset(record | {"pictures": (("kind", "image", "row", "column"), pictures)})
        )
    return xr.concat(runs, "prior_sd").assign_coords(prior_sd=grid), draws


def report(results: Results) -> Report:
    """The bound over the grid, and pictures from the model with the best one."""
    data, n = results.data, results.data.attrs["n_train"]
    runs = data[["value", "se", "in_use", "reliable", "cpu_seconds"]]
    runs = runs.assign(value=runs["value"] / n, se=runs["se"] / n)
    length, sd = runs["value"].mean("seed").to_series().idxmax()
    chosen = f"a code of length {length} and a prior sd of {sd:g}"
    independent, table = (
        float(data["independent"]) / n,
        runs.to_dataframe(["n_latent", "prior_sd", "seed"]),
    )
    return Report(
        finding=_finding(runs, length, sd, independent),
        plots=[
            Plot(
                "bound",
                _bounds(runs, independent),
                "The left panel shows the variational lower bound on the log evidence, which "
                "covers both the codes and the decoder's weights. The right panel counts the "
                "code's coordinates that are in use, which means that their posterior mean varies "
                "between images. Each marker is the fit from one seed, and a hollow marker is a "
                "fit that had not converged.",
            ),
            Plot(
                "pictures",
                _pictures(data, chosen),
                "The shade of a decoded pixel is its probability, averaged over draws of the "
                "decoder's weights. The samples are decoded from codes that are drawn from the "
                "prior.",
            ),
        ],
        tables=[
            Table(
                "bounds",
                table,
                "The table gives each fit's lower bound on the log evidence, in nats per image.",
                HEADINGS
                | {"n_latent": "code length", "value": "bound", "in_use": "coordinates in use"},
            )
        ],
    )


def _finding(runs: xr.Dataset, length: int, sd: float, independent: float) -> str:
    value, lengths = runs["value"].sel(prior_sd=sd), runs["n_latent"].values
    mean, n_seeds = value.mean("seed"), runs.sizes["seed"]
    answer = f"The bound is highest with a code of length {length}{at_edge(length, lengths)}."
    noise = "Each model was fitted once, so the variation between fits is unknown."
    if n_seeds > 1:
        variance = runs["value"].var("seed", ddof=1).mean("prior_sd")
        error = np.sqrt((variance + variance.sel(n_latent=length)) / n_seeds)  # of a difference
        freedom = 2 * (n_seeds - 1) * runs.sizes["prior_sd"]
        tied = lengths[mean >= mean.max() - stats.t.ppf(0.975, freedom) * error]
        spreads = span(variance**0.5, ".1f")
        noise = (
            f"Repeated fits of one model vary with an sd of {spreads} nats per image, depending on "
            "the code's length."
        )
        if len(tied) > 1:
            answer = (
                f"Codes of length {listed(tied)} have the highest bounds, and cannot be told apart."
            )
    used, failed = runs["in_use"].sel(prior_sd=sd, n_latent=lengths[-1]), (~runs["reliable"]).sum()
    return (
        "An autoencoder explains each image by a vector of latent variables, called its code. Each "
        f"model is scored by a variational lower bound on its log evidence. {answer} The best "
        "prior standard deviation (sd) of the decoder's weights is "
        f"{sd:g}{at_edge(sd, runs['prior_sd'].values)}. The highest bound is {mean.max():.1f} nats "
        "per image, while a model of independent pixels has an exact log evidence of "
        f"{independent:.1f}.\n\n"
        f"{noise} The longest code uses {span(used)} of its {lengths[-1]} coordinates. Of the "
        f"{runs['value'].size} fits, {int(failed) or 'none'} failed to converge.\n\n"
        "The evidence itself is unknown, and the distance from the bound to the evidence differs "
        "between models. The model with the highest bound therefore need not have the highest "
        "evidence."
    )


def _bounds(data: xr.Dataset, independent: float) -> Figure:
    figure, (bounds, used) = new_figure(1, 2, height=3.2)
    lengths, handles = data["n_latent"].values, []
    for sd, color, marker in zip(data["prior_sd"].values, PALETTE, "os^", strict=False):
        run, label = data.sel(prior_sd=sd), f"prior sd {sd:g}"
        look = {"color": color, "marker": marker}
        handles.append(plot_runs(bounds, run["value"], label, run["reliable"], **look))
        plot_runs(used, run["in_use"], label, run["reliable"], **look)
    handles.append(bounds.axhline(independent, color=INK, label="independent pixels, exact"))
    bounds.set(ylabel="Bound on log Z (nats per image)")
    used.set(ylabel="Coordinates in use", ylim=(0, None))
    for ax in (bounds, used):
        log_axis(ax, lengths, "Length of the code")
    handles += [hollow_key()] * (not data["reliable"].all())
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    figure.suptitle(literal(data.attrs["images"]))
    return figure


def _pictures(data: xr.Dataset, chosen: str) -> Figure:
    figure, axes = new_figure(3, 1, height=2.9)
    titles = ("Test images", "Their reconstructions", "Samples")
    for ax, pictures, title in zip(axes, data["pictures"].to_numpy(), titles, strict=True):
        framed = np.pad(pictures, ((0, 0), (0, 0), (0, 1)))
        ax.imshow(np.hstack(list(framed)), cmap="Greys", vmin=0, vmax=1)
        ax.set_title(title)
        ax.set_axis_off()
    figure.suptitle(f"{literal(data.attrs['images'])};\n{chosen}")
    return figure


STUDY = Study(
    "vae",
    "Which code length and prior does an autoencoder's evidence bound prefer?",
    compute,
    report,
    uses_images=True,
    split=True,
    upgrades={1: _upgrades.vae_from_1},
)

if __name__ == "__main__":
    STUDY.main()
