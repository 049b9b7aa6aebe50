"""Checking the priors that Bambi built against those that it lists."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pymc as pm
from pytensor.tensor.random.op import RandomVariable

from marglik.errors import EvidenceError
from marglik.frontend.bambi_terms import (
    agree,
    distribution_of,
    function_of,
    is_prior,
    name_of,
    parts_with_priors,
    trial_values,
)
from marglik.frontend.graph.ops import Tensor

CENTRE = "pass noncentered=False to bambi.Model, and to any Prior that sets it"
# These keywords of a PyMC variable leave its density as it is.
_NO_MEANING = ("initval", "shape", "size", "dims")
# These keywords belong to a model's variable, and ``dist`` does not take them.
_TRANSFORMS = ("transform", "default_transform")


class _Claim(NamedTuple):
    """Two graphs that are equal if Bambi built the prior, and what to say if they are not."""

    found: Tensor
    expected: Any
    refusal: str


def refuse_other_priors(model: Any) -> None:
    """Refuse a built model in which some term or parameter has another prior than Bambi lists."""
    built = model.backend.model
    claims = [
        claim
        for part in parts_with_priors(model)
        for claim in _claims(
            built, name_of(part), part.prior, getattr(part, "hyperprior_alias", {})
        )
    ]
    if not claims:
        return
    graphs = [graph for claim in claims for graph in (claim.found, claim.expected)]
    results = function_of(built.free_RVs, graphs)(trial_values(built, built.free_RVs))
    for claim, found, expected in zip(claims, results[::2], results[1::2], strict=True):
        if not agree(found, expected):
            raise EvidenceError(claim.refusal)


def _claims(built: pm.Model, name: str, prior: Any, aliases: Mapping[str, str]) -> Iterator[_Claim]:
    """What must hold of a variable and of its hyperpriors. A wrong family is refused at once."""
    arguments = {key: value for key, value in prior.args.items() if key not in _NO_MEANING}
    for key, value in arguments.items():
        if is_prior(value):
            parent = f"{name}_{aliases.get(key, key)}"
            yield from _claims(built, parent, value, aliases)
            arguments[key] = built[parent]
    distribution = distribution_of(prior)
    if built[name] in built.free_RVs:
        yield from _as_listed(built[name], distribution, arguments)
    elif f"{name}_offset" in built.named_vars and any(map(is_prior, prior.args.values())):
        yield _noncentred(built, name, prior, arguments)
    elif prior.name == "Horseshoe" and distribution is None:
        raw, overall, local = (built[f"{name}_{part}"] for part in ("raw", "tau", "lam"))
        refusal = (
            f"This release of Bambi builds the Horseshoe prior of {name!r} with other scales than "
            "the horseshoe's, so the evidence would be that of another model; upgrade Bambi, "
            "choose another prior, or write the model in PyMC."
        )
        yield _Claim(built[name], raw * overall * local, refusal)


def _noncentred(built: pm.Model, name: str, prior: Any, arguments: Mapping[str, Any]) -> _Claim:
    """What must hold of a term that Bambi built as mu + sigma * offset.

    A standard normal offset can stand only for a Normal prior, so any other prior is refused.
    """
    if distribution_of(prior) is not pm.Normal:
        lost = f"replaces the {prior.name} prior of {name!r} by a Normal"
    elif others := sorted(set(arguments) - {"mu", "sigma"}):
        lost = f"drops {others[0]} from the prior of {name!r}"
    else:
        mean = built[name] - built[f"{name}_offset"] * arguments["sigma"]
        return _Claim(mean, arguments.get("mu", 0.0), _lost(f"drops mu from the prior of {name!r}"))
    raise EvidenceError(_lost(lost))


def _lost(what: str) -> str:
    return (
        f"Bambi's non-centred form {what}, so the evidence would be that of another model; "
        f"{CENTRE}."
    )


def _as_listed(rv: Tensor, distribution: Any, arguments: Mapping[str, Any]) -> Iterator[_Claim]:
    """A variable that Bambi drew directly has the family and the parameters of its prior."""
    if not isinstance(getattr(distribution, "rv_op", None), RandomVariable):
        return  # a user's function, or a family such as Mixture that is made of other variables
    given = {key: value for key, value in arguments.items() if key not in _TRANSFORMS}
    found, expected = rv.owner, distribution.dist(**given).owner
    refusal = (
        f"Bambi built another prior for {rv.name!r} than it lists, so the evidence would be that "
        "of another model; call the model's build() again, or write the model in PyMC."
    )
    if type(found.op) is not type(expected.op):
        raise EvidenceError(refusal)
    pairs = zip(found.op.dist_params(found), expected.op.dist_params(expected), strict=True)
    for parameter, listed in pairs:
        yield _Claim(parameter, listed, refusal)
