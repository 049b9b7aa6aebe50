"""Reading a model's structure for priors that are not normalised, or cannot be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pymc as pm
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from scipy.sparse.csgraph import connected_components

from marglik.compat import PYMC_5
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.terms import Tensor, is_random, names

_LKJ = {"LKJCorrRV", "_LKJCholeskyCovRV"}
_FLAT = {"FlatRV", "HalfFlatRV"}
_POINT_MASSES = {"CensoredRV", "_HurdleRV", "DiracDeltaRV"}
_FLATTENING = {"Clip", "Maximum", "Minimum", "Floor", "Ceil", "RoundHalfToEven"}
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
        Variables and prior Potentials whose mass need not be 1, each with its `lineage`.
    imputed
        Missing values, whose density PyMC may count with the observed ones.
    lineage
        For each free variable and prior Potential, the free variables that it needs.
    unnormalised_observed
        Observed variables whose density lacks a constant.
    """

    improper: tuple[str, ...]
    suspects: dict[str, tuple[str, ...]]
    imputed: tuple[str, ...]
    lineage: dict[str, tuple[str, ...]]
    unnormalised_observed: tuple[str, ...]

    @property
    def draws_follow_prior(self) -> bool:
        """Whether forward sampling follows the density that the estimators integrate."""
        return not (self.improper or self.suspects or self.imputed)


def audit(model: pm.Model, prior_potentials: Sequence[str]) -> Audit:
    """Classify every prior by its distribution and transform."""
    potentials = [p for p in model.potentials if p.name in prior_potentials]
    lineage = {}
    for variable in (*model.free_RVs, *potentials):
        above = set(ancestors([variable], blockers=model.observed_RVs))
        lineage[variable.name] = tuple(rv.name for rv in model.free_RVs if rv in above)
    shaped = {name for p in potentials for name in lineage[p.name]}  # so perhaps proper after all

    improper, suspects, imputed = [], names(potentials), []
    for rv in model.free_RVs:
        parts = list(_distributions(model, rv))
        kinds = set().union(*map(_kinds, parts))
        if (kinds & _FLAT or any(map(_is_disconnected, parts))) and rv.name not in shaped:
            improper.append(rv.name)
        elif "PartialObservedRV" in kinds:
            imputed.append(rv.name)
        elif not all(map(_is_normalised, parts)) or not _keeps_support(model, rv):
            suspects.append(rv.name)
    return Audit(
        improper=tuple(improper),
        suspects={name: lineage[name] for name in suspects},
        imputed=tuple(imputed),
        lineage=lineage,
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
        if (kinds & _POINT_MASSES or _is_clipped(rv.owner)) and rv.dtype.startswith("float"):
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
    if kinds & (_WRONG_CONSTANT | _FLAT | {"CustomDistRV"}):
        return False
    if "_LKJCholeskyCovRV" in kinds:  # its standard deviations lose any negative support
        sd = node.inputs[-1]
        return getattr(_default_transform(sd.owner.op, sd), "name", None) == "log"
    return type(node.op).__module__.startswith(_TRUSTED_HOMES)


def _is_clipped(node: Any) -> bool:
    """Whether a CustomDist's ``dist`` clips or rounds a random quantity."""
    if "CustomSymbolicDistRV" not in _kinds(node):
        return False
    return any(
        type(v.owner.op.scalar_op).__name__ in _FLATTENING and is_random(v)
        for v in ancestors(node.op.inner_outputs)
        if v.owner and isinstance(v.owner.op, Elemwise)  # a maximum over draws has no point mass
    )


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
