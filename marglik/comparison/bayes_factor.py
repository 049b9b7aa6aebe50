"""`bayes_factor`: one model against another."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes

from marglik.comparison import rules
from marglik.comparison.scoring import score_all
from marglik.comparison.table import failures, on_models
from marglik.compat import InferenceData
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.estimation import Method
from marglik.plots.hypotheses import plot_factors
from marglik.results import Estimate
from marglik.results.display import as_factor, with_error

SIDES = ("numerator", "denominator")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesFactor:
    """The evidence of one model over that of another.

    Attributes
    ----------
    log_bf, se
        In nats, with the Monte Carlo error, which is None if neither evidence has one.
    notes
        Each failed check, with the model that failed it; and what else the reader should know.
    estimates
        Those of the numerator and the denominator.
    """

    log_bf: float
    se: float | None
    notes: tuple[str, ...]
    estimates: tuple[Estimate, Estimate]

    @property
    def bf(self) -> float:
        """The factor itself, which overflows beyond a `log_bf` of 709."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf))

    @property
    def reliable(self) -> bool:
        """Whether both estimates are."""
        return all(each.reliable for each in self.estimates)

    def plot(self, ax: Axes | None = None, *, names: tuple[str, str] = SIDES) -> Axes:
        """Draw it on Kass and Raftery's scale, ±2 se; the marker is hollow if it is unreliable."""
        sides = f"for {names[0]}", f"for {names[1]}"
        return plot_factors([""], [self.log_bf], [self.se], [self.reliable], sides, ax)

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        headline, *rest = map(escape, self._lines())
        return f"<div><p><strong>{headline}</strong></p><p>{'</p><p>'.join(rest)}</p></div>"

    def _lines(self) -> list[str]:
        verdict = "Reliable: every check passed." if self.reliable else "NOT RELIABLE."
        return [in_words(self), verdict, *(f"Note: {note}" for note in self.notes)]


def in_words(factor: BayesFactor) -> str:
    """Which model the data favour, and by how much."""
    better, worse = SIDES[:: 1 if factor.log_bf >= 0 else -1]
    if math.isinf(factor.log_bf):
        return f"The data rule out the {worse}, which gives them probability 0."
    log = f"log Bayes factor {with_error(factor.log_bf, factor.se)} nats"
    if abs(factor.log_bf) <= 2 * (factor.se or 0):
        return f"The data favour neither model, within the Monte Carlo error ({log})."
    size = as_factor(abs(factor.log_bf), factor.se)
    return f"The data favour the {better} over the {worse} by a factor of {size} ({log})."


def bayes_factor(
    numerator: pm.Model | Estimate,
    denominator: pm.Model | Estimate,
    method: Method = "auto",
    *,
    idata: Sequence[InferenceData | None] = (None, None),
    **options: Any,
) -> BayesFactor:
    """How much more probable the data are under one model than under another.

    For a point null pass ``pm.do(model, {"delta": 0.0})``, and for a one-sided, interval or order
    hypothesis see `restrict`. The factor depends on the priors, however much data there is.

    Parameters
    ----------
    numerator, denominator
        PyMC or Bambi models of the same data, or their finished Estimates.
    method
        As in `estimate`. It must give the evidence, and not a bound or a predictive score.
    idata
        Posterior draws that you already have: one entry for each model, None where there are none.
    **options
        As in `compare`, such as ``random_seed``, ``allow_improper`` or ``executor``.

    Warns
    -----
    UnreliableWarning
        Once, naming the model that failed a check.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.0, 1.5])
    >>> round(marglik.bayes_factor(model, pm.do(model, {"mu": 0.0}), random_seed=0).log_bf, 1)
    0.4
    """
    idata = (None, None) if idata is None else idata
    if not isinstance(idata, tuple | list) or len(idata) != len(SIDES):
        raise EvidenceError("idata must be a pair, as in idata=(draws, None): one for each model.")
    draws = {side: each for side, each in zip(SIDES, idata, strict=True) if each is not None}
    models = dict(zip(SIDES, (numerator, denominator), strict=True))
    if finished := [side for side in draws if isinstance(models[side], Estimate)]:
        raise EvidenceError(
            f"The {finished[0]} is a finished Estimate, which takes no draws; put None in its "
            "place in idata, or pass the model."
        )
    if unused := sorted({"loo", "prior_probabilities"} & set(options)):
        raise EvidenceError(
            f"A Bayes factor does not depend on {quoted(unused)}; leave it out, or use compare."
        )
    scores = score_all(models, method, loo=False, idata=draws, **options)
    results = {side: score.result for side, score in scores.items()}
    rules.refuse_incomparable(results)
    rules.refuse_unless_evidences(results)
    above, below = results.values()
    if failed := failures(scores):
        warnings.warn(" ".join(failed), UnreliableWarning, 2)
    known = [each.se for each in (above, below) if each.se is not None]
    return BayesFactor(
        log_bf=above.value - below.value,
        se=math.hypot(*known) if known else None,
        notes=(
            *failed,
            *_on_approximations(results),
            *on_models(scores),
        ),
        estimates=(above, below),
    )


def _on_approximations(results: dict[str, Estimate]) -> list[str]:
    return [
        f"The evidence of the {side} is an approximation, whose error is not included in the "
        "standard error."
        for side, result in results.items()
        if result.kind == "approximation"
    ]
