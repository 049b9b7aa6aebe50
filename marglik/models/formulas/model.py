"""`formula`: a regression model from a formula, with priors that were made for testing."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.closed_form import attach_reducer
from marglik.frontend.formula import DEFAULT_PRIORS, Formula, Statement, requirements, with_formula
from marglik.frontend.graph.ops import Tensor, graph_signature, is_random
from marglik.frontend.reference_priors import LogScaleReference, Reference, typical_values
from marglik.models.formulas.common import common_effects
from marglik.models.formulas.design import Design
from marglik.models.formulas.families import (
    FAMILIES,
    STANDARDISED,
    Family,
    Response,
    family_named,
    read_response,
)
from marglik.models.formulas.groups import group_effects
from marglik.models.formulas.reduction import Reducer
from marglik.models.formulas.variables import SETTINGS, Variables, spare_name
from marglik.parsing import Term, parse, storable

# The attribute of a model that holds its `Recipe`, with the signature of the graph that it built.
_RECIPE = "_marglik_recipe"
# The fraction of the response's size below which the residuals of a fit are rounding errors.
EXACT_FIT = 1e-12
# The lower bound on a Student-t's degrees of freedom ν. Under the prior 1/σ, k equal values
# among n make the evidence infinite if ν can be below (k - 1) / (n - k) (Fernández and Steel 1999).
LEAST_NU = 2


def formula(
    formula: str,
    data: pd.DataFrame,
    family: str = "gaussian",
    priors: Mapping[str, Tensor] | None = None,
) -> pm.Model:
    """A regression, an ANOVA or a mixed model, with default priors for Bayes factors.

    For a Gaussian response the priors are those of R's BayesFactor and of JASP. Each effect is
    measured in units of the noise sd, and has a Cauchy prior. A Bayes factor therefore does not
    depend on a predictor's origin or units, on the names of levels, or on the order of rows and
    terms. The prior scales are the ``pm.Data`` ``fixed_scale``, ``covariate_scale`` and
    ``random_scale``, which `sweep` can vary.

    Each term is a variable of that name, in the data's units. A factor's effects sum to zero over
    its levels. Covariates are centred, so ``Intercept`` and the other terms are taken at their
    means. `formula_predict` predicts new rows.

    Parameters
    ----------
    formula
        In lme4's notation, such as ``"y ~ a * x + (x|g)"``. Two bars, as in ``(x||g)``, leave a
        group's effects uncorrelated. A formula can call NumPy as ``np``, so it is code: use only
        formulas that you trust.
    data
        Text, booleans and categoricals are factors, and numbers are covariates unless the formula
        has them in ``C(...)``. No value that the formula reads may be missing.
    family
        ``"gaussian"``, ``"lognormal"``, ``"t"``, ``"bernoulli"``, ``"binomial"`` with a response
        such as ``p(successes, trials)``, ``"poisson"``, ``"negativebinomial"``, or ``"cumulative"``
        for ordered levels.
    priors
        Your own priors in the data's units, as in ``{"x": pm.Normal.dist(0, 10)}``. The keys are
        terms, or ``"Intercept"``, ``"sigma"``, ``"nu"`` or ``"dispersion"``. The prior of a group
        term is that of its sd, which for a factor is the sd of a difference between two levels over
        √2. The prior of a factor holds for each level, and their mean is then
        subtracted.

    References
    ----------
    Rouder, Morey, Speckman and Province (2012), Default Bayes factors for ANOVA designs. Liang,
    Paulo, Molina, Clyde and Berger (2008), Mixtures of g priors for Bayesian variable selection.

    Examples
    --------
    >>> import marglik, pandas as pd
    >>> from marglik.models import formula
    >>> data = pd.DataFrame({"y": [4.1, 5.0, 4.6, 6.3, 5.8, 7.0], "diet": list("aaabbb")})
    >>> effect, null = formula("y ~ diet", data), formula("y ~ 1", data)
    >>> round(marglik.bayes_factor(effect, null, random_seed=0).log_bf)
    1
    """
    if (chosen := family_named(family)) is None:
        raise EvidenceError(f"Unknown family {family!r}; choose one of {quoted(FAMILIES)}.")
    if not isinstance(data, pd.DataFrame) or len(data) < 2:
        raise EvidenceError("data must be a pandas DataFrame with at least two rows.")
    parsed = parse(formula)
    if not parsed.has_intercept:
        raise EvidenceError(
            f"{formula!r} has no intercept, and the default priors are for effects around one; "
            "remove the 0 or the -1, or write the model in Bambi or PyMC."
        )
    if any(parsed.response in (*term.predictors, *term.group) for term in parsed.terms):
        raise EvidenceError(
            f"{parsed.response!r} is on both sides of {formula!r}; remove it from the right side."
        )
    response, design = read_response(parsed, data, chosen), Design.of(parsed, data)
    recipe = Recipe(
        text=" ".join(formula.split()),
        design=design,
        family=chosen,
        response=response,
        data=data[sorted(parsed.columns([*design.predictors, *design.offsets]))].copy(),
        priors=_checked_priors(priors, design, chosen),
        columns={term: design.columns(term, data) for term in design.parsed.terms},
        members={
            x: levels.get_indexer(design.members(x, data)) for x, levels in design.groups.items()
        },
        offset=design.offset(data),
    )
    _refuse_exact_fit(recipe)
    _refuse_ties(recipe)
    model = recipe.build()
    setattr(model, _RECIPE, (graph_signature(model), recipe))
    return model


def recipe_of(model: pm.Model) -> Recipe | None:
    """How a model was built, if `formula` returned it and nothing has been added to it since."""
    signature, recipe = getattr(model, _RECIPE, (None, None))
    return recipe if recipe and signature == graph_signature(model) else None


def settings_of(model: pm.Model) -> dict[str, str]:
    """The name of the ``pm.Data`` that holds each of the prior's settings that a model uses."""
    recipe = recipe_of(model)
    names = {setting: spare_name(recipe.design, setting) for setting in SETTINGS} if recipe else {}
    return {setting: name for setting, name in names.items() if name in model}


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that is needed to build a formula's model, and those of its submodels.

    `text` is the formula as it was written. `data` has the columns that the predictors read,
    `columns` has each term's matrix, and `members` has each row's place among a group's levels.
    """

    text: str
    design: Design
    family: Family
    response: Response
    data: pd.DataFrame
    priors: Mapping[str, Tensor]
    columns: Mapping[Term, Array]
    members: Mapping[tuple[str, ...], Array]
    offset: Array

    @property
    def linked(self) -> Array:
        """A continuous response on the scale of the linear predictor, less the offset."""
        values = self.response.values
        return (np.log(values) if self.family.kind == "positive" else values) - self.offset

    def build(self, absent: Collection[str] = ()) -> pm.Model:
        """The model without the `absent` terms."""
        parsed, family = self.design.parsed, self.family
        with pm.Model(model=None) as model:
            variables = Variables(model, self.design, self.priors)
            rows = variables.dims({variables.name("observation"): range(len(self.offset))})
            parameters = {name: self._parameter(variables, name) for name in family.parameters}
            unit = family.unit or parameters["sigma"]
            predictor = parameters.get("Intercept", 0.0) + self._effects(variables, unit, absent)
            if self.response.trials is not None:
                parameters["trials"] = pm.Data(variables.name("trials"), self.response.trials)
            observed = pm.Data(variables.name(f"{parsed.response}_data"), self.response.values)
            arguments = family.arguments(predictor, parameters)
            family.distribution(
                storable(parsed.response), **arguments, observed=observed, dims=rows
            )
        if family.parameters == ("Intercept", "sigma") and not self.priors:
            attach_reducer(model, Reducer(self, tuple(absent), *typical_values(model)))
        terms = {term.name: term for term in parsed.terms}
        notes = (*self._on_default_priors(), *_on_margins(self.design))
        derived = dict.fromkeys(x.name for x in (*model.deterministics, *model.data_vars))
        statement = Statement(self.text, family.in_words, derived | variables.stated)
        facts = Formula(terms, notes, requires=requirements(terms), statement=statement)
        return with_formula(model, facts)

    def _on_default_priors(self) -> Iterator[str]:
        """The note that says what a standardised effect is, if any term has a default prior."""
        if any(term.name not in self.priors for term in self.design.parsed.terms):
            yield (
                f"{DEFAULT_PRIORS} A standardised effect is {STANDARDISED[self.family.unit]}, and "
                "a standardised slope is the effect of one sd of its covariate."
            )

    def _effects(self, variables: Variables, unit: Tensor, absent: Collection[str]) -> Tensor:
        """The sum of the offset and of every term's part of the linear predictor."""
        total = pt.as_tensor(self.offset)
        if effects := common_effects(variables, self.columns, unit, absent):
            matrix = pm.Data(
                variables.name("design"), np.hstack([self.columns[x] for x in effects])
            )
            total += matrix @ pt.concatenate(list(effects.values()))
        for whole in self.design.parsed.blocks:
            block = [term for term in whole if term.name not in absent]
            for term, effect in (group_effects(variables, block, unit) if block else {}).items():
                of_rows = effect[self.members[term.group]]
                total += (of_rows * self.columns[term] if term.predictors else of_rows).sum(axis=1)
        return total

    def _parameter(self, variables: Variables, key: str) -> Tensor:
        """One of the family's own parameters, with its prior."""
        name = variables.name(key)
        if key in self.priors:
            return variables.given(key, name)
        if key == "Intercept":
            return self._intercept(variables, name)
        if key == "sigma":
            log_name = "log_sdlog" if self.family.kind == "positive" else "log_sigma"
            log_sd = LogScaleReference(variables.name(log_name), np.log(self.linked.std() or 1.0))
            return pm.Deterministic(name, pt.exp(log_sd))
        if key == "nu":
            # The gamma prior is that of Juárez and Steel (2010).
            excess = pm.Gamma(variables.name("nu_excess"), 2, 0.1)
            variables.state(excess, f"nu - {LEAST_NU}")
            return pm.Deterministic(name, LEAST_NU + excess)
        if key == "dispersion":
            return pm.HalfNormal(name, 1)  # It is 0 for Poisson counts, and 1 for geometric ones.
        return self._thresholds(variables, name)

    def _intercept(self, variables: Variables, name: str) -> Tensor:
        if self.family.kind in ("binary", "trials"):
            # The probability of success at the mean offset is uniform.
            return pm.Logistic(name, -self.offset.mean(), 1)
        if self.family.kind == "count":
            return Reference(name, np.log(self.response.values.sum() / np.exp(self.offset).sum()))
        if self.family.kind == "positive":
            # The flat mean of a log has other units than that of a value, so their arbitrary
            # constants do not cancel. With another name here, such a comparison is refused.
            return pm.Deterministic(name, Reference(variables.name("meanlog"), self.linked.mean()))
        return Reference(name, self.linked.mean())

    def _thresholds(self, variables: Variables, name: str) -> Tensor:
        """The levels' probabilities at the mean offset are uniform over the simplex."""
        assert self.response.levels is not None
        cuts = [f"{low}|{high}" for low, high in pairwise(self.response.levels)]
        shares = pm.Dirichlet(variables.name("level_share"), np.ones(len(cuts) + 1))
        variables.state(shares, "the levels' probabilities at the predictors' means")
        below, above = pt.cumsum(shares)[:-1], pt.cumsum(shares[::-1])[::-1][1:]
        dims = variables.dims({variables.name("cut"): cuts})
        return pm.Deterministic(name, pt.log(below / above) + self.offset.mean(), dims=dims)


def _checked_priors(priors: object, design: Design, family: Family) -> dict[str, Tensor]:
    if not isinstance(priors := {} if priors is None else priors, Mapping):
        raise EvidenceError("priors must map names to priors, as in {'x': pm.Normal.dist(0, 1)}.")
    own = {storable(str(name)): prior for name, prior in priors.items()}
    terms = [term.name for term in design.parsed.terms]
    parameters = [name for name in family.parameters if name != "threshold"]
    inputs.known("priors", own, [*terms, *parameters])
    for name, prior in own.items():
        if name in terms and name in parameters:
            raise EvidenceError(f"{name!r} is a term and a parameter too; rename that column.")
        if not (getattr(prior, "owner", None) and is_random(prior)) or prior.name:
            raise EvidenceError(
                f"The prior of {name!r} must be a PyMC distribution made with .dist(); pass one "
                "such as pm.Normal.dist(0, 1), or fix a value with pm.do."
            )
    return own


def _refuse_exact_fit(recipe: Recipe) -> None:
    """Under the prior 1/σ, a response with no noise left has an infinite evidence."""
    if recipe.family.unit or "sigma" in recipe.priors:
        return
    parsed, values = recipe.design.parsed, recipe.linked
    parts = [recipe.columns[term] @ recipe.design.basis(term) for term in parsed.common]
    matrix = np.hstack([np.ones((len(values), 1)), *parts])
    matrix /= np.maximum(np.linalg.norm(matrix, axis=0), np.finfo(float).tiny)
    solution, _, rank, _ = np.linalg.lstsq(matrix, values)
    residual = np.abs(values - matrix @ solution).max()
    if rank < len(values) and residual <= EXACT_FIT * np.abs(values).max():
        cause = "is constant" if np.ptp(values) == 0 else "is an exact function of the predictors"
        raise EvidenceError(
            f"The response {parsed.response!r} {cause}, so it has no noise and its evidence is "
            "infinite; check that the columns are the right ones."
        )


def _refuse_ties(recipe: Recipe) -> None:
    """Refuse a Student-t response with so many equal values that its evidence is infinite."""
    if "nu" not in recipe.family.parameters or {"nu", "sigma"} & set(recipe.priors):
        return
    n, tied = len(recipe.linked), np.unique(recipe.linked, return_counts=True)[1].max()
    if tied - 1 >= LEAST_NU * (n - tied):
        raise EvidenceError(
            f"{tied} of the {n} values of {recipe.design.parsed.response!r} are equal, so a "
            "Student-t can fit them with no noise and its evidence is infinite; use the cumulative "
            "family, or one for counts."
        )


def _on_margins(design: Design) -> Iterator[str]:
    """Say where the formula means less than it would in R, which fills in a missing lower term."""
    keys = {term.key for term in (Term(), *design.parsed.terms)}
    for term in design.parsed.terms:
        others = (
            tuple(x for x in term.predictors if x != left_out) for left_out in term.predictors
        )
        lower = (Term(predictors, term.group) for predictors in others)
        if lacking := [x.name for x in lower if x.key not in keys]:
            yield (
                f"The formula has {term.name!r} without {quoted(lacking)}. Unlike in R, the "
                "missing term is not implied, because factors sum to zero over their levels, and "
                "covariates are centred."
            )
