"""Bambi's model of a formula, for the families and terms that `models.formula` does not have."""

from __future__ import annotations

import logging
import warnings
from typing import Any

import pandas as pd

from marglik import compat
from marglik.errors import EvidenceError, quoted
from marglik.models.formulas.design import NAMES
from marglik.models.formulas.families import FAMILIES
from marglik.parsing import Parsed, parse, storable

ORDINAL = ("cumulative", "sratio")


def bambi_model(formula: str, frame: pd.DataFrame, family: str) -> Any:
    """The built model, with default priors that do not depend on a predictor's origin."""
    import bambi

    logging.getLogger("bambi").setLevel(logging.WARNING)  # What it says is in the notes.
    parsed = parse(formula)
    frame = _centred(_suited(frame, parsed, family), parsed)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about its own use of pandas.
            # Bambi's group effects are always uncorrelated, and it does not read two bars.
            text = formula.replace("||", "|")
            model = bambi.Model(text, frame, family=family, extra_namespace=NAMES)
            _without_widening(model)
            (mean,) = compat.bambi_parameters(model)[1]
            names = [parsed.response, *mean.terms]
            if aliases := {name: storable(name) for name in names if storable(name) != name}:
                model.set_alias(aliases)
            model.build()
    except Exception as error:  # from formulae, Bambi or PyMC, with no class in common
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise EvidenceError(
            f"Bambi cannot build {formula!r} with --family {family} ({cause}); check that the "
            "response suits the family, and that each function is one that Bambi knows. The usual "
            f"families are {quoted(FAMILIES)}, and a factor is written C(g)."
        ) from error
    return model


def _centred(frame: pd.DataFrame, parsed: Parsed) -> pd.DataFrame:
    """Centre the plain covariates, on whose origin interactions and group slopes would depend.

    Without an intercept, or inside a function, the origin is part of what the formula says.
    """
    plain = {text for term in parsed.terms for text in term.predictors if not parsed.callee(text)}
    plain -= {text for term in parsed.terms for text in term.group}
    plain -= parsed.columns(
        x for x in parsed.expressions if parsed.callee(x) or x == parsed.response
    )
    numeric = frame[sorted(plain) if parsed.has_intercept else []].select_dtypes("number")
    return frame.assign(**(numeric - numeric.mean()))


def _without_widening(model: Any) -> None:
    """Give the intercepts the priors that they would have if every column had a mean of 0."""
    import bambi

    scaler, priors = model.scaler, {}
    widened, plain = scaler.get_intercept_stats()[1], scaler.STD * scaler.response_std
    for name, term in scaler.parent_component.terms.items():
        if getattr(term, "kind", None) != "intercept":
            continue
        arguments = term.prior.args
        if isinstance(sd := arguments.get("sigma"), bambi.Prior):
            priors[name] = bambi.Prior("Normal", mu=0, sigma=bambi.Prior(sd.name, sigma=plain))
        elif sd == widened:
            priors[name] = bambi.Prior("Normal", mu=arguments["mu"], sigma=plain)
    if widened != plain:
        model.set_priors(priors)


def _suited(frame: pd.DataFrame, parsed: Parsed, family: str) -> pd.DataFrame:
    """Refuse what Bambi would not explain, and make a response levels if the family wants it."""
    read = parsed.columns([parsed.response])
    trials = read if len(read) > 1 else set()  # as in p(k, n), where n may well be constant
    for name in sorted(parsed.columns(parsed.expressions) & set(frame) - trials):
        if frame[name].nunique() == 1:
            raise EvidenceError(f"Column {name!r} is constant; choose one that varies.")
    if (name := parsed.response) not in frame or parsed.success is not None:
        return frame
    response = frame[name]
    is_text, n_levels = not pd.api.types.is_numeric_dtype(response), response.nunique()
    if family in ORDINAL and is_text:
        raise EvidenceError(
            f"Column {name!r} is text, whose order is unknown; number its levels from low to high."
        )
    if family == "bernoulli" and n_levels != 2:
        raise EvidenceError(f"Column {name!r} has {n_levels} values; --family bernoulli takes two.")
    if is_text and family not in ("bernoulli", "categorical"):
        raise EvidenceError(
            f"Column {name!r} is text, with {n_levels} levels; pass --family "
            f"{'bernoulli' if n_levels == 2 else 'categorical'}."
        )
    if family in (*ORDINAL, "categorical"):
        return frame.assign(**{name: pd.Categorical(response, ordered=True)})
    return frame
