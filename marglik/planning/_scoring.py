"""What `simulate` and `sequential` share: checking the models, and recording many evidences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr

from marglik import inputs
from marglik.comparison import rules
from marglik.comparison.scoring import improper_of, quiet_estimate, targets_of
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import Method, refuse_unknown_options
from marglik.frontend import Target, digests
from marglik.provenance import versions
from marglik.results import Estimate
from marglik.sweeps.grid import coordinate
from marglik.sweeps.records import Record

# The version of the Datasets that these functions return, which xarray saves as they are.
FORMAT_VERSION = 1


def comparable(models: object, method: Method, options: dict[str, Any]) -> dict[str, Target]:
    """The models by name, once they are known to have Bayes factors.

    The options that give Potentials their roles are taken out of `options`, and put in the Targets.
    """
    if not isinstance(models, Mapping) or not models:
        raise EvidenceError("Pass the models by name, as in {'effect': effect, 'null': null}.")
    if any(isinstance(model, Estimate) for model in models.values()):
        raise EvidenceError("A finished Estimate cannot score other data; pass its model.")
    if len(named := {str(name): model for name, model in models.items()}) < len(models):
        raise EvidenceError("Two models' names are the same as text; rename one of them.")
    refuse_unknown_options(method, options)
    if options.get("idata") is not None:
        raise EvidenceError("idata holds the posterior of one data set only; leave it out.")
    roles = (options.pop(f"{part}_potentials", ()) for part in ("prior", "likelihood"))
    targets = targets_of(named, *roles)
    allowed = inputs.names("allow_improper", options.get("allow_improper", ()))
    rules.refuse_different_data({name: target.data_id for name, target in targets.items()})
    rules.refuse_different_weights(targets)
    rules.refuse_different_improper({n: improper_of(x, allowed) for n, x in targets.items()})
    identities: dict[str, Any] = {
        name: SimpleNamespace(**digests.identities(x.model, x.observed, x.likelihood_terms))
        for name, x in targets.items()
    }
    for check in rules.measure_failures(identities):
        raise EvidenceError(check.advice)
    return targets


def record(
    name: str, target: Callable[[], Target], method: Method, options: Mapping[str, Any]
) -> Record:
    """One evidence, or the reason why it was refused. A method that gives none is an error."""
    try:
        own = {**options, "progressbar": False, "log_likelihood": False}
        result = quiet_estimate(target(), method, **own)
    except EvidenceError as error:
        return Record(reason=str(error))
    if rules.family(result) != "auto":  # For `auto`, a mere bound is a flagged result.
        rules.refuse_unless_evidences({name: result})
    return Record.of(result)


def gathered(records: Sequence[Record], axes: Mapping[str, Sequence[Any]], root: int) -> xr.Dataset:
    """The records over `axes`, of which ``model`` comes first and is moved last. It warns once."""
    shape, fields = tuple(map(len, axes.values())), ("value", "se", "reliable", "reason")
    found = xr.Dataset(
        {x: (tuple(axes), np.reshape([getattr(r, x) for r in records], shape)) for x in fields},
        {name: coordinate(name, list(labels)) for name, labels in axes.items()},
        {"format_version": FORMAT_VERSION, "random_seed": str(root), "versions": versions()},
    ).rename(value="log_evidence")
    for name, own in found.groupby("model"):
        if own["log_evidence"].isnull().all():
            raise EvidenceError(f"Model {name!r}: {own['reason'].to_numpy().flat[0]}")
    if reasons := [each.reason for each in records if not each.reliable]:
        warnings.warn(
            f"Of {len(records):,} evidences, {len(reasons):,} were refused or failed a check; "
            f"`reason` says why. The first: {reasons[0]}",
            UnreliableWarning,
            3,
        )
    return found.transpose(..., "model")
