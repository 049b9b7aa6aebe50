"""Checking that a model family's closed form describes its PyMC model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pymc as pm
from scipy import stats

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.estimation import estimate
from marglik.frontend import Target
from marglik.frontend.closed_form import ClosedForm, HasLoo, HasPosterior
from marglik.results import Check, Estimate
from marglik.results.display import failures_by_advice
from marglik.seeds import Seed, generator

# Each scalar setting is multiplied by this, which keeps a scale positive and a probability below 1.
NUDGE = 0.7
REFITS = 20
N_DRAWS = 4000


def check_family(model: pm.Model, *, random_seed: Seed = 0) -> tuple[Check, ...]:
    """Test a model's closed form against its PyMC graph, and return the checks if all pass.

    The evidence is compared with ``auto``: as the model stands, on half of the rows, and with
    each scalar ``pm.Data`` changed. LOO is compared with refitting, and posterior draws with
    ``auto``'s. Use a small data set, and settings that differ from each other and from 1, so that
    a slip shows.

    If the evidence is wrong as the model stands, the checks that build on it are left out, since
    they would fail for the same reason.

    Parameters
    ----------
    model
        A model with a closed form, whose per-row ``pm.Data`` share the observed variable's
        first dim. It is not changed.

    Raises
    ------
    EvidenceError
        Naming every check that failed.

    Examples
    --------
    >>> from marglik.models import beta_bernoulli
    >>> from marglik.testing import check_family
    >>> checks = check_family(beta_bernoulli([1, 0, 1, 1], alpha=2, beta=3))
    >>> checks[0].name, checks[0].passed
    ('gap in the evidence', True)
    """
    form = Target(model).closed_form
    if form is None:
        raise EvidenceError(
            "The model has no closed form; end its family with attach_closed_form(model, form)."
        )
    checks = tuple(_checks(Target(model.copy()), form, generator(random_seed)))
    if failed := failures_by_advice(checks):
        raise EvidenceError(f"The closed form does not describe the model:\n{failed}")
    return checks


def _checks(target: Target, form: ClosedForm, rng: np.random.Generator) -> Iterator[Check]:
    data, rows = dict(target.data), np.arange(target.n_observations)
    per_row = _per_row(target)

    def on(kept: Array) -> dict[str, Array]:
        return {name: x[kept] if name in per_row else x for name, x in data.items()}

    def gap(name: str, view: Target, current: Mapping[str, Array], advice: str) -> Check:
        sampled = _sampled(view, rng)
        error = abs(form.log_evidence(current) - sampled.value)
        return Check.at_most(name, error, 4.5 * (sampled.se or 0) + 1e-6, advice)

    as_given = gap(
        "gap in the evidence",
        target,
        data,
        "The closed form differs from the sampled evidence; look for a slip in the formula of "
        "log_evidence, such as a missing constant.",
    )
    yield as_given
    can_refit = as_given.passed and len(rows) > 1
    if can_refit:
        half, advice = (
            rows % 2 == 0,
            "The closed form is wrong on half of the rows; make it read the rows from the argument "
            "`data`.",
        )
        on_half = gap("gap on half of the rows", target.with_rows(half), on(half), advice)
        yield on_half
        can_refit = on_half.passed  # Refitting calls log_evidence on subsets of the rows.
    if isinstance(form, HasLoo) and can_refit:
        whole, scores = form.log_evidence(data), np.ravel(form.loo(data))
        refitted = [whole - form.log_evidence(on(rows != i)) for i in rows[:REFITS]]
        error = np.abs(scores[:REFITS] - refitted).max() if len(scores) == len(rows) else np.inf
        advice = "loo must give each row's log predictive density, given all the others."
        yield Check.at_most("gap between LOO and refitting", error, 1e-6, advice)
    if isinstance(form, HasPosterior):
        yield from _posterior_checks(target, form.draw_posterior(data, N_DRAWS, rng), rng)
    if not as_given.passed:
        return
    for name, value in data.items():
        if value.ndim == 0 and value.dtype.kind == "f":
            pm.set_data({name: NUDGE * value or NUDGE}, model=target.model)
            advice = (
                f"The closed form is wrong after {name!r} is changed; make it read {name!r} from "
                "the argument `data`."
            )
            yield gap(f"gap after setting {name}", target, target.data, advice)
            pm.set_data({name: value}, model=target.model)


def _per_row(target: Target) -> list[str]:
    """The Data that have one entry for each observation."""
    model = target.model
    first = {name: dims[0] for name, dims in model.named_vars_to_dims.items() if len(dims)}
    row_dims = {first[rv.name] for rv in model.observed_RVs if rv.name in first}
    names = [name for name in target.data if name in first and first[name] in row_dims]
    if not names or any(len(target.data[name]) != target.n_observations for name in names):
        raise EvidenceError(
            "The model's rows cannot be told apart; give it one observed variable, and hold each "
            "per-row input in a pm.Data whose first dim is that variable's."
        )
    return names


def _sampled(target: Target, rng: np.random.Generator) -> Estimate:
    result = estimate(target, random_seed=rng, progressbar=False)
    if not result.reliable:
        raise EvidenceError(
            "method='auto' is not reliable on this model, so it cannot test the closed form; check "
            "a smaller or simpler model of the family."
        )
    return result


def _posterior_checks(
    target: Target, draws: Mapping[str, Array], rng: np.random.Generator
) -> Iterator[Check]:
    """Kolmogorov distances of each coordinate, and of the density, which sees their dependence."""
    posterior = _sampled(target, rng).idata["posterior"]  # type: ignore[index]
    sampled = {name: posterior[name].to_numpy()[0] for name in draws if name in posterior}
    ours, theirs = (
        np.column_stack([points, np.add(*target.log_densities(points))])
        for points in map(target.from_named, (draws, sampled))
    )
    distance = np.max(stats.ks_2samp(ours, theirs, method="asymp").statistic)
    advice = "draw_posterior must give independent draws of every free variable."
    yield Check.at_most("distance between the posteriors", distance, 0.07, advice)
