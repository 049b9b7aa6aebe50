"""`describe`: a result as a paragraph for a paper."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from marglik import inputs
from marglik.comparison.bayes_factor import SIDES, BayesFactor, in_words
from marglik.comparison.inclusion import Inclusion
from marglik.comparison.provenance import Provenance, provenance_of
from marglik.comparison.submodels import name_of
from marglik.errors import EvidenceError
from marglik.report import saved_priors
from marglik.report.markup import STYLES
from marglik.results import Estimate
from marglik.results.display import as_factor, headline, with_error

COLLAPSED = "integrating out the latent variables (Rue, Martino and Chopin 2009)"
# By a word in a result's method. The first that is found counts.
METHODS = {
    "collapsed": COLLAPSED,
    "nested": COLLAPSED,  # as in `laplace (nested)`
    "forward": "summing a random walk over a grid by the forward algorithm (Kitagawa 1987)",
    "shrinkage": "integrating out the coefficients by a mixture Kalman filter (Chen and Liu 2000)",
    "conjugate": (
        "integrating out the effects and the noise in closed form (Rouder and others 2012), and "
        "any variances and correlations numerically"
    ),
    "prior draws": "averaging the likelihood over draws from the prior",
    "folded": "sampling one of the posterior's mirror images (Frühwirth-Schnatter 2004)",
    "importance": "adaptive importance sampling (Cappé and others 2008; Vehtari and others 2024)",
    "bridge": "bridge sampling (Meng and Wong 1996)",
    "smc": "sequential Monte Carlo (Del Moral, Doucet and Jasra 2006)",
    "ais": "annealed importance sampling (Neal 2001)",
    "laplace": "Laplace's approximation (Tierney and Kadane 1986)",
    "advi": "variational inference (Kucukelbir and others 2017)",
    "bic": "the Bayesian information criterion (Schwarz 1978)",
    "mdl": "description length (Grünwald 2007)",
    "loo": "leave-one-out cross-validation (Vehtari, Gelman and Gabry 2017)",
    "kfold": "k-fold cross-validation (Vehtari, Gelman and Gabry 2017)",
    "lfo": "leave-future-out cross-validation (Bürkner, Gabry and Vehtari 2020)",
    "exact": "its closed form",
    "no parameters": "evaluating the likelihood",
}
SOFTWARE = ("marglik", "pymc")


class _Account(NamedTuple):
    finding: str
    table: pd.DataFrame | None
    sources: Mapping[Any, Provenance]


def describe(result: Estimate | BayesFactor | Inclusion | pd.DataFrame, style: str = "text") -> str:
    """What was found, under which priors, by which method, and whether every check passed.

    Parameters
    ----------
    result
        An `Estimate`, or what `bayes_factor`, `compare` or `inclusion` returned.
    style
        ``"text"``, ``"markdown"`` or ``"latex"``. Your names are escaped for it. The LaTeX is
        ASCII and needs no package; a character that pdflatex has no glyph for is given by its
        code point, as in ``[U+4E2D]``.

    Notes
    -----
    Each prior is written as a call of PyMC's constructor, with a keyword for each number, as in
    ``rate ~ Exponential(lam=2)``. PyMC does not keep every way of giving parameters, so a Gamma
    that was given by `mu` and `sigma` is written with the `alpha` and `beta` that they imply.
    For a model from `models.formula`, the text gives the formula and the family, and it states the
    default priors as priors on standardised effects.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import beta_bernoulli
    >>> print(marglik.describe(marglik.estimate(beta_bernoulli([0, 1, 1]), "exact")).split(". ")[0])
    Log evidence: -2.4849 nats
    """
    inputs.choice("style", style, STYLES)
    finding, table, sources = _account(result)
    parts = (_models, _priors, _improper, _cautions, _methods, _checks)
    rest = " ".join(filter(None, (part(sources) for part in parts)))
    return STYLES[style]([f"{finding} {rest}"] if table is None else [finding, rest], table)


def _account(result: Any) -> _Account:
    if isinstance(result, Estimate):
        return _Account(f"{headline(result)}.", None, {None: provenance_of(result)})
    if isinstance(result, BayesFactor):
        sides = zip(SIDES, result.estimates, strict=True)
        sources = {f"the {side}": provenance_of(estimate) for side, estimate in sides}
        return _Account(in_words(result), None, sources)
    if isinstance(result, Inclusion):
        return _of_terms(result)
    if isinstance(result, pd.DataFrame) and _is_whole_comparison(result):
        return _of_models(result.sort_values("rank"))
    raise EvidenceError(
        f"Cannot describe this {type(result).__name__}; pass an Estimate, or the result of "
        "bayes_factor, compare or inclusion with all its rows and columns."
    )


def _is_whole_comparison(table: pd.DataFrame) -> bool:
    has_rows = set(table.index) == set(table.attrs.get("provenance", [None]))
    return has_rows and {"rank", "se", "elpd_diff", "elpd_diff_se"} <= set(table)


def _of_models(table: pd.DataFrame) -> _Account:
    shown = {"Model": list(map(str, table.index))}
    best = table.iloc[0]
    if "log_bf" in table:
        shown["Log evidence"] = _numbers(table["log_evidence"], table["se"])
        shown["Log Bayes factor"] = ["0", *_numbers(table["log_bf"], table["log_bf_se"])[1:]]
        shown["Probability"] = list(map(_probability, table["probability"]))
        finding = (
            f"Of {len(table)} models, {table.index[0]} is the most probable, with probability "
            f"{_probability(best['probability'])} given that one of them is true (Kass and Raftery "
            "1995). Each log Bayes factor is against the most probable model, in nats."
        )
    else:
        shown["Score"] = _numbers(table["value"], table["se"])
        kind = table.attrs["kind"][table.index[0]]
        finding = f"Of {len(table)} models, {table.index[0]} has the best {kind}, in nats."
    if table["elpd_diff"].notna().any():
        score = "loo" if table["elpd_loo"].notna().any() else "lfo"
        gaps = _numbers(table["elpd_diff"], table["elpd_diff_se"], "0")
        shown[f"{score.upper()} below the best"] = gaps
        finding += f" The ± of {METHODS[score]} is its sampling error."
    sources = {name: Provenance(*table.attrs["provenance"][name]) for name in table.index}
    return _Account(" ".join([finding, *table.attrs["remarks"]]), pd.DataFrame(shown), sources)


def _of_terms(found: Inclusion) -> _Account:
    terms = found.terms
    shown = {
        "Term": list(terms.index),
        "Prior probability": list(map(_probability, terms["prior_probability"])),
        "Probability": list(map(_probability, terms["probability"])),
        "Log Bayes factor": _numbers(terms["log_bf"], terms["log_bf_se"]),
        "Bayes factor": list(map(as_factor, terms["log_bf"], terms["log_bf_se"])),
    }
    which = "that differ in that term alone" if found.matched else "with and without it"
    weights = "equal" if found.prior_probabilities is None else "the given"
    sources = {name: provenance_of(result) for name, result in found.estimates.items()}
    full = sources[name_of(list(terms.index))]
    of_what = f" of {full.formula}" if full.formula else ""
    finding = (
        f"Of {len(found.models)} submodels{of_what} with {weights} prior weights, "
        f"{found.models.index[0]} is the most probable. Each term's inclusion Bayes factor "
        f"averages over the submodels {which} (Hinne and others 2020)."
    )
    # A term's prior is that in the full model, and a submodel's LOO plays no part.
    sources = {name: x._replace(priors=full.priors, formula=None) for name, x in sources.items()}
    return _Account(finding, pd.DataFrame(shown), sources)


def _numbers(values: Iterable[float], errors: Iterable[float], zero: str = "") -> list[str]:
    return [
        "–"
        if not math.isfinite(value)
        else zero
        if zero and not value
        else with_error(value, None if math.isnan(se) else se)
        for value, se in zip(values, errors, strict=True)
    ]


def _probability(p: float) -> str:
    return "below 0.001" if p < 0.001 else "above 0.999" if p > 0.999 else f"{p:.3f}"


def _models(sources: Mapping[Any, Provenance]) -> str:
    """The formulas and the families of the models that `models.formula` built."""
    formulas = {name: source.formula for name, source in sources.items()}
    responses = {name: source.response for name, source in sources.items()}
    return " ".join([*_stating("formula", formulas), *_stating("response", responses)])


def _stating(subject: str, texts: Mapping[Any, str | None]) -> list[str]:
    """One sentence if all the models have the same text, and otherwise one for each that has one.

    A model that is named by its text needs no sentence.
    """
    if len(distinct := set(texts.values())) == 1:
        return [f"The {subject} is {text}." for text in distinct if text]
    return [
        f"The {subject} of {name} is {text}."
        for name, text in texts.items()
        if text and text.split() != str(name).split()
    ]


def _priors(sources: Mapping[Any, Provenance]) -> str:
    lists = {name: list(map(saved_priors.shown, source.priors)) for name, source in sources.items()}
    common = [text for text in next(iter(lists.values())) if all(text in x for x in lists.values())]
    own = {name: [text for text in texts if text not in common] for name, texts in lists.items()}
    differ, sentences = any(own.values()), []
    if common:
        sentences.append(f"Priors{' of every model' if differ else ''}: {'; '.join(common)}.")
    for name, texts in own.items():
        if texts:
            sentences.append(
                f"{'Further priors' if common else 'Priors'} of {name}: {'; '.join(texts)}."
            )
        elif differ and not common:
            sentences.append(f"Priors of {name}: none.")
    if any(saved_priors.is_earlier(text) for x in sources.values() for text in x.priors):
        sentences.append(saved_priors.CAUTION)
    return " ".join(sentences)


def _improper(sources: Mapping[Any, Provenance]) -> str:
    names = list(dict.fromkeys(name for source in sources.values() for name in source.improper))
    if not names:
        return ""
    listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    if len(sources) == 1:
        return f"The prior on {listed} is improper, so an evidence is known only up to a constant."
    return f"Every model has the same improper prior on {listed}, so its constant cancels."


def _cautions(sources: Mapping[Any, Provenance]) -> str:
    return " ".join(dict.fromkeys(text for source in sources.values() for text in source.cautions))


def _methods(sources: Mapping[Any, Provenance]) -> str:
    ways = dict.fromkeys(_method(source.method) for source in sources.values())
    listed = (part for source in sources.values() for part in (source.versions or "").split(", "))
    software = dict.fromkeys(part for part in listed if part.startswith(SOFTWARE)) or ["marglik"]
    return (
        f"Values were computed by {' and by '.join(ways)}, with {' and '.join(software)}; ± is the "
        "Monte Carlo standard error."
    )


def _method(method: str) -> str:
    family, _, variant = method.removesuffix(")").partition(" (")
    named = variant if family == "auto" else family
    known = (text for word, text in METHODS.items() if f" {word} " in f" {named} ")
    return next(known, f"the method {method}")


def _checks(sources: Mapping[Any, Provenance]) -> str:
    failed = [
        f"The result{'' if name is None else f' for {name}'} is not reliable: "
        f"{'; '.join(source.failed)}."
        for name, source in sources.items()
        if source.failed
    ]
    return " ".join(failed) or "No diagnostic check failed."
