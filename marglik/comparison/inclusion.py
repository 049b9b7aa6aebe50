"""`inclusion`: whether each term belongs in a model, averaged over the others."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from scipy.special import expit, logsumexp, softmax

from marglik import inputs
from marglik.cells.batch import Batch, Checkpoint
from marglik.comparison import rules
from marglik.comparison.scoring import Score, with_loo
from marglik.comparison.submodels import Submodels, name_of
from marglik.comparison.table import failures, on_models, tabulate
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.estimation import Method, refuse_unknown_options
from marglik.frontend import Target
from marglik.frontend.bambi_models import formula_of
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
    """

    terms: pd.DataFrame
    models: pd.DataFrame
    estimates: Mapping[str, Estimate]
    notes: tuple[str, ...]
    matched: bool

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
    method: Method = "auto",
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> Inclusion:
    """Score every submodel in which some of the terms are 0, and weigh the evidence for each term.

    The submodels have equal prior weights, and keep the other priors as they are. A term's
    ``log_bf`` is the log of the mean evidence with it over the mean without it. There may be up to
    1,024 submodels, which is ten terms that require nothing.

    Parameters
    ----------
    model
        A PyMC or Bambi model with all the terms.
    terms
        Names of its variables. For a Bambi model they default to every common and group term.
    requires
        For a term, those without which it is never present, as in ``{"a:b": ["a", "b"]}``. A Bambi
        model's formula supplies them.
    matched
        Compare only submodels that differ in the term alone, and lack every term that requires it.
        The probabilities are then among those submodels.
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
    submodels, root = Submodels(target, list(needs), len(subsets)), batch.root(random_seed)
    subsets.sort(key=lambda present: [term in present for term in submodels.grouped])
    with progress_bar(progressbar) as report:
        fits = (submodels.fit(present, method, root, options) for present in subsets)
        results = batch.run(fits, len(subsets), report)
    labels = (name_of([term for term in needs if term in present]) for present in subsets)
    estimates = dict(zip(labels, results, strict=True))
    rules.refuse_unless_evidences(estimates)
    scores = {name: with_loo(x, submodels.has_room) for name, x in estimates.items()}
    table, plain = tabulate(scores), {name: Score(x) for name, x in estimates.items()}
    if failed := failures(plain):
        warnings.warn(" ".join(failed), UnreliableWarning, 2)
    rows = {term: _weighed(results, *_sides(term, subsets, matched)) for term in needs}
    return Inclusion(
        terms=pd.DataFrame.from_dict(rows, orient="index").rename_axis("term"),
        models=table,
        estimates={name: estimates[name] for name in table.index},
        notes=(*failed, *on_models(plain)),
        matched=bool(matched),
    )


def _requirements(
    model: pm.Model, terms: Iterable[str] | None, requires: Requirements | None
) -> dict[str, list[str]]:
    """Each term in the user's order, with those of the others that it requires."""
    formula = formula_of(model)
    if not isinstance(requires := {} if requires is None else requires, Mapping):
        raise EvidenceError("requires must map terms to lists, as in {'a:b': ['a', 'b']}.")
    terms = formula.requires if terms is None and formula else terms
    listed = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else terms
    if not (known := inputs.names("terms", listed)):
        raise EvidenceError("There are no terms to test; name some variables, as in ['a', 'b'].")
    order = list(dict.fromkeys(listed)) if isinstance(listed, list) else list(known)
    given = {term: inputs.names("requires", others) for term, others in requires.items()}
    inputs.known("requires", [*given, *(x for xs in given.values() for x in xs)], model.named_vars)
    needs = {**(formula.requires if formula else {}), **given}
    for term, others in needs.items():
        if term not in order and (held := [other for other in others if other in order]):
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


def _weighed(results: Sequence[Estimate], present: list[int], absent: list[int]) -> dict[str, Any]:
    value, se = np.array([(result.value, result.se or 0) for result in results]).T
    log_odds = logsumexp(value[present]) - logsumexp(value[absent])
    errors = np.concatenate([softmax(value[side]) * se[side] for side in (present, absent)])
    return {
        "prior_probability": len(present) / (len(present) + len(absent)),
        "probability": expit(log_odds),
        "log_bf": log_odds - np.log(len(present) / len(absent)),
        "log_bf_se": np.linalg.norm(errors),
        "reliable": all(results[i].reliable for i in (*present, *absent)),
    }
