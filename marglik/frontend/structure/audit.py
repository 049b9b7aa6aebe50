"""Reading a model for priors that are not normalised, or cannot be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.multivariate import CARRV, ICARRV, LKJCorrRV, WishartRV, _LKJCholeskyCovRV
from pymc.distributions.transforms import _default_transform
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from scipy.sparse.csgraph import connected_components

from marglik.compat import PYMC_5
from marglik.errors import EvidenceError
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor, does, is_random, names
from marglik.frontend.graph.terms import Graph
from marglik.frontend.structure.singular import singular_form
from marglik.numerics.structure import Structure

_FLAT = FlatRV, HalfFlatRV
_POINT_MASSES = CensoredRV, _HurdleRV, DiracDeltaRV
_FLATTENING = ps.Clip, ps.Maximum, ps.Minimum, ps.Floor, ps.Ceil, ps.RoundHalfToEven
_WRONG_CONSTANT = CARRV, ICARRV, *((LKJCorrRV, _LKJCholeskyCovRV) if PYMC_5 else ())
_TRUSTED_HOMES = "pytensor.tensor.random.", "pymc.distributions."


def read_structure(model: pm.Model, prior_potentials: Sequence[str], graph: Graph) -> Structure:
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
        if any(does(p, *_FLAT) or _is_disconnected(p) for p in parts) and rv.name not in shaped:
            improper.append(rv.name)
        elif any(does(part, PartialObservedRV) for part in parts):
            imputed.append(rv.name)
        elif not all(map(_is_normalised, parts)) or not _keeps_support(model, rv):
            suspects.append(rv.name)
    lacking = (rv.name for rv in model.observed_RVs if does(rv.owner, *_WRONG_CONSTANT))
    return Structure(
        blocks=tuple(graph.blocks),
        improper=tuple(improper),
        suspects=tuple(suspects),
        imputed=tuple(imputed),
        lineage=lineage,
        unnormalised_observed=tuple(lacking),
        summed_out=tuple(graph.summed_out),
        singular=singular_form(model),
    )


def refuse_unusable(model: pm.Model) -> None:
    """Refuse a model whose log density is not a density that could be integrated."""
    for rv in model.basic_RVs:
        parts = list(_distributions(model, rv))
        if any(does(part, MinibatchRandomVariable) for part in parts):
            raise EvidenceError(
                f"{rv.name!r} has total_size or a minibatch, which rescales its likelihood; "
                "remove total_size and observe all the data."
            )
        if rv not in model.free_RVs:
            continue
        has_masses = any(does(part, *_POINT_MASSES) for part in parts) or _is_clipped(rv.owner)
        if has_masses and rv.dtype.startswith("float"):
            raise EvidenceError(
                f"The prior of {rv.name!r} has point masses, which an integral misses; "
                "write it as a Deterministic of continuous and discrete variables."
            )
        if does(rv.owner, WishartRV) and model.rvs_to_transforms[rv] is None:
            raise EvidenceError(
                f"{rv.name!r} is a Wishart with no transform onto symmetric matrices; "
                "use pm.LKJCholeskyCov instead."
            )


def _distributions(model: pm.Model, rv: Tensor) -> Iterator[Any]:
    """The node of `rv` and of the distributions inside it, such as a mixture's components."""
    others = [v for v in model.basic_RVs if v is not rv]
    pending = [v.owner for v in ancestors([rv], blockers=others) if v.owner and v not in others]
    while pending:
        node = pending.pop()
        if does(node, RandomVariable, SymbolicRandomVariable, MinibatchRandomVariable):
            yield node
        if does(node, CustomSymbolicDistRV, Scan):
            pending += [v.owner for v in ancestors(node.op.inner_outputs) if v.owner]


def _is_normalised(node: Any) -> bool:
    if does(node, CustomSymbolicDistRV):
        return bool(node.op.inline_logprob)  # PyMC derived the density; nobody wrote it
    if does(node, *_WRONG_CONSTANT, *_FLAT, CustomDistRV):
        return False
    if does(node, _LKJCholeskyCovRV):  # its standard deviations lose any negative support
        sd = node.inputs[-1]
        return getattr(_default_transform(sd.owner.op, sd), "name", None) == "log"
    return type(node.op).__module__.startswith(_TRUSTED_HOMES)


def _is_clipped(node: Any) -> bool:
    """Whether a CustomDist's ``dist`` clips or rounds a random quantity."""
    inner = ancestors(node.op.inner_outputs) if does(node, CustomSymbolicDistRV) else ()
    return any(does(v.owner, *_FLATTENING) and is_random(v) for v in inner)


def _is_disconnected(node: Any) -> bool:
    """One soft sum-to-zero term cannot pin the levels of an ICAR's separate components."""
    if not does(node, ICARRV):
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
