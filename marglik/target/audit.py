"""Reading a model's structure for priors that are not normalised, or cannot be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pymc as pm
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy.sparse.csgraph import connected_components

from marglik.compat import PYMC_5
from marglik.errors import EvidenceError, quoted
from marglik.target.graph import Tensor, names
from marglik.target.numpy_mode import MODE

_LKJ = {"LKJCorrRV", "_LKJCholeskyCovRV"}
_FLAT = {"FlatRV", "HalfFlatRV"}
_POINT_MASSES = {"CensoredRV", "_HurdleRV", "DiracDeltaRV"}
_WRONG_CONSTANT = {"CARRV", "ICARRV"} | (_LKJ if PYMC_5 else set())
_TRUSTED_HOMES = ("pytensor.tensor.random.", "pymc.distributions.")


@dataclass(frozen=True)
class Audit:
    """What the structure of a model says about its prior. All entries are names.

    Attributes
    ----------
    improper
        Variables whose prior has infinite mass.
    suspects
        Variables and prior Potentials whose mass need not be 1.
    block
        The suspects' variables and their ancestors: the prior's mass is that of this block.
    tilted
        Suspects whose lost constant may depend on a parent.
    draws_follow_prior
        Whether forward sampling follows the density that the estimators integrate.
    unnormalised_observed
        Observed variables whose density lacks a constant.
    """

    improper: tuple[str, ...]
    suspects: tuple[str, ...]
    block: tuple[str, ...]
    tilted: tuple[str, ...]
    draws_follow_prior: bool
    unnormalised_observed: tuple[str, ...]


def audit(model: pm.Model, prior_potentials: Sequence[str]) -> Audit:
    """Classify every prior by its distribution and transform."""
    potentials = [p for p in model.potentials if p.name in prior_potentials]
    shaped = set(ancestors(potentials))  # a Potential can make a flat prior proper
    improper, suspects, imputed = [], [], False
    for rv in model.free_RVs:
        parts = list(_distributions(model, rv))
        kinds = set().union(*map(_kinds, parts))
        imputed |= "PartialObservedRV" in kinds
        if (kinds & _FLAT or any(map(_is_disconnected, parts))) and rv not in shaped:
            improper.append(rv)
        elif kinds & _FLAT or not all(map(_is_normalised, parts)) or not _keeps_support(model, rv):
            suspects.append(rv)

    above = set(ancestors(suspects + potentials))
    tilted = [
        rv for rv in suspects if not set(model.free_RVs).isdisjoint(ancestors(rv.owner.inputs))
    ]
    return Audit(
        improper=tuple(names(improper)),
        suspects=tuple(names(suspects + potentials)),
        block=tuple(rv.name for rv in model.free_RVs if rv in above),
        tilted=tuple(names(tilted)),
        draws_follow_prior=not (improper or suspects or potentials or imputed),
        unnormalised_observed=tuple(
            rv.name for rv in model.observed_RVs if _kinds(rv.owner) & _WRONG_CONSTANT
        ),
    )


def refuse_unusable(model: pm.Model) -> None:
    """Refuse a model whose log density is not a density that could be integrated."""
    for rv in model.basic_RVs:
        kinds = set().union(*map(_kinds, _distributions(model, rv)))
        if "MinibatchRandomVariable" in kinds:
            raise EvidenceError(
                f"{rv.name!r} has total_size or a minibatch, which rescales its likelihood; "
                "remove total_size and observe all the data."
            )
        if rv not in model.free_RVs:
            continue
        if kinds & _POINT_MASSES and rv.dtype.startswith("float"):
            raise EvidenceError(
                f"The prior of {rv.name!r} has point masses, which an integral misses; "
                "write it as a Deterministic of continuous and discrete variables."
            )
        if "WishartRV" in kinds and model.rvs_to_transforms[rv] is None:
            raise EvidenceError(
                f"{rv.name!r} is a Wishart with no transform onto symmetric matrices; "
                "use pm.LKJCholeskyCov instead."
            )


def refuse_unknown(option: str, given: Sequence[str], known: Sequence[Tensor]) -> None:
    """Refuse names in an option that are not among the `known` variables."""
    unknown = [name for name in given if name not in names(known)]
    if unknown:
        raise EvidenceError(
            f"{option} lists {quoted(unknown)}, which the model does not have; "
            f"choose from: {quoted(names(known)) or 'none'}."
        )


def _kinds(node: Any) -> set[str]:
    return {cls.__name__ for cls in type(node.op).__mro__}


def _distributions(model: pm.Model, rv: Tensor) -> Iterator[Any]:
    """The node of `rv` and of the distributions inside it, such as a mixture's components."""
    others = [v for v in model.basic_RVs if v is not rv]
    pending = [v.owner for v in ancestors([rv], blockers=others) if v.owner and v not in others]
    while pending:
        node = pending.pop()
        if isinstance(node.op, RandomVariable) or _kinds(node) & {
            "SymbolicRandomVariable",
            "MinibatchRandomVariable",
        }:
            yield node
        if _kinds(node) & {"CustomSymbolicDistRV", "Scan"}:
            pending += [v.owner for v in ancestors(node.op.inner_outputs) if v.owner]


def _is_normalised(node: Any) -> bool:
    kinds = _kinds(node)
    if "CustomSymbolicDistRV" in kinds:
        return bool(node.op.inline_logprob)  # PyMC derived the density; nobody wrote it
    if kinds & _WRONG_CONSTANT or "CustomDistRV" in kinds:
        return False
    if "_LKJCholeskyCovRV" in kinds:  # its standard deviations lose any negative support
        sd = node.inputs[-1]
        return getattr(_default_transform(sd.owner.op, sd), "name", None) == "log"
    return type(node.op).__module__.startswith(_TRUSTED_HOMES)


def _is_disconnected(node: Any) -> bool:
    """One soft sum-to-zero term cannot pin the levels of an ICAR's separate components."""
    if "ICARRV" not in _kinds(node):
        return False
    adjacency = node.op.dist_params(node)[0].eval(mode=MODE)
    return bool(connected_components(adjacency, directed=False)[0] > 1)


def _keeps_support(model: pm.Model, rv: Tensor) -> bool:
    """Whether the transform reaches all of the support, as the default one does."""
    actual, default = model.rvs_to_transforms[rv], _default_transform(rv.owner.op, rv)
    if actual is None:
        return default is None or default.name in ("log", "logodds", "interval", "circular")

    def identity(transform: Any) -> tuple[Any, ...]:
        # Interval is both a default and a user's choice; the function for its bounds tells which.
        bounds = getattr(getattr(transform, "args_fn", None), "__code__", None)
        return type(transform), bounds, getattr(transform, "zerosum_axes", None)

    return identity(actual) == identity(default)
