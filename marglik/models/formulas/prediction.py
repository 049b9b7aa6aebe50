"""`formula_predict`: the posterior predictive distribution of new rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.naming import stored_name
from marglik.frontend.graph.numpy_mode import MODE, without_compiler
from marglik.models.formulas.design import Design, evaluate
from marglik.models.formulas.groups import correlation_name, sd_name
from marglik.models.formulas.model import Recipe, recipe_of
from marglik.models.formulas.variables import effect_dims, spare_name
from marglik.parsing import Term
from marglik.seeds import Seed, generator


def formula_predict(
    model: pm.Model, idata: InferenceData, data: pd.DataFrame, *, random_seed: Seed = None
) -> xr.Dataset:
    """Predict new rows with a model that `formula` built.

    A group that the model has not seen gets effects from the distribution of the groups. Rows with
    the same new label share them.

    Parameters
    ----------
    model
        What `formula` returned.
    idata
        Posterior draws of that model, or of a copy that `restrict` made. An `average` of its
        submodels serves too, for groups that the model has seen.
    data
        The new rows, with the columns that the formula's right side reads. A binomial model also
        needs their numbers of trials.

    Returns
    -------
    xarray.Dataset
        Over ``chain``, ``draw`` and ``row``: ``mean``, which is the expected response, and
        ``response``, which adds the noise. A binary or ordered response is given as its place among
        the levels, counted from 0.

    Examples
    --------
    >>> import marglik, pandas as pd
    >>> from marglik.models import formula, formula_predict
    >>> data = pd.DataFrame({"year": range(2000, 2006), "y": [1.0, 2.1, 2.9, 4.1, 4.9, 6.0]})
    >>> model = formula("y ~ year", data)
    >>> draws = marglik.estimate(model, random_seed=0).idata
    >>> round(float(formula_predict(model, draws, pd.DataFrame({"year": [2009]}))["mean"].mean()))
    10
    """
    if (recipe := recipe_of(model)) is None:
        raise EvidenceError("This model did not come from marglik.models.formula; pass that one.")
    if "posterior" not in (groups := compat.any_groups(idata)):
        raise EvidenceError("idata has no posterior; pass the idata of the model's Estimate.")
    if not isinstance(data, pd.DataFrame) or not len(data):
        raise EvidenceError("data must be a pandas DataFrame with at least one row.")
    _refuse_unless_by_row(recipe, data)
    posterior, rng, family = groups["posterior"], generator(random_seed), recipe.family
    draws = _Draws(posterior, recipe.design)
    parameters = {name: draws.named(name)[:, None] for name in family.parameters}
    if family.kind == "trials":
        parameters["trials"] = _trials(recipe.design, data)
    predictor = pt.as_tensor(parameters.get("Intercept", 0) + _effects(recipe, draws, data, rng))
    with without_compiler():
        response = family.distribution.dist(**family.arguments(predictor, parameters))
        found = pm.draw([family.mean(predictor, parameters), response], random_seed=rng, mode=MODE)
    dims, shape = ("chain", "draw", "row"), (posterior.sizes["chain"], -1, len(data))
    return xr.Dataset(
        {
            name: (dims, x.reshape(shape))
            for name, x in zip(("mean", "response"), found, strict=True)
        },
        {"chain": posterior["chain"], "draw": posterior["draw"], "row": np.arange(len(data))},
    )


def _refuse_unless_by_row(recipe: Recipe, data: pd.DataFrame) -> None:
    """Refuse a predictor whose value in one row depends on the other rows, as a mean does.

    The transforms of formulae, such as ``center`` and ``bs``, remember the first rows and pass.
    """
    parsed = recipe.design.parsed

    def values(text: str, rows: pd.DataFrame) -> Array:
        found = evaluate(parsed, text, rows)
        return np.asarray(found.x if text in recipe.design.offsets else found)

    for text in filter(parsed.callee, [*recipe.design.predictors, *recipe.design.offsets]):
        apart = np.concatenate([values(text, recipe.data), values(text, data)])
        both = pd.concat([rows[sorted(parsed.columns([text]))] for rows in (recipe.data, data)])
        together = values(text, both.reset_index(drop=True))
        agree = np.allclose if together.dtype.kind == "f" else np.array_equal
        if not agree(apart, together):
            raise EvidenceError(
                f"The value of {text} in a row depends on the other rows, so it would mean "
                "something else in new ones; compute it as a column, or use center(x) or scale(x)."
            )


class _Draws:
    """A posterior's variables as arrays, with the chains joined along the first axis."""

    def __init__(self, posterior: xr.Dataset, design: Design) -> None:
        self._posterior, self._design = posterior, design

    def named(self, name: str) -> Array:
        """A variable that is no term."""
        return self._array(spare_name(self._design, name), [...])

    def effect(self, term: Term) -> Array:
        """A term's effect, with its groups, if any, and then its entries along one last axis."""
        effect = self._array(term.name, list(effect_dims(self._design, term)))
        return effect.reshape(*effect.shape[: 1 + bool(term.group)], -1)

    def _array(self, name: str, dims: list[Any]) -> Array:
        if (name := stored_name(name)) not in self._posterior:
            raise EvidenceError(
                f"The draws lack {name!r}, and have only {quoted(self._posterior)}; pass draws of "
                "this very model."
            )
        values = self._posterior[name].transpose("chain", "draw", *dims).to_numpy()
        return values.reshape(-1, *values.shape[2:])


def _effects(recipe: Recipe, draws: _Draws, data: pd.DataFrame, rng: np.random.Generator) -> Array:
    """The offset and every term's part of the linear predictor, shaped (draw, row)."""
    design = recipe.design
    total = design.offset(data)[None]
    for term in design.parsed.common:
        total = total + draws.effect(term) @ design.columns(term, data).T
    for block in design.parsed.blocks:
        members, known = design.members(block[0].group, data), design.groups[block[0].group]
        index = known.get_indexer(members)
        codes, unseen = pd.factorize(members[index < 0])
        if alike := [label for label in unseen if str(label) in set(map(str, known))]:
            raise EvidenceError(
                f"The group {alike[0]!r} has another type than the same label had when the model "
                "was built; convert that column, as with astype(int) or astype(str)."
            )
        index[index < 0] = len(known) + codes
        effects = [draws.effect(term) for term in block]
        if len(unseen):
            fresh = _of_new_groups(design, block, draws, len(unseen), rng)
            effects = [np.concatenate(pair, axis=1) for pair in zip(effects, fresh, strict=True)]
        for term, effect in zip(block, effects, strict=True):
            total = total + np.einsum("dre,re->dr", effect[:, index], design.columns(term, data))
    return total


def _of_new_groups(
    design: Design, block: Sequence[Term], draws: _Draws, n: int, rng: np.random.Generator
) -> list[Array]:
    """Each term's effects in `n` new groups, shaped (draw, group, entry)."""
    bases = [design.basis(term) for term in block]
    sds = [draws.named(sd_name(design, term))[:, None, None] for term in block]
    ends = np.cumsum([basis.shape[1] for basis in bases])
    standard = rng.standard_normal((len(sds[0]), n, ends[-1]))
    if len(block) > 1:
        standard = standard @ np.linalg.cholesky(draws.named(correlation_name(design, block))).mT
    parts = zip(np.split(standard, ends[:-1], axis=-1), sds, bases, strict=True)
    return [sd * part @ basis.T for part, sd, basis in parts]


def _trials(design: Design, data: pd.DataFrame) -> Array:
    """The second argument of ``p(successes, trials)``, since new rows have no successes."""
    call = design.parsed.expressions[design.parsed.response]
    trials = call.kwargs.get("trials") or call.args[1]
    parsed = design.parsed._replace(expressions={str(trials): trials})
    return np.asarray(evaluate(parsed, str(trials), data))
