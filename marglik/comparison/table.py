"""From scores to a ranked table, with the notes that its reader needs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from marglik.comparison import rules
from marglik.comparison.loo import close_to_best, differences, pointwise
from marglik.comparison.provenance import provenance_of
from marglik.comparison.scoring import Score
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.results import Estimate
from marglik.results.display import failure, two_figures
from marglik.results.storage import PERHAPS_WEIGHTED, UNRECORDED_WEIGHTS

# The opening of the note by which a single estimate warns of its improper priors.
_IMPROPER_NOTE = "An improper prior was used for "


class _Table(pd.DataFrame):
    """A DataFrame that prints its notes. Whatever is derived from it is a plain DataFrame."""

    # pandas pickles these attributes, and does not take them for columns.
    _metadata = ["pointwise"]  # noqa: RUF012
    pointwise: pd.DataFrame | None = None

    def __repr__(self) -> str:
        notes = (f"Note: {note}" for note in self.attrs.get("notes", ()))
        return "\n".join([self.to_string(max_rows=pd.get_option("display.max_rows")), *notes])

    def _repr_html_(self) -> str:
        notes = (f"<p>Note: {escape(note)}</p>" for note in self.attrs.get("notes", ()))
        return "".join([super()._repr_html_() or self.to_html(), *notes])


def log_prior(names: Sequence[Any], weights: Mapping[Any, float] | None) -> Array:
    """The log prior probabilities of the named models, up to a constant."""
    if weights is None:
        return np.zeros(len(names))
    if not isinstance(weights, Mapping | pd.Series) or set(weights.keys()) != set(names):
        raise EvidenceError(f"prior_probabilities must map exactly {quoted(names)} to weights.")
    for name in names:
        if not (isinstance(weights[name], Real) and 0 < weights[name] < math.inf):
            raise EvidenceError(
                f"The prior probability of {name!r} is {weights[name]!r}; "
                "pass a positive number, or leave the model out."
            )
    return np.log([weights[name] for name in names])


def tabulate(
    scores: Mapping[Any, Score], prior_probabilities: Mapping[Any, float] | None = None
) -> pd.DataFrame:
    """The table that `compare` documents."""
    rules.refuse_incomparable({name: score.result for name, score in scores.items()})
    bayesian = all(rules.gives_probabilities(score.result) for score in scores.values())
    if prior_probabilities is not None and not bayesian:
        raise EvidenceError(
            "These scores give no model probabilities; drop prior_probabilities, "
            f"or {rules.way_to_evidence(score.result for score in scores.values())}."
        )
    names = list(scores)
    merit = log_prior(names, prior_probabilities) + [scores[n].result.value for n in names]
    order = np.argsort(-merit, kind="stable")
    scores, merit = {names[i]: scores[names[i]] for i in order}, merit[order]
    results = {name: score.result for name, score in scores.items()}
    loos = {name: score.loo for name, score in scores.items() if score.loo}

    value = np.array([result.value for result in results.values()])
    se = np.array([result.se for result in results.values()], dtype=float)
    columns: dict[str, Any] = {"rank": np.arange(len(names))}
    if bayesian:
        columns |= {"log_evidence": value, "se": se, "log_bf": value - value[0]}
        columns |= {"log_bf_se": _against_first(se), "probability": softmax(merit)}
    else:
        columns |= {"value": value, "se": se}
    shown = loos if rules.same_observations(loos) else {}
    columns["elpd_loo"] = [shown[n].value if n in shown else np.nan for n in scores]
    columns["elpd_se"] = [
        float(shown[n].details.get("elpd_se", np.nan)) if n in shown else np.nan for n in scores
    ]
    columns["reliable"] = [result.reliable for result in results.values()]
    index = pd.Index(list(scores), tupleize_cols=False)
    is_lfo = all(rules.family(result) == "lfo" for result in results.values())
    predictive = results if is_lfo else shown
    columns |= differences(predictive).reindex(index).to_dict("list")
    columns["loo_reliable"] = [name in shown and shown[name].reliable for name in scores]

    table = _Table(columns, index=index)
    is_ranked_so = next(iter(results.values())).kind == "predictive score"
    table.pointwise = pointwise(results if is_ranked_so else shown)
    remarks = list(_on_ties(results, merit))  # which a paper needs too
    if prior_probabilities is not None:
        remarks.append(
            "The ranks and probabilities include the prior probabilities; the column log_bf does "
            "not."
        )
    notes = [
        *failures(scores),
        *_on_kinds(results, bayesian),
        *remarks,
        *_on_loo_ties(table, results),
        *on_models(scores),
    ]
    if loos and not shown:
        notes.append("No LOO: the models split the data into different numbers of observations.")
    if not all(loo.reliable for loo in shown.values()):
        notes.append(
            "Each stacking weight depends on every model's LOO score, and at least one score "
            "failed a check, so none of the weights is reliable."
        )
    table.attrs = {
        "notes": notes,
        "remarks": remarks,
        "method": {name: result.method for name, result in results.items()},
        "kind": {name: result.kind for name, result in results.items()},
        "loo_reliable": {name: result.reliable for name, result in shown.items()},
        "provenance": {name: tuple(provenance_of(s.result, s.loo)) for name, s in scores.items()},
    }
    return table


def failures(scores: Mapping[Any, Score]) -> list[str]:
    """A sentence for each result that failed a check, with the advice."""
    subjects = [(f"The score of {name!r}", score.result) for name, score in scores.items()]
    subjects += [
        (f"The LOO of {name!r}", score.loo)
        for name, score in scores.items()
        if score.loo and score.loo is not score.result
    ]
    return [
        f"{subject} is not reliable: {' '.join(failure(c) for c in result.checks if not c.passed)}"
        for subject, result in subjects
        if not result.reliable
    ]


def _against_first(se: Array) -> Array:
    """Errors of differences from the first of several independent results; NaN if none is known."""
    known = np.nan_to_num(se, posinf=np.inf)
    error = np.where(np.isnan(se) & np.isnan(se[0]), np.nan, np.hypot(known, known[0]))
    error[0] = np.nan if np.isnan(se).all() else 0.0
    return error


def _on_kinds(results: Mapping[Any, Estimate], bayesian: bool) -> Iterator[str]:
    best = next(iter(results.values()))
    if best.kind == "code length":
        yield (
            f"The column 'value' is minus the code length of {best.method}, in nats; it is not an "
            "evidence."
        )
        limits = _grouped((name, r.details.attrs.get("limits", "?")) for name, r in results.items())
        if len(limits) > 1:
            listed = "; ".join(f"{quoted(names)} under {text}" for text, names in limits.items())
            yield (
                f"The limits differ ({listed}), and wider limits cost more nats, so the order "
                "reflects them as well as the models; use the same limits where the models allow."
            )
    elif best.kind == "predictive score":
        yield (
            f"The column 'value' is the predictive score of {rules.family(best)}; it is not an "
            "evidence."
        )
        if rules.family(best) == "lfo":
            yield (
                "The columns elpd_diff, elpd_diff_se and weight also refer to the lfo score. LOO "
                "was not computed."
            )
    elif not bayesian:
        bounds = [name for name, r in results.items() if not rules.gives_probabilities(r)]
        yield (
            f"The value of {quoted(bounds)} is at best a lower bound. The gap between a bound and "
            "the evidence differs between models, so the order may mislead; "
            f"{rules.way_to_evidence(results.values())} for Bayes factors."
        )
    elif rough := [name for name, r in results.items() if r.kind == "approximation"]:
        yield (
            f"The evidence of {quoted(rough)} is an approximation of unknown error, and so are "
            "the Bayes factors and probabilities; confirm them with method='auto'."
        )
    if bayesian and not all(result.reliable for result in results.values()):
        yield (
            "Each probability depends on every model's evidence, and at least one evidence failed "
            "a check, so none of the probabilities is reliable."
        )


def _on_ties(results: Mapping[Any, Estimate], merit: Array) -> Iterator[str]:
    """Name the neighbours whose order is within two standard errors."""
    for (upper, lower), (high, low) in zip(pairwise(results), pairwise(merit), strict=True):
        if low == -np.inf:
            return
        first, second = results[upper], results[lower]
        error, source = math.hypot(first.se or 0, second.se or 0), "Monte Carlo error"
        if first.kind == "predictive score" and all(
            "pointwise" in r.details for r in (first, second)
        ):
            paired = first.details["pointwise"].values - second.details["pointwise"].values
            error = math.hypot(error, math.sqrt(paired.size * paired.var()))
            source = "sampling error"
        if high - low <= 2 * error:
            yield (
                f"The gap between {upper!r} and {lower!r} is within twice its {source}, so their "
                f"order is uncertain: they differ by {two_figures(high - low)} ± "
                f"{two_figures(error)} nats."
            )


def _on_loo_ties(table: pd.DataFrame, results: Mapping[Any, Estimate]) -> Iterator[str]:
    """Name the models that LOO cannot tell from its best, unless `_on_ties` covers that score."""
    is_ranked_by_loo = all(rules.family(result) == "loo" for result in results.values())
    if is_ranked_by_loo or table["elpd_loo"].isna().all():
        return
    best, close = close_to_best(table)
    if close:
        scores = "score of {} is" if len(close) == 1 else "scores of {} are"
        yield (
            f"The LOO {scores.format(quoted(close))} within two standard errors of the best, which "
            f"is that of {best!r}, so LOO does not settle which of these models predicts best."
        )


def on_models(scores: Mapping[Any, Score]) -> Iterator[str]:
    """The notes on the models and their data, each said once."""
    if unseen := [name for name, score in scores.items() if score.result.data_id is None]:
        yield (
            f"The data of {quoted(unseen)} are in no observed variable, so they could not be "
            "compared with the other models'; check that they are the same."
        )
    if pair := rules.in_other_orders({name: score.result for name, score in scores.items()}):
        yield (
            f"{pair[0]!r} and {pair[1]!r} observe the same values in another order or grouping; "
            "check that they are the same data, and not different outcomes with equal counts."
        )
    yield from _on_identities({name: score.result for name, score in scores.items()})
    reasons = ((name, score.no_loo) for name, score in scores.items() if score.no_loo)
    for reason, names in _grouped(reasons).items():
        yield f"No LOO for {quoted(names)}. {reason}"
    improper = {frozenset(score.result.allow_improper) for score in scores.values()}
    cancels = len(scores) > 1 and len(improper) == 1
    if cancels and (shared := next(iter(scores.values())).result.allow_improper):
        yield (
            f"Every model has the same improper prior on {quoted(shared)}, so its arbitrary "
            "constant cancels and does not affect this comparison."
        )
    notes = (
        (name, note)
        for name, score in scores.items()
        for note in dict.fromkeys([*score.result.notes, *(score.loo.notes if score.loo else ())])
        if not (cancels and note.startswith(_IMPROPER_NOTE))
    )
    for note, names in _grouped(notes).items():
        yield f"{'Every model' if len(names) == len(scores) else quoted(names)}: {note}"


def _on_identities(results: Mapping[Any, Estimate]) -> Iterator[str]:
    weights = {name: result.weights_id for name, result in results.items()}
    old = [name for name in weights if weights[name] in (UNRECORDED_WEIGHTS, PERHAPS_WEIGHTED)]
    if old and not set(weights.values()) <= {None, PERHAPS_WEIGHTED}:
        yield (
            f"The weights of {quoted(old)} were not saved, so they could not be compared with the "
            "other models'; check that they are the same."
        )
    for names in _grouped((name, r.model_id) for name, r in results.items() if r.model_id).values():
        if len(names) > 1:
            yield (
                f"{quoted(names)} are the same model, with the same terms and priors, so their "
                "true Bayes factor is 1 and says nothing about the data; keep one of them."
            )


def _grouped(remarks: Iterable[tuple[Any, str]]) -> dict[str, list[Any]]:
    names = defaultdict(list)
    for name, remark in remarks:
        names[remark].append(name)
    return names
