"""A Gaussian formula's model as a density of its variances alone, which `auto` integrates.

With the default priors, everything else can be integrated out in closed form. This module reads the
blocks of effects from a formula's `Recipe` and from the model's current data.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from marglik.compat import Array
from marglik.models.formulas.common import WHITENING, in_design, under_g_prior
from marglik.models.formulas.correlation import beta_shapes, square_root
from marglik.models.formulas.groups import block_name
from marglik.models.formulas.variables import spare_name
from marglik.numerics.conjugate.g_priors import Effects, GPriors
from marglik.parsing import Term

if TYPE_CHECKING:
    from marglik.models.formulas.model import Recipe

# The most effects. The work grows as the cube of their number, and beyond this the sparse algebra
# of the collapsed route is quicker, although it has to be compiled.
MOST_EFFECTS = 300
# The limit on the rows times the effects, whose columns then take 270 MB.
MOST_ENTRIES = 2**25
# The fraction of the response's variance that must be left to the noise, for each row. With less,
# the variances may be too large for the closed form's digits.
LEAST_UNEXPLAINED = 1e-9
# A setting of the prior above this, or below its inverse, has a square that may overflow.
EXTREME = 1e100


@dataclass(frozen=True, eq=False)
class Reducer:
    """Reduces the model that a `recipe` built without its `absent` terms.

    `mean` and `log_sigma` are the names of the model's two variables with improper priors.
    """

    recipe: Recipe
    absent: Collection[str]
    mean: str
    log_sigma: str

    @np.errstate(all="ignore")
    def __call__(self, data: Mapping[str, Array]) -> GPriors | None:
        """The reduced density for these data, or None if they are too large or too odd for it."""
        recipe = self.recipe
        values, n_rows = (
            data[self._name(f"{recipe.design.parsed.response}_data")],
            len(recipe.offset),
        )
        n_effects = sum(map(self._n_effects, recipe.design.parsed.terms))
        if n_effects > min(MOST_EFFECTS, MOST_ENTRIES // n_rows) or values.shape != (n_rows,):
            return None
        linked = np.log(values) if recipe.family.kind == "positive" else values
        y, blocks = linked - recipe.offset, [*self._common(data), *self._grouped(data)]
        settings = [x for block in blocks for x in (*block.scales.values(), *block.shapes.values())]
        is_finite = all(np.isfinite(x).all() for x in (y, *(block.columns for block in blocks)))
        if not (
            is_finite and 0 < y.std() < np.inf and all(1 / EXTREME < x < EXTREME for x in settings)
        ):
            return None
        log_jacobian = -linked if recipe.family.kind == "positive" else np.zeros(n_rows)
        reduced = GPriors(y, blocks, self.mean, self.log_sigma, log_jacobian)
        return reduced if reduced.components.unexplained > LEAST_UNEXPLAINED * n_rows else None

    def _name(self, wanted: str) -> str:
        return spare_name(self.recipe.design, wanted)

    def _n_effects(self, term: Term) -> int:
        design = self.recipe.design
        n_groups = len(design.groups[term.group]) if term.group else 1
        return 0 if term.name in self.absent else n_groups * design.basis(term).shape[1]

    def _common(self, data: Mapping[str, Array]) -> Iterator[Effects]:
        """A block for each term of factors, and one for all the covariates."""
        design, start = self.recipe.design, 0
        covariates = under_g_prior(design, ())
        for term in in_design(design, (), self.absent):
            columns = data[self._name("design")][:, start:]
            if term in covariates:
                scale = data[self._name("covariate_scale")]
                whitened = columns @ data[self._name(WHITENING)]
                yield self._sizes(self._name("covariate"), whitened, scale)
                return
            contrasts = columns[:, : design.width(term)] @ design.basis(term)
            yield self._sizes(term.name, contrasts, data[self._name("fixed_scale")])
            start += design.width(term)

    def _sizes(self, name: str, columns: Array, scale: Array) -> Effects:
        scales = {self._name(f"{name}_g"): float(scale)}
        return Effects(self._name(f"{name}_size"), columns[..., None], scales, [1], {}, None, False)

    def _grouped(self, data: Mapping[str, Array]) -> Iterator[Effects]:
        """A block for each bar of the formula."""
        for whole in self.recipe.design.parsed.blocks:
            if block := [term for term in whole if term.name not in self.absent]:
                yield self._of_bar(block, data)

    def _of_bar(self, block: Sequence[Term], data: Mapping[str, Array]) -> Effects:
        recipe, design, name = self.recipe, self.recipe.design, block_name(block)
        parts = [recipe.columns[x] @ design.basis(x) / design.spread(x) for x in block]
        widths, group = [part.shape[1] for part in parts], block[0].group
        is_member = recipe.members[group][:, None] == np.arange(len(design.groups[group]))
        scale = float(data[self._name("random_scale")])
        shapes = {
            self._name(f"{name}_partial_{i}"): float(data[self._name("correlation_shape")] + shape)
            for i, shape in enumerate(beta_shapes(widths))
        }
        return Effects(
            name=self._name(f"{name}_z"),
            columns=is_member[..., None] * np.hstack(parts)[:, None],
            scales={self._name(f"{term.name}_g"): scale for term in block},
            widths=widths,
            shapes=shapes,
            correlating=partial(square_root, widths=widths, arrays=np) if shapes else None,
            is_standard=True,
        )
