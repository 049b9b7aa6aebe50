"""A generalised linear mixed model with one grouping factor."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.ops import Tensor
from marglik.models._latent import coordinates, noise_sd

STRUCTURES = ("none", "intercepts", "slopes", "correlated")
RESPONSES = ("normal", "bernoulli", "poisson")


def mixed(
    x: ArrayLike | None,
    y: ArrayLike,
    group: Iterable[Hashable],
    random: str = "intercepts",
    *,
    response: str = "normal",
    slope: Hashable | None = None,
    prior_sd: ArrayLike = 1.0,
    prior_mean: ArrayLike = 0.0,
    group_scale: ArrayLike = 1.0,
    eta: float = 2.0,
    noise: float | str = "unknown",
    noise_shape: float = 2.0,
    noise_scale: float = 0.5,
) -> pm.Model:
    """A regression on `x` whose intercept, and one slope, may differ between groups.

    The fixed effects ``beta`` are an intercept and one coefficient for each column of `x`. A
    group's ``group_effect`` is added to them: its standard normal ``z``, scaled by ``group_sd``
    and, if asked, correlated. Each structure contains the one before it and gives what they share
    the same prior, so their Bayes factors test one addition at a time.

    Those Bayes factors depend on `group_scale` however much data there is. The defaults suit
    predictors and effects of order 1. The random intercept is the effect at ``x = 0``, so the
    origin of `x` is part of the model.

    Parameters
    ----------
    x
        The predictors, without a column of ones: a vector, one row per observation, or None for
        the intercept alone. Stored with the ones as the Data ``design``. A DataFrame's column
        names follow ``"intercept"`` as the coords of the dim ``term``.
    y
        The responses, stored as the Data ``y_obs``.
    group
        One hashable label per observation, in any order. The distinct labels, sorted where they
        can be, are the coords of the dim ``group``; each row's place among them is the Data
        ``group_index``. Labels that are not all numbers or all dates become text.
    random
        In lme4's notation, ``"none"`` is ``y ~ x``, ``"intercepts"`` adds ``(1 | group)``,
        ``"slopes"`` adds ``(1 + x || group)`` and ``"correlated"`` adds ``(1 + x | group)``.
        With the last two, ``z``, ``group_effect`` and ``group_sd`` have the dim ``effect``.
    response
        ``"normal"``, ``"bernoulli"`` with the logit link, or ``"poisson"`` with the log link.
    slope
        The column of `x` whose slope varies: its name in a DataFrame, or else its position.
        Needed only if there are several.
    prior_sd, prior_mean
        Of the normal prior of ``beta``: one number, or one per term with the intercept first.
        They are in the units of the linear predictor, whatever the noise. Stored as Data.
    group_scale
        Of the half-normal prior of ``group_sd``: one number, or two, for the intercepts and the
        slopes. Stored as Data.
    eta
        ``correlation`` is 2 × ``unit_correlation`` − 1, with ``unit_correlation`` ~ Beta(eta, eta).
        That is the LKJ prior: 1 is uniform, and more favours 0. Stored as Data.
    noise, noise_shape, noise_scale
        For a normal response: the known sd, stored as the Data ``noise_sd``; or ``"unknown"``,
        which adds the variable ``variance`` with an inverse-gamma prior of that shape and scale.

    References
    ----------
    Bates, Mächler, Bolker and Walker (2015), Fitting linear mixed-effects models using lme4.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import mixed
    >>> dose, cured = [0, 1, 0, 1, 2], [0, 1, 1, 1, 0]
    >>> clinic = ["Oslo", "Bern", "Bern", "Oslo", "Oslo"]
    >>> model = mixed(dose, cured, clinic, "correlated", response="bernoulli")
    >>> model.coords["group"]
    ('Bern', 'Oslo')
    >>> marglik.Target(model).dim  # 2 fixed effects, 2 sds, a correlation, 2 effects a clinic
    9
    """
    inputs.choice("random", random, STRUCTURES)
    inputs.choice("response", response, RESPONSES)
    if response != "normal" and not (isinstance(noise, str) and noise == "unknown"):
        raise EvidenceError(f"noise is {noise!r}, but a {response} response has none; omit it.")
    responses = _responses(y, response)
    matrix, columns = _design(x, len(responses))
    index, labels = _groups(group, len(responses))
    has_slopes = random in ("slopes", "correlated")
    varying = _position(slope, columns) + 1 if has_slopes or slope is not None else None
    scales = inputs.positive("group_scale", group_scale, 2)
    concentration = inputs.positive("eta", eta)
    terms = coordinates(["intercept", *columns])

    def per_term(name: str, values: Array) -> Tensor:
        return pm.Data(name, values, dims="term" if values.ndim else None)

    with pm.Model(coords={"term": terms}, model=None) as model:
        design = pm.Data("design", matrix, dims=("observation", "term"))
        data = {"observed": pm.Data("y_obs", responses, dims="observation"), "dims": "observation"}
        centre = per_term("prior_mean", inputs.setting("prior_mean", prior_mean, len(terms)))
        spread = per_term("prior_sd", inputs.positive("prior_sd", prior_sd, len(terms)))
        predictor = design @ pm.Normal("beta", centre, spread, dims="term")
        if random != "none":
            model.add_coord("group", coordinates(labels))
            member = pm.Data("group_index", index, dims="observation")
            if has_slopes:
                effect = _intercepts_and_slopes(scales, concentration, random == "correlated")
                predictor += effect[:, 0][member] + effect[:, 1][member] * design[:, varying]
            else:
                predictor += _intercepts(scales.flat[0])[member]
        if response == "bernoulli":
            pm.Bernoulli("y", logit_p=predictor, **data)
        elif response == "poisson":
            pm.Poisson("y", pt.exp(predictor), **data)
        else:
            pm.Normal("y", predictor, noise_sd(noise, noise_shape, noise_scale), **data)
    return model


def _intercepts(scale: float) -> Tensor:
    sd = pm.HalfNormal("group_sd", pm.Data("group_scale", scale))
    return pm.Deterministic("group_effect", sd * pm.Normal("z", dims="group"), dims="group")


def _intercepts_and_slopes(scales: Array, eta: Array, correlated: bool) -> Tensor:
    pm.modelcontext(None).add_coord("effect", ["intercept", "slope"])
    scale = pm.Data("group_scale", scales, dims="effect" if scales.ndim else None)
    sd = pm.HalfNormal("group_sd", scale, dims="effect")
    z = pm.Normal("z", dims=("group", "effect"))
    if correlated:
        # Not pm.LKJCholeskyCov, whose normalising constant is wrong on PyMC 5.
        shape = pm.Data("eta", eta)
        unit = pm.Beta("unit_correlation", shape, shape)
        rho = pm.Deterministic("correlation", 2 * unit - 1)
        rest = 2 * pt.sqrt(unit * (1 - unit))  # √(1 − ρ²)
        z = pt.stack([z[:, 0], rho * z[:, 0] + rest * z[:, 1]], axis=1)
    return pm.Deterministic("group_effect", sd * z, dims=("group", "effect"))


def _responses(y: ArrayLike, response: str) -> Array:
    if response == "normal":
        return inputs.rows("y", y)
    return inputs.counts("y", y, below=2) if response == "bernoulli" else inputs.counts("y", y)


def _design(x: ArrayLike | None, n: int) -> tuple[Array, list[Hashable]]:
    """The predictors after a column of ones, and the predictors' names."""
    if x is None:
        return np.ones((n, 1)), []
    array = inputs.finite("x", x)
    matrix = inputs.rows("x", array[:, None] if array.ndim == 1 else array, 2, n)
    if array.ndim == 1:
        columns = [x.name if isinstance(x, pd.Series) and x.name is not None else "x"]
    else:
        columns = list(getattr(x, "columns", range(matrix.shape[1])))
    if n > 1 and (ones := (matrix == 1).all(axis=0)).any():
        raise EvidenceError(
            f"The column {columns[ones.argmax()]!r} of x is all ones, and the model has an "
            "intercept already; remove it, or pass x=None if it is the only one."
        )
    if len({"intercept", *columns}) <= len(columns):
        raise EvidenceError(
            f"x has the columns {quoted(columns)}; give each its own name, other than 'intercept'."
        )
    return np.column_stack([np.ones(n), matrix]), columns


def _position(slope: Hashable | None, columns: list[Hashable]) -> int:
    """Which predictor has the random slope."""
    if not columns:
        raise EvidenceError(
            "A random slope needs a predictor, and x is None; pass x, or use random='intercepts' "
            "without slope."
        )
    if slope is None and len(columns) == 1:
        return 0
    if not isinstance(slope, Hashable) or slope not in columns:
        raise EvidenceError(
            f"slope is {slope!r}; name the one column of x whose slope varies, from: "
            f"{quoted(columns)}."
        )
    return columns.index(slope)


def _groups(group: Any, n: int) -> tuple[Array, list[Any]]:
    """Each row's place among the distinct labels, and those labels."""
    is_column = isinstance(group, Iterable) and getattr(group, "ndim", 1) == 1
    if not is_column or isinstance(group, str | bytes | Mapping | Set):
        raise EvidenceError(
            "group is not one column of labels; pass one label per observation, as in "
            "frame['subject']."
        )
    rows = list(group.to_numpy() if hasattr(group, "dims") else group)  # a DataArray's bare values
    if len(rows) != n:
        raise EvidenceError(f"group has {len(rows)} rows and y has {n}; give both the same rows.")
    try:
        labels = list(dict.fromkeys(rows))
    except TypeError as error:
        raise EvidenceError(
            "group has a masked label, or one that cannot be hashed; use numbers, text or tuples."
        ) from error
    if any(map(_is_missing, labels)):
        raise EvidenceError("group has a missing label; remove that row, or give it a group.")
    with suppress(TypeError):  # labels of unlike kinds stay in the order in which they appear
        labels = sorted(labels)
    places = {label: i for i, label in enumerate(labels)}
    return np.array([places[label] for label in rows]), labels


def _is_missing(label: Any) -> bool:
    return any(map(_is_missing, label)) if isinstance(label, tuple) else bool(pd.isna(label))
