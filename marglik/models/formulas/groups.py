"""The priors of the effects that vary between groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.errors import EvidenceError
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.pymc_private import default_transform
from marglik.models.formulas.correlation import beta_shapes, square_root
from marglik.models.formulas.design import Design
from marglik.models.formulas.variables import Variables, spare_name
from marglik.parsing import Term


def block_name(block: Sequence[Term]) -> str:
    """The terms of one bar, as in ``1+x|g``."""
    effects = "+".join(":".join(term.predictors) or "1" for term in block)
    return f"{effects}|{':'.join(block[0].group)}"


def sd_name(design: Design, term: Term) -> str:
    """The variable that holds the sd of a group term's coefficients."""
    return spare_name(design, f"{term.name}_sd")


def correlation_name(design: Design, block: Sequence[Term]) -> str:
    """The variable that holds the correlation matrix of one bar's coefficients."""
    return spare_name(design, f"{block_name(block)}_correlation")


def group_effects(variables: Variables, block: Sequence[Term], unit: Tensor) -> dict[Term, Tensor]:
    """The effect of each term of one bar, with a row for each group. `unit` is σ."""
    design = variables.design
    bases = [design.basis(term) for term in block]
    widths = [basis.shape[1] for basis in bases]
    sds = [_sd(variables, term, unit) for term in block]
    shape = len(design.groups[block[0].group]), sum(widths)
    standard = variables.unlisted(pm.Normal(variables.name(f"{block_name(block)}_z"), shape=shape))
    if len(block) > 1:
        standard = pt.dot(standard, _correlating(variables, block, widths).T)
    effects, start = {}, 0
    for term, basis, sd in zip(block, bases, sds, strict=True):
        coefficients = sd * standard[:, start : start + basis.shape[1]]
        is_plain = basis.shape == (1, 1)
        effects[term] = variables.effect(term, coefficients if is_plain else coefficients @ basis.T)
        start += basis.shape[1]
    return effects


def _sd(variables: Variables, term: Term, unit: Tensor) -> Tensor:
    """The sd in the data's units. By default it is σ√g for each sd of the term's covariates."""
    name = sd_name(variables.design, term)
    if (prior := variables.priors.get(term.name)) is None:
        g = variables.variance(term.name, "random_scale")
        mixture = "Normal with mean 0 and an InverseGamma(1/2, r²/2) variance, where r = {}"
        variables.state(g, f"the standardised effects of {term.name}", mixture, "random_scale")
        return pm.Deterministic(name, unit * pt.sqrt(g) / variables.design.spread(term))
    if default_transform(prior.owner.op, prior) is None:
        raise EvidenceError(
            f"The prior of the group term {term.name!r} is that of its sd, which is positive; pass "
            "one such as pm.HalfNormal.dist(1)."
        )
    sd = variables.given(term.name, name)
    return variables.state(sd, f"the sd of the normal effects of {term.name}")


def _correlating(variables: Variables, block: Sequence[Term], widths: list[int]) -> Tensor:
    """A square root of the correlation matrix, which is also named and labelled."""
    shapes, name = variables.setting("correlation_shape") + beta_shapes(widths), block_name(block)
    # Each angle is a variable of its own, since a long vector could be taken for latent effects.
    units = [
        pm.Beta(variables.name(f"{name}_partial_{i}"), shapes[i], shapes[i])
        for i in range(len(beta_shapes(widths)))
    ]
    subject = f"the correlation matrix of {' and '.join(term.name for term in block)}"
    lkj = "LKJ(eta={})"
    if max(widths) > 1:
        lkj += ", given that the contrasts of one term are uncorrelated"
    for unit in units:  # A report gives equal lines only once.
        variables.state(unit, subject, lkj, "correlation_shape")
    root = square_root(pt.stack(units), widths)
    labels = np.concatenate(
        [
            [term.name] if width == 1 else [f"{term.name}[{i}]" for i in range(width)]
            for term, width in zip(block, widths, strict=True)
        ]
    ).tolist()
    dims = variables.dims({variables.name(f"{name}_{side}"): labels for side in ("row", "column")})
    pm.Deterministic(correlation_name(variables.design, block), root @ root.T, dims=dims)
    return root
