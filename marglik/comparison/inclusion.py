"""`inclusion`: whether each term belongs in a model, averaged over the others."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from html import escape
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from scipy.special import betaln, expit, logsumexp, softmax

from marglik import inputs
from marglik.cells.batch import Batch, Checkpoint
from marglik.comparison import rules
from marglik.comparison.formula_submodels import FormulaSubmodels
from marglik.comparison.scoring import Score, with_loo
from marglik.comparison.submodels import Submodels, SubmodelSource
from marglik.comparison.table import failures, on_models, tabulate
from marglik.compat import Array
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.estimation import Method, refuse_unknown_options
from marglik.frontend import Target
from marglik.frontend.formula import formula_of
from marglik.models.formulas.common import WHITENING
from marglik.models.formulas.model import recipe_of
from marglik.plots.hypotheses import plot_factors
from marglik.progress import progress_bar
from marglik.results import Estimate
from marglik.seeds import Seed

MOST_SUBMODELS = 1024

Requirements = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inclusion:
    """What the data say of each term, and of each submodel.

    Attributes
    ----------
    terms
        By term: ``prior_probability``, ``probability``, ``log_bf``, ``log_bf_se`` and ``reliable``.
    models
        The table of `compare`, with a row for each submodel.
    estimates
        By that table's row names, for `average`. An absent term is 0 in the draws.
    notes
        Each failed check, with the submodel that failed it; and what else the reader should know.
    matched
        Whether each term was judged only on submodels that differ in it alone.
    prior_probabilities
        Those of the submodels, by row name, for `average`. It is None if they are equal.
    """

    terms: pd.DataFrame
    models: pd.DataFrame
    estimates: Mapping[str, Estimate]
    notes: tuple[str, ...]
    matched: bool
    prior_probabilities: Mapping[str, float] | None = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each term's Bayes factor, ±2 se; a marker is hollow if it is unreliable."""
        log_bf, se, reliable = (self.terms[name] for name in ("log_bf", "log_bf_se", "reliable"))
        return plot_factors(
            self.terms.index, log_bf, se, reliable, ("for the term", "against it"), ax
        )

    def __repr__(self) -> str:
        return "\n".join([self.terms.to_string(), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        notes = (f"<p>Note: {escape(note)}</p>" for note in self.notes)
        return "".join([self.terms.to_html(float_format="{:.3f}".format), *notes])


def inclusion(
    model: pm.Model,
    terms: Iterable[str] | None = None,
    *,
    requires: Requirements | None = None,
    matched: bool = False,
    prior_probabilities: Mapping[str, float] | str | None = None,
    method: Method = "auto",
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> Inclusion:
    """Score every submodel in which some of the terms are 0, and weigh the evidence for each term.

    A term's ``log_bf`` is the log of the mean evidence with it over the mean without it. A submodel
    of a formula has the priors of its own formula, and that of any other model keeps the remaining
    priors as they are. There may be up to 1,024 submodels, which is ten terms that require nothing.

    Parameters
    ----------
    model
        A PyMC or Bambi model with all the terms, such as one from `models.formula`.
    terms
        Names of its variables. For a formula they default to every common term. The group terms
        stay in every submodel, unless you name them here.
    requires
        For a term, those without which it is never present, as in ``{"a:b": ["a", "b"]}``. A
        formula supplies them.
    matched
        Compare only submodels that differ in the term alone, and lack every term that requires it.
        The probabilities are then among those submodels.
    prior_probabilities
        By default the submodels have equal prior weights. A mapping gives each term's chance of
        being in, provided that the terms which it requires are; a term that is left out has 1/2.
        ``"beta-binomial"`` makes that chance the same for all terms and uniform between 0 and 1,
        which guards against finding some effect among many (Scott and Berger 2010).
    executor, checkpoint
        As in `sweep`.
    method, random_seed, progressbar, **options
        As in `estimate`; ``max_seconds`` is for each submodel.

    References
    ----------
    Hinne, Gronau, van den Bergh and Wagenmakers (2020), A conceptual introduction to Bayesian
    model averaging.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     mean = pm.Normal("level") + pm.Normal("slope") * [-1, 0, 1]
    ...     y = pm.Normal("y", mean, 1, observed=[-1.5, 0.5, 2.0])
    >>> marglik.inclusion(model, ["slope"], random_seed=0).terms["probability"].round(1).tolist()
    [0.8]
    """
    refuse_unknown_options(method, options)
    if options.get("idata") is not None:
        raise EvidenceError("idata holds the posterior of one submodel only; leave it out.")
    potentials = (options.get(f"{part}_potentials", ()) for part in ("prior", "likelihood"))
    target = Target(model, *potentials)
    needs = _requirements(target.model, terms, requires)
    subsets, batch = _subsets(needs), Batch.of(executor, checkpoint)
    if improper := [
        x for x in inputs.names("allow_improper", options.get("allow_improper")) if x in needs
    ]:
        raise EvidenceError(
            f"The term {quoted(improper)} has an improper prior, so no Bayes factor can test it; "
            "give it a proper one."
        )
    submodels, root = _source(target, list(needs), len(subsets)), batch.root(random_seed)
    subsets.sort(key=submodels.shape)
    weights = _prior_weights(subsets, needs, prior_probabilities)
    with progress_bar(progressbar) as report:
        fits = (submodels.fit(present, method, root, options) for present in subsets)
        results = batch.run(fits, len(subsets), report)
    estimates = dict(zip(map(submodels.label, subsets), results, strict=True))
    rules.refuse_unless_evidences(estimates)
    scores = {name: with_loo(x, submodels.has_room) for name, x in estimates.items()}
    by_row = (
        None if prior_probabilities is None else dict(zip(estimates, weights.tolist(), strict=True))
    )
    table, plain = tabulate(scores, by_row), {name: Score(x) for name, x in estimates.items()}
    if failed := failures(plain):
        warnings.warn(" ".join(failed), UnreliableWarning, 2)
    rows = {term: _weighed(results, weights, *_sides(term, subsets, matched)) for term in needs}
    return Inclusion(
        terms=pd.DataFrame.from_dict(rows, orient="index").rename_axis("term"),
        models=table,
        estimates={name: estimates[name] for name in table.index},
        notes=(*failed, *on_models(plain), *_on_priors(submodels)),
        matched=bool(matched),
        prior_probabilities=by_row,
    )


def _source(target: Target, terms: list[str], total: int) -> SubmodelSource:
    if recipe := recipe_of(target.model):
        return FormulaSubmodels(target, terms, total, recipe)
    return Submodels(target, terms, total)


def _on_priors(submodels: SubmodelSource) -> list[str]:
    """A changed copy of a formula's model cannot be built again with fewer covariates."""
    if not isinstance(submodels, Submodels) or WHITENING not in submodels.model:
        return []
    return [
        "This model was changed after marglik.models.formula built it, so each covariate keeps the "
        "prior that it has in the full model. To give each submodel the default priors of its own "
        "formula, build the submodels yourself and use compare."
    ]


def _prior_weights(
    subsets: Sequence[frozenset[str]], needs: Requirements, given: Mapping[str, float] | str | None
) -> Array:
    """The prior probability of each submodel."""
    if given is None:
        return np.full(len(subsets), 1 / len(subsets))
    if not isinstance(given, Mapping | pd.Series):
        inputs.choice("prior_probabilities", given, ("beta-binomial",))
        sizes = np.array(list(map(len, subsets)))
        return softmax(betaln(1 + sizes, 1 + len(needs) - sizes))
    inputs.known("prior_probabilities", given.keys(), needs)
    chances = dict.fromkeys(needs, 0.5) | dict(given)
    for term, chance in chances.items():
        if not (isinstance(chance, Real) and 0 < float(chance) < 1):
            raise EvidenceError(
                f"The prior probability of {term!r} is {chance!r}; pass a number between 0 and 1, "
                "or leave the term out of terms if it is certainly in."
            )

    def weight(present: frozenset[str]) -> float:
        possible = (term for term in needs if present.issuperset(needs[term]))
        return math.prod(chances[x] if x in present else 1 - chances[x] for x in possible)

    return np.array(list(map(weight, subsets)))


def _requirements(
    model: pm.Model, terms: Iterable[str] | None, requires: Requirements | None
) -> dict[str, list[str]]:
    """Each term in the user's order, with those of the others that it requires."""
    formula = formula_of(model)
    if not isinstance(requires := {} if requires is None else requires, Mapping):
        raise EvidenceError("requires must map terms to lists, as in {'a:b': ['a', 'b']}.")
    group_terms = [name for name, term in formula.terms.items() if term.group] if formula else []
    if terms is None and formula:
        terms = [name for name in formula.terms if name not in group_terms]
    listed = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else terms
    if not (known := inputs.names("terms", listed)):
        raise EvidenceError(
            f"There are no terms to test; name some variables, as in {group_terms or ['a', 'b']}."
        )
    order = list(dict.fromkeys(listed)) if isinstance(listed, list) else list(known)
    given = {term: inputs.names("requires", others) for term, others in requires.items()}
    inputs.known("requires", [*given, *(x for xs in given.values() for x in xs)], model.named_vars)
    needs = {**(formula.requires if formula else {}), **given}
    for term, others in needs.items():
        stays = term in group_terms and term not in given
        if (
            term not in order
            and not stays
            and (held := [other for other in others if other in order])
        ):
            raise EvidenceError(
                f"{term!r} requires {quoted(held)}, which could then never be absent; add "
                f"{term!r} to terms."
            )
    return {term: [other for other in needs.get(term, ()) if other in order] for term in order}


def _subsets(needs: Requirements) -> list[frozenset[str]]:
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise EvidenceError(
            f"The terms {quoted(error.args[1][1:])} require each other; make them one variable."
        ) from error
    subsets = [frozenset[str]()]
    for term in order:
        subsets += [present | {term} for present in subsets if present.issuperset(needs[term])]
        if len(subsets) > MOST_SUBMODELS:
            raise EvidenceError(
                f"The {len(order)} terms give over {MOST_SUBMODELS:,} submodels, the limit; test "
                "fewer at a time, and the others stay in every submodel."
            )
    return subsets


def _sides(
    term: str, subsets: Sequence[frozenset[str]], matched: bool
) -> tuple[list[int], list[int]]:
    """The submodels that count for a term, and those that count against it."""
    every = set(subsets)
    compared = [i for i, x in enumerate(subsets) if not matched or x ^ {term} in every]
    present = [i for i in compared if term in subsets[i]]
    return present, [i for i in compared if term not in subsets[i]]


def _weighed(
    results: Sequence[Estimate], weights: Array, present: list[int], absent: list[int]
) -> dict[str, Any]:
    value, se = np.array([(result.value, result.se or 0) for result in results]).T
    merit, (chance, against) = (
        value + np.log(weights),
        (weights[x].sum() for x in (present, absent)),
    )
    log_odds = logsumexp(merit[present]) - logsumexp(merit[absent])
    errors = np.concatenate([softmax(merit[side]) * se[side] for side in (present, absent)])
    return {
        "prior_probability": chance / (chance + against),
        "probability": expit(log_odds),
        "log_bf": log_odds - np.log(chance / against),
        "log_bf_se": np.linalg.norm(errors),
        "reliable": all(results[i].reliable for i in (*present, *absent)),
    }
