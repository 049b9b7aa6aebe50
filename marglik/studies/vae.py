"""The evidence bound of a variational autoencoder, against its code's length and its prior."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import betaln

from marglik.compat import Array
from marglik.datasets import Images
from marglik.estimators.vae import encode
from marglik.models import autoencoder, autoencoder_decode
from marglik.plots.style import PALETTE, literal, new_figure, plot_method
from marglik.studies._networks import MINIBATCHES, at_edge, log_axis, recorded
from marglik.study import Plot, Report, Results, Settings, Study, Table

HIDDEN, MOST_IMAGES, N_SHOWN = 64, 4000, 12


def compute(settings: Settings) -> Results:
    """One cell for each length of code, which sweeps the prior sd."""
    images, n_steps = _binary(settings), 1500 if settings.quick else 3000
    lengths = [2, 8] if settings.quick else [2, 8, 16, 32]
    data = xr.concat(settings.cells(_sweep, lengths, n_steps=n_steps), "n_latent")
    best = data["value"].argmax(...)
    pictures = data["pictures"].isel(best, drop=True)
    # The exact evidence of independent pixels with uniform priors: what no code at all achieves.
    ones, n = images.x.sum(axis=0), len(images.x)
    independent = betaln(1 + ones, 1 + n - ones).sum()
    data = data.assign(pictures=pictures, independent=independent).assign_coords(n_latent=lengths)
    return Results(data.assign_attrs(images=images.name, n_train=n, hidden=HIDDEN, n_steps=n_steps))


def _binary(settings: Settings) -> Images:
    """Black and white images; not too many, as the model has a code for every one."""
    images = settings.images()
    x, y = images.x[:MOST_IMAGES] > 0.5, images.y[:MOST_IMAGES]
    return replace(
        images, source=f"{images.source}, binarised", x=x, y=y, x_test=images.x_test > 0.5
    )


def _sweep(settings: Settings, n_latent: int, n_steps: int) -> xr.Dataset:
    images, runs = _binary(settings), []
    model, unseen = autoencoder(images.x, n_latent, HIDDEN), images.x_test[:N_SHOWN]
    grid = [0.1, 0.5, 2.0]
    for sd in grid:
        pm.set_data({"prior_sd": sd}, model=model)
        rng, precision = settings.rng(n_latent, sd), 0.1 * len(images.x)
        result, record = recorded(
            model, "vae", rng, encoder=HIDDEN, max_steps=n_steps, target_se=precision, **MINIBATCHES
        )
        codes = encode(result, images.x_test)
        shown = np.concatenate([codes["mean"][:N_SHOWN], rng.standard_normal((N_SHOWN, n_latent))])
        decoded = autoencoder_decode(model, result.idata, shown).mean(("chain", "draw"))
        pictures: Array = np.concatenate([unseen, decoded]).reshape(3, N_SHOWN, *images.shape)
        # A coordinate that the decoder ignores keeps its prior, so its mean hardly moves.
        record["in_use"] = int((codes["mean"].var("observation") > 0.01).sum())
        runs.append(
            xr.Dataset(record | {"pictures": (("kind", "image", "row", "column"), pictures)})
        )
    return xr.concat(runs, "prior_sd").assign_coords(prior_sd=grid)


def report(results: Results) -> Report:
    """The bound over the grid, and pictures from the model with the best one."""
    data, n = results.data, results.data.attrs["n_train"]
    table = data[["value", "se", "in_use", "reliable", "cpu_seconds"]].to_dataframe()
    table[["value", "se"]] /= n
    length, sd = table["value"].idxmax()
    best, longest = table.loc[length, sd], data["n_latent"].values[-1]
    chosen = f"a code of length {length} and a prior sd of {sd:g}"
    return Report(
        finding=(
            f"{data.attrs['images']}. The bound is highest with a code of length {length}"
            f"{at_edge(length, data['n_latent'].values)} and a prior sd of {sd:g}"
            f"{at_edge(sd, data['prior_sd'].values)}: {best['value']:.2f} ± {best['se']:.2f} nats "
            "an image, where independent pixels have an exact evidence of "
            f"{float(data['independent']) / n:.1f}. At that sd the longest code uses "
            f"{table.loc[(longest, sd), 'in_use']} of its {longest} coordinates. "
            f"{(~table['reliable']).sum()} of {len(table)} fits had not converged after "
            f"{data.attrs['n_steps']:,} steps. Gaps differ between models, so the best bound need "
            "not belong to the best evidence."
        ),
        plots=[
            Plot(
                "bound",
                _bounds(data),
                "The doubly variational bound (±2 se of its draws; one fit each). Hollow markers "
                "had not converged. A coordinate is in use if its mean varies between images.",
            ),
            Plot(
                "pictures",
                _pictures(data, chosen),
                "Grey is a pixel's probability, averaged over draws of the decoder. Samples "
                "decode codes drawn from the prior.",
            ),
        ],
        tables=[Table("bounds", table, "The bound and its se, in nats an image.")],
    )


def _bounds(data: xr.Dataset) -> Figure:
    figure, (bounds, used) = new_figure(1, 2, height=3.2)
    lengths, n, handles = data["n_latent"].values, data.attrs["n_train"], []
    for sd, color, marker in zip(data["prior_sd"].values, PALETTE, "os^", strict=False):
        run, label = data.sel(prior_sd=sd), f"prior sd {sd:g}"
        look: dict[str, Any] = {"color": color, "marker": marker, "reliable": run["reliable"]}
        handles.append(
            plot_method(bounds, lengths, run["value"] / n, label, se=run["se"] / n, **look)
        )
        plot_method(used, lengths, run["in_use"], label, **look)
    bounds.set(ylabel="Bound on log Z (nats an image)")
    used.set(ylabel="Coordinates in use", ylim=(0, None))
    for ax in (bounds, used):
        log_axis(ax, lengths, "Length of the code")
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
)

if __name__ == "__main__":
    STUDY.main()
