"""Auditing a model for priors that are not normalised, or that cannot be.

A sampler does not need a prior's normalising constant, but the evidence does. This module lists the
priors whose mass must be measured, and refuses the models that have no evidence at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import CARRV, ICARRV, LKJCorrRV, WishartRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.traversal import ancestors
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.dims import is_labelled
from marglik.frontend.graph.distributions import (
    has_point_masses,
    is_handwritten,
    is_markov_chain,
    is_pymcs_own,
    parts_of,
    unused_missing,
)
from marglik.frontend.graph.numpy_mode import MODE, rewritten
from marglik.frontend.graph.ops import Tensor, does, names, reads_values
from marglik.frontend.graph.terms import Graph, log_density_terms
from marglik.frontend.pymc_private import HurdleRV, LKJCholeskyCovRV, default_transform, has_draws
from marglik.frontend.structure.cdfs import CdfTest
from marglik.frontend.structure.constraints import constraints
from marglik.frontend.structure.singular import singular_form
from marglik.numerics.structure import Structure

_FLAT = FlatRV, HalfFlatRV
# Before PyMC 6.4, the normalising constant of the LKJ distribution was wrong.
_LKJ_IS_WRONG = tuple(map(int, pm.__version__.split(".")[:2])) < (6, 4)
# The distributions whose normalising constant is wrong or missing in PyMC.
_WRONG_CONSTANT = CARRV, ICARRV, *((LKJCorrRV, LKJCholeskyCovRV) if _LKJ_IS_WRONG else ())

# The distributions whose mass is 1, provided that the distributions inside them have mass 1. The
# mass of any other prior is measured.
UNIVARIATE = """
    AsymmetricLaplace Bernoulli Beta BetaBinomial Binomial Categorical Cauchy DiscreteUniform
    DiscreteWeibull ExGaussian Exponential Gamma Geometric Gumbel HalfCauchy HalfNormal HalfStudentT
    HyperGeometric Interpolated InverseGamma Kumaraswamy Laplace Logistic LogitNormal LogNormal
    Moyal NegativeBinomial Normal Pareto Poisson Rice SkewNormal SkewStudentT StudentT Triangular
    TruncatedNormal Uniform VonMises Wald Weibull
"""
JOINT = """
    AR Censored DiracDelta Dirichlet DirichletMultinomial EulerMaruyama GARCH11 KroneckerNormal
    MatrixNormal Mixture Multinomial MvNormal MvStudentT RandomWalk StickBreakingWeights Truncated
    Wishart ZeroSumNormal
"""
_TYPES = (getattr(getattr(pm, name), "rv_type", None) for name in (UNIVARIATE + JOINT).split())
_NORMALISED = *(kind for kind in _TYPES if isinstance(kind, type)), HurdleRV, LKJCorrRV


def read_structure(
    model: pm.Model, prior_potentials: Sequence[str], graph: Graph, cdfs: Mapping[str, CdfTest]
) -> Structure:
    """Build the model's `Structure`, classifying each prior by its distribution and transform."""
    potentials = [p for p in model.potentials if p.name in prior_potentials]

    def needed_by(variables: Sequence[Tensor]) -> tuple[str, ...]:
        upstream = set(ancestors(variables, blockers=model.observed_RVs))
        return tuple(rv.name for rv in model.free_RVs if rv in upstream)

    lineage = {x.name: needed_by([x]) for x in (*model.free_RVs, *potentials)}
    # A flat prior that a prior Potential reshapes may be proper after all.
    under_potential = {name for p in potentials for name in lineage[p.name]}
    in_prior = [name for name in names(potentials) if name in graph.prior]
    limiting = [
        name
        for name, penalty in constraints(model).items()
        if name in in_prior and penalty == -np.inf
    ]
    suspects = [name for name in in_prior if name not in limiting]
    improper, imputed, predicted = [], [], []
    for rv in (
        rv for rv in model.free_RVs if rv.name in graph.prior or rv.name in graph.summed_out
    ):
        parts = _density_parts(model, rv)
        if (
            any(does(p, *_FLAT) or _is_disconnected(p) for p in parts)
            and rv.name not in under_potential
        ):
            improper.append(rv.name)
        elif any(does(part, PartialObservedRV) for part in parts):
            if rv.name in graph.prior:
                imputed.append(rv.name)
                bases = (part for part in parts if not does(part, PartialObservedRV))
                if not rv.owner.op.ndim_supp and all(map(_is_normalised, bases)):
                    predicted.append(rv.name)
        elif (
            not all(map(_is_normalised, parts))
            or not keeps_support(model, rv)
            or (rv.name in cdfs and cdfs[rv.name].is_doubtful(graph.dim))
        ):
            suspects.append(rv.name)
    unnormalised = (
        rv.name
        for rv in model.observed_RVs
        if any(does(part, CARRV, ICARRV, *_FLAT) for part in _density_parts(model, rv))
        or does(rv.owner, *_WRONG_CONSTANT)
    )
    return Structure(
        blocks=tuple(graph.blocks),
        improper=tuple(improper),
        suspects=tuple(suspects),
        imputed=tuple(imputed),
        predicted=tuple(predicted),
        constraints=tuple(limiting),
        lineage=lineage,
        in_potentials=needed_by(model.potentials),
        unnormalised_observed=tuple(unnormalised),
        summed_out=tuple(graph.summed_out),
        singular=singular_form(model),
    )


def refuse_unusable(model: pm.Model) -> None:
    """Refuse a model whose log density is not a density that could be integrated."""
    unused = unused_missing(model)
    for rv in model.basic_RVs:
        if any(does(part, MinibatchRandomVariable) for part in parts_of(model, rv)):
            raise EvidenceError(
                f"{rv.name!r} has total_size or a minibatch, which rescales its likelihood; "
                "remove total_size and observe all the data."
            )
        if rv not in model.free_RVs or rv in unused:
            continue
        if not does(rv.owner, PartialObservedRV) and (
            tied := [y.name for y in model.observed_RVs if y.owner is rv.owner]
        ):
            raise EvidenceError(
                f"The parameter {rv.name!r} shares one density with the data {quoted(tied)}, so "
                "the prior cannot be told from the likelihood; pass the model as it was before "
                "you marginalised it."
            )
        if _has_placeholder_density(model, rv):
            raise EvidenceError(
                f"The log density of {rv.name!r} is a placeholder that ignores the variable's "
                "value, as BART's is. Only a sampler of its own knows its prior, so the model has "
                "no evidence that could be computed; give the variable a prior with a density, "
                "such as a spline's or a Gaussian process's."
            )
        if has_point_masses(model, rv):
            raise EvidenceError(
                f"The prior of {rv.name!r} has point masses, which an integral misses; "
                "write it as a Deterministic of continuous and discrete variables."
            )
        if does(rv.owner, WishartRV) and model.rvs_to_transforms[rv] is None:
            raise EvidenceError(
                f"{rv.name!r} is a Wishart with no transform onto symmetric matrices; "
                "use pm.LKJCholeskyCov instead."
            )
        if does(rv.owner, PartialObservedRV) and _has_tied_entries(rv.owner.inputs[0]):
            raise EvidenceError(
                f"The missing entries {rv.name!r} are tied to the others, as shares that sum to 1 "
                "are, and PyMC does not hold them to that; fill them in, or drop those rows."
            )


def lacking_a_jacobian(model: pm.Model) -> list[str]:
    """The LKJCorr variables whose density has the wrong shape, which no constant can mend.

    PyMC 6.0 made the variable a Cholesky factor, and only PyMC 6.4 added the Jacobian of that
    change. For a matrix of two rows the Jacobian is 1.
    """
    factors = [
        rv for rv in model.basic_RVs if does(rv.owner, LKJCorrRV) and rv.owner.op.ndim_supp == 2
    ]
    return [rv.name for rv in factors if _LKJ_IS_WRONG and rv.shape[-1].eval(mode=MODE) > 2]


def _has_placeholder_density(model: pm.Model, rv: Tensor) -> bool:
    """Whether a variable can be drawn from, and yet has the same log density everywhere.

    No distribution on an unbounded range has both properties. Flat, which cannot be drawn from, is
    merely improper, and so is a flat density that the user wrote without a way to draw from it.
    """
    node = rv.owner
    if is_labelled(rv) or model.rvs_to_transforms[rv] is not None:
        return False
    if is_pymcs_own(node) or does(node, *_FLAT) or not has_draws(node):
        return False
    if any(other is not rv and other.owner is node for other in model.basic_RVs):
        return False  # PyMC assigns the joint density of these variables to only one of them.
    term = log_density_terms(model, [rv])[rv.name]
    (simplified,) = rewritten([term])
    return not reads_values(simplified, model.rvs_to_values[rv])


def _density_parts(model: pm.Model, rv: Tensor) -> list[Any]:
    """The nodes of the distributions that make up a variable's density.

    If a CustomDist has a ``logp``, its ``dist`` is used only for drawing, and so is left out.
    """
    return [rv.owner] if is_handwritten(rv.owner) else list(parts_of(model, rv))


def _has_tied_entries(dist: Tensor) -> bool:
    """Whether a joint distribution lies on a surface, to which only its transform keeps it."""
    return bool(dist.owner.op.ndim_supp) and default_transform(dist.owner.op, dist) is not None


def _is_normalised(node: Any) -> bool:
    """Whether a distribution is known to have mass 1, provided that its parts do."""
    if does(node, CustomSymbolicDistRV):
        return not is_handwritten(node)
    if does(node, *_WRONG_CONSTANT):
        return False
    if does(node, LKJCholeskyCovRV):  # its standard deviations lose any negative support
        sd = node.inputs[-1]
        return getattr(default_transform(sd.owner.op, sd), "name", None) == "log"
    return does(node, *_NORMALISED) or is_markov_chain(node)


def _is_disconnected(node: Any) -> bool:
    """Whether a node is an ICAR whose adjacency graph has several connected components.

    Such a prior is improper, since one soft sum-to-zero term cannot fix the level of each
    component.
    """
    if not does(node, ICARRV):
        return False
    edges = pt.neq(node.op.dist_params(node)[0], 0).eval(mode=MODE)
    return bool(connected_components(csr_array(edges), directed=False)[0] > 1)


def keeps_support(model: pm.Model, rv: Tensor) -> bool:
    """Whether the transform reaches all of the support, as the default one does."""
    actual = model.rvs_to_transforms[rv]
    # A labelled variable has its own kinds of transform, of which we recognise only the simplest.
    if is_labelled(rv):
        core = getattr(rv.owner.op, "core_op", None)
        if actual is None or actual.name not in ("log", "logodds"):
            return actual is None and getattr(core, "ndim_supp", 1) == 0
        return getattr(default_transform(core, rv), "name", None) == actual.name
    default = default_transform(rv.owner.op, rv)
    if actual is None:
        return default is None or default.name in ("log", "logodds", "interval", "circular")

    def identity(transform: Any) -> tuple[Any, ...]:
        # Interval is both a default and a user's choice; the function for its bounds tells which.
        bounds = getattr(getattr(transform, "args_fn", None), "__code__", None)
        return type(transform), bounds, getattr(transform, "zerosum_axes", None)

    return identity(actual) == identity(default)
