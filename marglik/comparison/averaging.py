"""`average`: one posterior from several models."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from marglik import compat, inputs
from marglik.comparison import rules
from marglik.comparison.scoring import Score, score_all
from marglik.comparison.table import failures, log_prior, tabulate
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.frontend.formula import terms_of
from marglik.numerics.integral import N_DRAWS
from marglik.numerics.monte_carlo import resample
from marglik.parsing import Term
from marglik.results import Estimate
from marglik.seeds import Seed, generator


def average(
    estimates: Mapping[Any, Estimate],
    weights: str | Mapping[Any, float] = "evidence",
    *,
    prior_probabilities: Mapping[Any, float] | None = None,
    random_seed: Seed = None,
    **options: Any,
) -> InferenceData:
    """A posterior that mixes the models' draws, over the variables that they share.

    Variables are shared if they have one name and the same coordinates; it is for you to see
    that they mean the same. If ``pm.do`` has fixed a variable in a model, that model contributes
    the fixed value. If a model's formula lacks a term, that model contributes 0.
    ``sample_stats["model"]`` names each draw's model. The posterior's
    attribute ``unreliable`` names the models that failed a check, and is empty if none did.

    Parameters
    ----------
    estimates
        Estimates by name, such as those of `inclusion`. Models are estimated first.
    weights
        ``"evidence"`` for the models' probabilities, ``"stacking"`` for the weights that predict
        best, or a weight for every name.
    prior_probabilities
        As in `compare`. They multiply the evidences, and so go with ``weights="evidence"`` alone.
    **options
        For any models, as in `compare`.

    References
    ----------
    Hoeting, Madigan, Raftery and Volinsky (1999), Bayesian model averaging: a tutorial. Yao,
    Vehtari, Simpson and Gelman (2018), Using stacking to average Bayesian predictive distributions.
    """
    if not isinstance(estimates, Mapping) or not estimates:
        raise EvidenceError("Pass the Estimates by name, as in {'line': line, 'cubic': cubic}.")
    if not isinstance(weights, Mapping | pd.Series):
        inputs.choice("weights", weights, ("evidence", "stacking"))
    if prior_probabilities is not None and not (isinstance(weights, str) and weights == "evidence"):
        raise EvidenceError(
            "prior_probabilities multiply the evidences, and would have no effect on these "
            "weights; leave them out, or pass weights='evidence'."
        )
    priors = log_prior(list(estimates), prior_probabilities)
    stacked = isinstance(weights, str) and weights == "stacking"
    scores = score_all(estimates, loo=stacked, random_seed=random_seed, **options)
    posteriors = _shared({name: score.result for name, score in scores.items()})
    rng = generator(random_seed)
    with np.errstate(divide="ignore"):
        source = resample(priors + np.log(_weights(scores, weights)), N_DRAWS, rng)
    parts = [
        draws.isel(draw=np.resize(rng.permutation(draws.sizes["draw"]), count))
        for draws, count in zip(posteriors, np.bincount(source, minlength=len(scores)), strict=True)
        if count
    ]
    labels = {"chain": [0], "draw": np.arange(N_DRAWS)}
    mixed = xr.concat(parts, "draw").isel(draw=source.argsort().argsort())
    names = np.array([str(name) for name in scores])[source]
    if failed := failures(scores):
        warnings.warn(f"The average is not reliable. {' '.join(failed)}", UnreliableWarning, 2)
    flagged = quoted(name for name, score in scores.items() if failures({name: score}))
    attrs = {"sampling": "resampled", "unreliable": flagged}
    return compat.container(
        {
            "posterior": mixed.expand_dims("chain").assign_coords(labels).assign_attrs(attrs),
            "constant_data": _common_data([score.result for score in scores.values()], mixed),
            "sample_stats": xr.Dataset({"model": (tuple(labels), names[None])}, labels),
        }
    )


def _weights(scores: Mapping[Any, Score], weights: str | Mapping[Any, float]) -> Array:
    results = {name: score.result for name, score in scores.items()}
    if not isinstance(weights, str):
        given = [weights.get(name) for name in scores]
        usable = all(isinstance(x, Real) and 0 <= x < math.inf for x in given)
        if len(weights) != len(scores) or not usable or not any(given):
            raise EvidenceError(
                f"weights must map exactly {quoted(scores)} to numbers, none negative, not all 0."
            )
        return np.array(given, dtype=float)
    if weights == "evidence":
        rules.refuse_incomparable(results)
        rules.refuse_unless_evidences(results)
        values = np.array([result.value for result in results.values()])
        return np.exp(values - values.max())
    stacking = tabulate(scores)["weight"].to_dict()
    if lacking := [name for name in scores if np.isnan(stacking[name])]:
        reason = (
            scores[lacking[0]].no_loo or "The models' observations cannot be matched row by row."
        )
        raise EvidenceError(f"There is no stacking weight for {quoted(lacking[:5])}. {reason}")
    return np.array([stacking[name] for name in scores])


def _shared(results: Mapping[Any, Estimate]) -> list[xr.Dataset]:
    """Each posterior along ``draw`` alone, with only what all of them have."""
    posteriors, fixed = [], []
    for name, result in results.items():
        groups = compat.any_groups(result.idata)
        if "posterior" in groups:
            chains = groups["posterior"].drop_vars(["chain", "draw"], errors="ignore")
            posteriors.append(
                xr.concat([chains.isel(chain=i) for i in range(chains.sizes["chain"])], "draw")
            )
        elif groups:  # a model without parameters, such as a point null, has only its data
            posteriors.append(xr.Dataset())
        else:
            raise EvidenceError(
                f"{name!r} has no draws to average, as {result.method!r} makes none; pass the "
                "model, or its Estimate by method='auto'."
            )
        fixed.append(groups.get("constant_data", xr.Dataset()))
    listed = [
        terms_of(compat.any_groups(x.idata).get("posterior", xr.Dataset()))
        for x in results.values()
    ]
    posteriors = _with_every_term(posteriors, listed)
    drawn = {name: x for posterior in posteriors for name, x in posterior.items()}
    for posterior, data in zip(posteriors, fixed, strict=True):  # where pm.do keeps its values
        for name in (name for name in drawn if name in data and name not in posterior):
            template = drawn[name].isel(draw=np.zeros(posterior.sizes.get("draw", 1), dtype=int))
            if data[name].shape == template.shape[1:]:
                posterior[name] = template.copy(data=np.broadcast_to(data[name], template.shape))
    first = posteriors[0]
    shared = [name for name in first if all(_alike(first[name], x.get(name)) for x in posteriors)]
    if not shared:
        raise EvidenceError(
            "The models share no variable of one name and shape; give each a pm.Deterministic "
            "for the quantity that you want to average."
        )
    return [posterior[shared].drop_attrs() for posterior in posteriors]


def _with_every_term(
    posteriors: Sequence[xr.Dataset], listed: Sequence[Mapping[str, Term] | None]
) -> list[xr.Dataset]:
    """Give each formula's posterior the terms of the others, at 0. `listed` has its own terms.

    A term that two formulas write differently, as ``a:b`` and ``b:a``, takes its first form.
    """
    first = dict[Any, xr.DataArray]()
    for posterior, terms in zip(posteriors, listed, strict=True):
        for name in (name for name in terms or () if name in posterior):
            first.setdefault(_identity(name, terms), posterior[name])
    filled = []
    for posterior, terms in zip(posteriors, listed, strict=True):
        own = {_identity(name, terms): name for name in terms or ()}
        for key, example in first.items() if terms is not None else ():
            if key not in own and example.name not in posterior:
                zeros = xr.zeros_like(example.isel(draw=0, drop=True))
                posterior = posterior.assign(
                    {example.name: zeros.expand_dims(draw=posterior.sizes["draw"])}
                )
            elif (
                key in own
                and own[key] in posterior
                and set(example.dims) == set(posterior[own[key]].dims)
            ):
                posterior = posterior.assign(
                    {example.name: posterior[own[key]].transpose(*example.dims)}
                )
        filled.append(posterior)
    return filled


def _identity(name: str, terms: Mapping[str, Term] | None) -> Any:
    """A term's key, with the prefix that Bambi gives the terms of a second formula."""
    term = (terms or {})[name]
    return name.removesuffix(term.name), term.key


def _alike(one: xr.DataArray, other: xr.DataArray | None) -> bool:
    return other is not None and one.dims == other.dims and one.coords.equals(other.coords)


def _common_data(results: Sequence[Estimate], mixed: xr.Dataset) -> xr.Dataset:
    """The ``pm.Data`` on which the models agree, without which PyMC would redraw variables."""
    every = [compat.groups(x.idata).get("constant_data", xr.Dataset()) for x in results]
    found = {name: x for data in every for name, x in data.items() if name not in mixed}
    same = (name for name, x in found.items() if all(x.equals(data.get(name, x)) for data in every))
    return xr.merge([found[name] for name in same], join="outer")
