"""The priors of the terms that have no group: factors, covariates and their interactions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import block_diag, solve_triangular

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.ops import Tensor
from marglik.models.formulas.design import Design
from marglik.models.formulas.variables import Variables, effect_dims
from marglik.parsing import Term

# The name of the ``pm.Data`` that holds the result of `whitening`.
WHITENING = "covariate_basis"
# The fraction of a column's length that must lie outside the span of the earlier columns. With
# less, rounding would cost the coefficients over half of their digits.
LEAST_INDEPENDENT = 1e-8


def under_g_prior(design: Design, priors: Collection[str]) -> list[Term]:
    """The terms that share the covariates' prior, which have a covariate and no prior given."""
    return [x for x in design.parsed.common if design.has_covariate(x) and x.name not in priors]


def in_design(design: Design, priors: Collection[str], absent: Collection[str]) -> list[Term]:
    """The common terms in the order of the design matrix, in which the covariates come last.

    A covariate that is `absent` stays, with an effect of 0, unless all of them are absent. So
    submodels with the same number of covariates differ only in the data `WHITENING`.
    """
    covariates = under_g_prior(design, priors)
    others = [x for x in design.parsed.common if x not in covariates and x.name not in absent]
    return [*others, *covariates] if any(x.name not in absent for x in covariates) else others


def common_effects(
    variables: Variables, columns: Mapping[Term, Array], unit: Tensor, absent: Collection[str]
) -> dict[Term, Tensor]:
    """The flat effect of each term of `in_design`. `unit` is σ, or what stands for it."""
    design, effects = variables.design, {}
    terms = in_design(design, variables.priors, absent)
    covariates = [term for term in under_g_prior(design, variables.priors) if term in terms]
    for term in (term for term in terms if term not in covariates):
        if term.name in variables.priors:
            effects[term] = _with_own_prior(variables, term)
        else:
            basis = design.basis(term)
            contrasts = "contrast" if basis.shape[1] == 1 else "contrasts"
            subject = f"the standardised {contrasts} of {term.name}"
            sizes = variables.sizes(term.name, basis.shape[1], "fixed_scale", subject)
            effects[term] = variables.effect(term, unit * pt.dot(basis, sizes))
    if covariates:
        matrix = whitening(design, covariates, columns, absent)
        n_slopes = matrix.shape[1]
        subject = _slopes_in_words(variables, n_slopes)
        sizes = variables.sizes(variables.name("covariate"), n_slopes, "covariate_scale", subject)
        slopes = unit * pt.dot(
            pm.Data(variables.name(WHITENING), matrix, shape=matrix.shape), sizes
        )
        start = 0
        for term in covariates:
            effects[term] = variables.effect(term, slopes[start : start + design.width(term)])
            start += design.width(term)
    return effects


def _slopes_in_words(variables: Variables, n_slopes: int) -> str:
    """What a report calls the effects under the covariates' default prior.

    It names no term, because submodels that have different covariates can share one model.
    """
    design = variables.design
    has_own = any(
        design.has_covariate(x) for x in design.parsed.common if x.name in variables.priors
    )
    slopes = "slope" if n_slopes == 1 else "slopes (whitened as in Zellner and Siow 1980)"
    return f"the {'other ' if has_own else ''}standardised {slopes}"


def whitening(
    design: Design, terms: Sequence[Term], columns: Mapping[Term, Array], absent: Collection[str]
) -> Array:
    """The matrix T that takes independent sizes to the entries of the covariates' effects.

    With X the centred columns of the terms that are present, T Tᵀ = n (XᵀX)⁻¹. That is the prior of
    Zellner and Siow (1980), as in Liang and others (2008). An absent term has rows of zeros.
    """
    bases = [design.basis(x)[:, : 0 if x.name in absent else None] for x in terms]
    owners = np.repeat([term.name for term in terms], [basis.shape[1] for basis in bases])
    matrix = np.hstack([columns[term] @ basis for term, basis in zip(terms, bases, strict=True)])
    lengths = np.linalg.norm(matrix, axis=0)
    triangle = np.linalg.qr(matrix - matrix.mean(axis=0), mode="r")
    # With fewer rows than columns, the later columns have no diagonal entry.
    remaining = np.pad(np.abs(np.diag(triangle)), (0, len(owners) - len(triangle)))
    if np.any(dependent := remaining <= LEAST_INDEPENDENT * lengths):
        _refuse_collinear(triangle, lengths, owners, int(dependent.argmax()), len(matrix))
    inverse = solve_triangular(triangle * np.sign(np.diag(triangle))[:, None], np.eye(len(owners)))
    return block_diag(*bases) @ inverse * np.sqrt(len(matrix))


def _refuse_collinear(triangle: Array, lengths: Array, owners: Array, i: int, n_rows: int) -> None:
    if len(owners) >= n_rows:
        raise EvidenceError(
            f"The covariates have {len(owners)} columns, and the data only {n_rows} rows; their "
            "default prior needs more rows than columns, so use fewer, or give them priors."
        )
    weights = np.linalg.solve(triangle[:i, :i], triangle[:i, i])
    involved = np.abs(weights) * lengths[:i] > np.sqrt(LEAST_INDEPENDENT) * lengths[i]
    others = [name for name in dict.fromkeys(owners[:i][involved].tolist()) if name != owners[i]]
    cause = f"is collinear with {quoted(others)}" if others else "has collinear columns"
    raise EvidenceError(
        f"The term {str(owners[i])!r} {cause}, so the covariates' default prior does not exist; "
        "leave it out or give it a prior of its own. In an interaction with a factor, the usual "
        "cause is an empty cell, or a level at which the covariate does not vary."
    )


def _with_own_prior(variables: Variables, term: Term) -> Tensor:
    """The user's prior holds for each entry. With a factor, the effect is their deviations."""
    basis, labels = variables.design.basis(term), effect_dims(variables.design, term)
    if basis.shape[0] == basis.shape[1]:
        return variables.given(term.name, term.name, labels).ravel()
    entries = variables.given(term.name, variables.name(f"{term.name}_uncentred"), labels)
    variables.state(entries, f"each effect of {term.name} before the effects are centred")
    return variables.effect(term, pt.dot(basis @ basis.T, entries.ravel()))
