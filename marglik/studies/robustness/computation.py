"""Choosing a prior sd by evidence and by cross-validation, then damaging the fitted networks."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
import optax
import pymc as pm
import xarray as xr

from marglik.compat import Array
from marglik.datasets import Images
from marglik.frontend import Target
from marglik.frontend.minibatch import traced
from marglik.numerics.variational.traced import Terms
from marglik.studies._networks import HIDDEN, classifier, fitting, peak, recorded, tested
from marglik.studies._true_curve import prior_sds, true_curve
from marglik.study import Results, Settings

# Each way of choosing the prior sd, with the method whose colour it has.
CHOOSERS = {"evidence": "path", "cross-validation": "kfold"}
UNREGULARISED = "no regularisation"
NOISE_SDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
SHARES = (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
RULES = ("signal-to-noise", "magnitude", "random")
ADAM, INITIAL_SD = optax.adam(1e-3), 0.05  # for the network with no prior


def compute(settings: Settings) -> Results:
    """Sweep once for each choice, then fit each chosen network afresh several times."""
    images = settings.images()
    shared: dict[str, Any] = {"n_steps": 1000 if settings.quick else 3000}
    curve = (truth := true_curve(settings)).curve
    evidence = curve[["relative", "relative_se", "reliable"]].rename(
        relative="value", relative_se="se"
    )
    evidence["cpu_seconds"] = xr.full_like(curve["value"], np.nan)  # The values share their work.
    folds = xr.concat(
        settings.cells(
            _folds,
            prior_sds(settings),
            described_as="cross-validation at a prior sd of {:g}",
            **shared,
        ),
        "prior_sd",
    )
    sweeps = xr.concat([evidence, folds], "chooser").assign_coords(chooser=list(CHOOSERS))
    chosen = [*map(peak, sweeps["value"]), np.inf]
    distinct = list(dict.fromkeys(chosen))
    damaged = dict(
        zip(
            distinct,
            settings.cells(
                _damaged, distinct, described_as="noise and pruning at a prior sd of {:g}", **shared
            ),
            strict=True,
        )
    )
    data = xr.concat([damaged[sd].assign(chosen_sd=sd) for sd in chosen], "network")
    data = data.assign_coords(network=[*CHOOSERS, UNREGULARISED]).merge(sweeps)
    data = data.assign_attrs(images=images.name, n_test=len(images.y_test), hidden=HIDDEN, **shared)
    return Results(
        data.assign_attrs(evidence_by="its path, less its largest value"),
        {"network": truth.posterior(chosen[0])},
    )


def _folds(settings: Settings, prior_sd: float, n_steps: int) -> xr.Dataset:
    """Cross-validate the very fit that is damaged afterwards, with the same folds at every sd."""
    images, rng = settings.images(), settings.rng("folds")
    pm.set_data({"prior_sd": prior_sd}, model=(model := classifier(images)))
    record = recorded(model, "kfold", rng, **fitting(images, "kfold", n_steps))[1]
    return xr.Dataset(record, {"prior_sd": prior_sd})


def _damaged(settings: Settings, prior_sd: float, n_steps: int) -> xr.Dataset:
    """Replicates of one network. An infinite `prior_sd` means maximum likelihood."""
    images, replicates = settings.images(), []
    target, options = Target(classifier(images)), fitting(images, "advi", n_steps)
    for replicate in range(2 if settings.quick else 3):
        rng = settings.rng("fit", prior_sd, replicate)
        if np.isinf(prior_sd):
            loops = traced(target, options["batch_size"], options["dtype"])
            rows = loops.draw_rows(rng, (options["max_steps"],))
            start = rng.normal(0, INITIAL_SD, target.dim).astype(loops.dtype)
            center, sd = np.asarray(loops.run(_most_likely, start, rows), dtype=float), None
        else:
            pm.set_data({"prior_sd": prior_sd}, model=target.model)
            details = recorded(target.model, "advi", rng, **options)[0].details
            center, sd = details["center"].to_numpy(), details["sd"].to_numpy()
        # Every network of a replicate meets the same noise and the same random order.
        replicates.append(accuracies(target, images, center, sd, settings.rng("damage", replicate)))
    return xr.concat(replicates, "replicate")


def accuracies(
    target: Target, images: Images, center: Array, sd: Array | None, rng: np.random.Generator
) -> xr.Dataset:
    """The test accuracy of the weights `center`, with noisy pixels and with weights set to zero."""

    def accuracy(weights: Array, x: Array) -> float:
        return tested(target.model, target.to_named(weights[None]), x, images.y_test)["accuracy"]

    noise = rng.standard_normal(images.x_test.shape)
    noisy = [accuracy(center, images.x_test + size * noise) for size in NOISE_SDS]
    worths = (None if sd is None else abs(center) / sd), abs(center), rng.random(len(center))
    pruned = np.full((len(RULES), len(SHARES)), np.nan)
    for row, worth in zip(pruned, worths, strict=True):
        if worth is not None:
            row[:] = [accuracy(prune(center, worth, share), images.x_test) for share in SHARES]
    return xr.Dataset(
        {"noisy": ("noise_sd", noisy), "pruned": (("rule", "share"), pruned)},
        {"noise_sd": list(NOISE_SDS), "rule": list(RULES), "share": list(SHARES)},
    )


def prune(weights: Array, worth: Array, share: float) -> Array:
    """The weights, with the `share` of them that are worth least set to zero."""
    kept = weights.copy()
    kept[np.argsort(worth)[: round(share * len(weights))]] = 0
    return kept


def _most_likely(terms: Terms, data: Any, start: jax.Array, rows: jax.Array) -> jax.Array:
    """Adam on the likelihood alone, one step for each minibatch in `rows`."""

    def step(carry: Any, batch: jax.Array) -> Any:
        slope = jax.grad(lambda x: -terms(x, data, batch)[1])(carry[0])
        update, state = ADAM.update(slope, carry[1])
        return (carry[0] + update, state), None

    return jax.lax.scan(step, (start, ADAM.init(start)), rows)[0][0]
