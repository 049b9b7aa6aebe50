"""The models of the command's formulas: ours where we have them, and otherwise Bambi's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import pymc as pm
from formulae.transforms import TRANSFORMS

from marglik import extras, models
from marglik.cli.bambi_building import bambi_model
from marglik.errors import EvidenceError, quoted
from marglik.models.formulas.design import NAMES
from marglik.models.formulas.families import FAMILIES, family_named
from marglik.models.formulas.model import settings_of
from marglik.parsing import parse


class Built(NamedTuple):
    """The models by formula, and a sentence that says what built them."""

    models: dict[str, Any]
    note: str
    is_ours: bool


def build(
    formulas: Sequence[str], frame: pd.DataFrame, family: str, scales: Mapping[str, float]
) -> Built:
    """Build every formula in the same way, since their priors could not be compared otherwise."""
    if (lacking := _beyond_ours(formulas, family)) is None:
        own = {formula: models.formula(formula, frame, family) for formula in formulas}
        for model in own.values():
            settings = settings_of(model)
            pm.set_data({settings[x]: scales[x] for x in scales if x in settings}, model)
        used = {
            x: model[name].get_value()
            for model in own.values()
            for x, name in settings_of(model).items()
        }
        listed = ", ".join(f"{name} = {value:.3g}" for name, value in used.items())
        # A bare --scale sets the scales of both kinds of common term, of which one is enough.
        given = set(scales) & {"random_scale"}, set(scales) - {"random_scale"}
        if any(names and names.isdisjoint(used) for names in given):
            raise EvidenceError(
                f"--scale would have no effect; these formulas have {listed or 'no scale'}."
            )
        return Built(
            own,
            f"The models were built by marglik.models.formula{' with ' * bool(used)}{listed}.",
            True,
        )
    if scales:
        raise EvidenceError(
            f"--scale is for marglik's own priors, which do not cover {lacking}; leave it out."
        )
    extras.require(
        "bambi",
        f"A model with {lacking}",
        f"keep to the families {quoted(FAMILIES)} and plain terms",
    )
    note = f"The models were built by Bambi, since marglik's own priors do not cover {lacking}."
    return Built(
        {formula: bambi_model(formula, frame, family) for formula in formulas}, note, False
    )


def _beyond_ours(formulas: Sequence[str], family: str) -> str | None:
    """The first thing that `models.formula` cannot build, in words."""
    if family_named(family) is None:
        return f"the family {family!r}"
    for parsed in map(parse, formulas):
        if not parsed.has_intercept:
            return "a formula that has no intercept"
        for callee in sorted(parsed.callees()):
            # Once Bambi is imported, its Gaussian processes are among the transforms of formulae.
            if callee == "hsgp" or not (callee in TRANSFORMS or callee.partition(".")[0] in NAMES):
                return f"the function {callee}"
    return None
