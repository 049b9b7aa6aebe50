"""The distributions of the response, each with its link and the priors of its own parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from formulae.transforms import Proportion

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.ops import Tensor
from marglik.models.formulas.design import evaluate
from marglik.parsing import Parsed

Parameters = Mapping[str, Any]

# What stands for the noise sd σ on each link's scale. Its square is the inverse of one row's Fisher
# information at a linear predictor of 0 (Sabanés Bové and Held 2011).
LOGIT_UNIT = 2.0
LOG_UNIT = 1.0
# How a report completes the sentence "A standardised effect is", by the family's unit.
STANDARDISED = {
    None: "in units of the noise scale sigma",
    LOGIT_UNIT: "half of an effect on the log odds",
    LOG_UNIT: "an effect on the log of the mean",
}


class Family(NamedTuple):
    """A distribution of the response.

    Attributes
    ----------
    in_words
        How a report completes the sentence "The response is".
    kind
        The values that it takes: "real", "positive", "count", "binary", "trials" or "ordered".
    unit
        The size of a large effect on the link's scale, or None if that is the parameter ``sigma``.
    parameters
        The names of its parameters, apart from the terms.
    arguments, mean
        The keywords of the `distribution`, and its mean, given the linear predictor and the
        parameters.
    """

    in_words: str
    kind: str
    unit: float | None
    parameters: tuple[str, ...]
    distribution: Any
    arguments: Callable[[Tensor, Parameters], dict[str, Any]]
    mean: Callable[[Tensor, Parameters], Tensor]


FAMILIES = {
    "gaussian": Family(
        "Gaussian",
        "real",
        None,
        ("Intercept", "sigma"),
        pm.Normal,
        lambda eta, p: {"mu": eta, "sigma": p["sigma"]},
        lambda eta, p: eta,
    ),
    "lognormal": Family(
        "log-normal",
        "positive",
        None,
        ("Intercept", "sigma"),
        pm.LogNormal,
        lambda eta, p: {"mu": eta, "sigma": p["sigma"]},
        lambda eta, p: pt.exp(eta + p["sigma"] ** 2 / 2),
    ),
    "t": Family(
        "Student-t, with nu degrees of freedom",
        "real",
        None,
        ("Intercept", "sigma", "nu"),
        pm.StudentT,
        lambda eta, p: {"mu": eta, "sigma": p["sigma"], "nu": p["nu"]},
        lambda eta, p: eta,
    ),
    "bernoulli": Family(
        "Bernoulli, with the logit link",
        "binary",
        LOGIT_UNIT,
        ("Intercept",),
        pm.Bernoulli,
        lambda eta, p: {"logit_p": eta},
        lambda eta, p: pt.sigmoid(eta),
    ),
    "binomial": Family(
        "binomial, with the logit link",
        "trials",
        LOGIT_UNIT,
        ("Intercept",),
        pm.Binomial,
        lambda eta, p: {"logit_p": eta, "n": p["trials"]},
        lambda eta, p: p["trials"] * pt.sigmoid(eta),
    ),
    "poisson": Family(
        "Poisson, with the log link",
        "count",
        LOG_UNIT,
        ("Intercept",),
        pm.Poisson,
        lambda eta, p: {"mu": pt.exp(eta)},
        lambda eta, p: pt.exp(eta),
    ),
    "negativebinomial": Family(
        "negative binomial, with the log link and the variance μ + (dispersion × μ)²",
        "count",
        LOG_UNIT,
        ("Intercept", "dispersion"),
        pm.NegativeBinomial,
        lambda eta, p: {"mu": pt.exp(eta), "alpha": p["dispersion"] ** -2},
        lambda eta, p: pt.exp(eta),
    ),
    "cumulative": Family(
        "ordinal, with the cumulative logit link",
        "ordered",
        LOGIT_UNIT,
        ("threshold",),
        pm.Categorical,
        lambda eta, p: {"p": _category_probabilities(eta, p["threshold"])},
        lambda eta, p: pt.sigmoid(eta[..., None] - p["threshold"]).sum(axis=-1),
    ),
}
# Other names that these families go by.
_SYNONYMS = {"normal": "gaussian", "student": "t", "studentt": "t", "ordinal": "cumulative"}


class Response(NamedTuple):
    """The observed values. Those of a binary or ordered response are places among its `levels`."""

    values: Array
    levels: pd.Index | None = None
    trials: Array | None = None


def family_named(name: str) -> Family | None:
    """The family of that name, whatever its case, hyphens and underscores; or else None."""
    plain = re.sub(r"[-_ ]", "", str(name).lower())
    return FAMILIES.get(_SYNONYMS.get(plain, plain))


def read_response(parsed: Parsed, data: pd.DataFrame, family: Family) -> Response:
    """Evaluate the formula's left side, and refuse values that the family cannot have."""
    text, values = parsed.response, evaluate(parsed, parsed.response, data)
    if isinstance(values, Proportion) != (family.kind == "trials"):
        raise EvidenceError(
            "The binomial family, and no other, takes a response such as p(successes, trials); "
            "for outcomes of 0 and 1, use the bernoulli family."
        )
    if isinstance(values, Proportion):
        return Response(_counts(text, values.successes), trials=_counts(text, values.trials))
    if parsed.success is not None:
        values = _is_success(parsed, values, family)
    if family.kind in ("binary", "ordered"):
        return _as_places(text, values, family)
    if isinstance(values, pd.Categorical):
        raise EvidenceError(
            f"The response {text!r} is text, with {len(values.categories)} levels; use the "
            "bernoulli family for two levels, the cumulative family for ordered ones, or else "
            "Bambi's categorical family."
        )
    numbers = np.asarray(values, dtype=float)
    if numbers.shape != (len(data),) or not np.isfinite(numbers).all():
        raise EvidenceError(f"The response {text} must be one finite number for each row.")
    if family.kind == "count":
        if not numbers.any():
            raise EvidenceError(f"Every count in {text!r} is 0, so its rate cannot be estimated.")
        return Response(_counts(text, numbers))
    if family.kind == "positive" and numbers.min() <= 0:
        raise EvidenceError(
            f"The response {text!r} has the value {numbers.min():g}, and a log-normal one is "
            "positive; drop such rows, or use the gaussian family."
        )
    return Response(numbers)


def _is_success(parsed: Parsed, values: Any, family: Family) -> Array:
    """The response ``y[level]``, which is 1 at that level."""
    labels = pd.Categorical(values)
    matches = np.asarray(labels.astype(str)) == str(parsed.success)
    if family.kind != "binary" or not matches.any():
        raise EvidenceError(
            f"{parsed.response}[{parsed.success}] needs the bernoulli family, and one of the "
            f"levels {quoted(labels.categories[:20].tolist())}."
        )
    return matches.astype(int)


def _as_places(text: str, values: Any, family: Family) -> Response:
    labels = pd.Categorical(values)
    if family.kind == "binary":
        labels = labels.remove_unused_categories()
        if set(labels.categories) <= {0, 1}:
            return Response(np.asarray(labels).astype(int), pd.Index([0, 1]))
        if len(labels.categories) != 2:
            raise EvidenceError(
                f"The response {text!r} has {len(labels.categories)} values, and the bernoulli "
                "family takes two."
            )
    elif not (labels.ordered or pd.api.types.is_numeric_dtype(labels.categories)):
        raise EvidenceError(
            f"The response {text!r} is text, whose order is unknown; number its levels from low to "
            "high, or make it an ordered pd.Categorical."
        )
    elif not labels.ordered:
        labels = labels.reorder_categories(labels.categories.sort_values())
    if len(labels.categories) < 2:
        raise EvidenceError(f"The response {text!r} is constant; choose one that varies.")
    return Response(labels.codes.astype(int), labels.categories)


def _counts(text: str, values: Any) -> Array:
    numbers = np.asarray(values, dtype=float)
    if np.any(wrong := (numbers < 0) | (numbers % 1 != 0)):
        raise EvidenceError(
            f"The response {text!r} has the value {numbers[wrong][0]:g}, which is no count; use a "
            "family for continuous values, or put an exposure in offset(np.log(...))."
        )
    return numbers.astype(int)


def _category_probabilities(eta: Tensor, threshold: Tensor) -> Tensor:
    """The probability between each two thresholds, under a logistic distribution centred on `eta`.

    The identity F(b) - F(a) = F(b) F(-a) (1 - exp(a - b)) avoids a difference of numbers near 1.
    """
    distance = threshold - eta[..., None]
    widths = -pt.expm1(threshold[..., :-1] - threshold[..., 1:])
    between = pt.sigmoid(distance[..., 1:]) * pt.sigmoid(-distance[..., :-1]) * widths
    lowest, highest = pt.sigmoid(distance[..., :1]), pt.sigmoid(-distance[..., -1:])
    return pt.concatenate([lowest, between, highest], axis=-1)
