"""The kinds of model that are drawn, and the flaws that their data are given."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .families import FAMILIES, PROBABILITY, Family, Slot, rounded, with_support
from .laws import Censored, ExtraZeros, Law, Mixture, Ordinal, Plain, Successes, Truncated
from .priors import SUPPORTS, Draft, plain
from .recipe import Recipe
from .terms import Argument, Term, combine, exp, look_up, where

OBSERVABLE = with_support("real", "positive", "unscaled", "unit", "circle", "count", "binary")
WITH_ZEROS = [
    *[("ZeroInflated", name) for name in ("Poisson", "Binomial", "NegativeBinomial")],
    *[("Hurdle", name) for name in ("Poisson", "NegativeBinomial", "Gamma", "LogNormal")],
]


def draw_recipe(rng: np.random.Generator) -> Recipe:
    """A model of one to three parameters, with 3 to 30 rows of data."""
    n_rows = int(np.exp(rng.uniform(np.log(3), np.log(31))))
    draft = Draft(
        rng, n_rows, room=int(rng.choice([1, 2, 3], p=[0.3, 0.45, 0.25])), centre=0, scale=1
    )
    if draft.chance(0.5):
        draft.scale = 10.0 ** int(rng.integers(-6, 7))
    draft.centre = draft.scale * (1000 if draft.chance(0.06) else rng.uniform(-3, 3))
    design = DESIGNS[rng.choice(len(DESIGNS), p=WEIGHTS)]
    likelihood = design(draft)
    y = likelihood.draw(draft.true, n_rows, rng)
    if draft.chance(0.25) and not isinstance(likelihood, Ordinal):
        likelihood, y = _with_outlier(draft, likelihood, y)
    y = np.array([rounded(value, 7) for value in y])
    missing = np.zeros(n_rows, dtype=bool)
    if n_rows > 4 and draft.chance(0.15, "missing"):
        missing[rng.choice(n_rows, draft.pick([1, 2]), replace=False)] = True
    _mark_kinks(draft, likelihood, y[~missing])
    traits = tuple(dict.fromkeys(draft.traits))
    return Recipe(tuple(draft.parameters.values()), likelihood, y, missing, traits)


def unwrapped(draft: Draft) -> Law:
    family = draft.pick(OBSERVABLE if draft.chance(0.85) else [f for f in OBSERVABLE if f.bound])
    return _filled(draft, family)


def truncated(draft: Draft) -> Law:
    draft.traits.append("truncated")
    draft.light_tails = True
    return Truncated(*_limited(draft))


def censored(draft: Draft) -> Law:
    draft.traits.append("censored")
    return Censored(*_limited(draft))


def extra_zeros(draft: Draft) -> Law:
    prefix, name = draft.pick(WITH_ZEROS)
    draft.traits.append("hurdle" if prefix == "Hurdle" else "zero-inflated")
    held_for_psi = int(draft.room > 1)
    draft.room -= held_for_psi
    base = _filled(draft, FAMILIES[name])
    draft.room += held_for_psi
    psi = draft.maybe_free("psi", PROBABILITY, rounded(draft.rng.uniform(0.4, 0.9)))
    return ExtraZeros(prefix, psi, base)


def mixture(draft: Draft) -> Law:
    """Two components that differ in their main parameter. Unordered, their labels can switch."""
    draft.traits.append("mixture")
    names = ["Normal", "Normal", "StudentT", "Cauchy", "Gumbel", "Logistic", "LogNormal"]
    family = FAMILIES[draft.pick([*names, "Poisson", "Exponential", "Weibull", "Gamma"])]
    usual = _usual(draft, family)
    main, slot = next(iter(family.slots.items()))
    support, unit, apart = SUPPORTS[slot.role], draft.unit(slot), draft.rng.uniform(2, 6)
    other = usual[main] + apart * unit if support == "real" else usual[main] * apart
    true = np.array([usual[main], other])
    if draft.room > 1 and draft.chance(0.7):
        in_order = support == "real" and draft.chance(0.6)
        pair = (
            draft.ordered(main, true, unit) if in_order else draft.free(main, support, true, unit)
        )
        first, second = _entry(pair, 0), _entry(pair, 1)
    else:
        first, second = draft.free(main, support, true[0], unit), rounded(other, 7)
    weight = draft.maybe_free("w", PROBABILITY, rounded(draft.rng.uniform(0.2, 0.8), 1))
    return Mixture(
        weight, Plain(family, usual | {main: first}), Plain(family, usual | {main: second})
    )


def successes(draft: Draft) -> Law:
    eta = _predictor(draft, "eta", Slot("real"), draft.rng.normal(), structured=1.0)
    return Successes(draft.pick(["logit", "probit"]), eta, draft.pick([1, 1, 5, 40]))


def ordinal(draft: Draft) -> Law:
    size = 3 if draft.room == 3 and draft.chance(0.4) else 2
    cutpoints = draft.ordered("cuts", np.cumsum(draft.rng.uniform(0.7, 2, size)) - 2, 1.0)
    eta: Argument = 0.0
    if draft.room > 0:
        x, slope = _covariate(draft), draft.free("slope", "real", draft.rng.normal())
        eta = combine("{} * x", lambda b: b * x, slope)
    return Ordinal(draft.pick(["logit", "probit"]), eta, cutpoints)


def latent_count(draft: Draft) -> Law:
    """A count that is seen through noise, or as the number of trials."""
    k = draft.count("k")
    if draft.chance(0.4):
        p = draft.maybe_free("p", PROBABILITY, rounded(draft.rng.uniform(0.3, 0.8)))
        trials = combine("{} + 1", lambda k: k + 1, k)
        return plain("Binomial", n=trials, p=p)
    step = draft.scale
    family = FAMILIES[draft.pick(["Normal", "StudentT", "Laplace", "Logistic"])]
    return _filled(draft, family, combine(f"{step:g} * {{}}", lambda k: step * k, k))


DESIGNS = [unwrapped, truncated, censored, extra_zeros, mixture, successes, ordinal, latent_count]
WEIGHTS = [0.36, 0.13, 0.13, 0.11, 0.11, 0.06, 0.04, 0.06]


def _usual(draft: Draft, family: Family) -> dict[str, float]:
    if family.support in ("real", "positive") and draft.scale != 1:
        draft.traits.append(f"scale {draft.scale:.0e}")
    return family.usual(draft.rng, draft.centre, draft.scale)


def _filled(draft: Draft, family: Family, main: Term | None = None) -> Plain:
    """The family with as many free parameters as there is room for."""
    usual = _usual(draft, family)
    (first, slot), *others = family.slots.items()
    arguments: dict[str, Argument] = dict(usual)
    if main is not None:
        arguments[first] = main
    elif not others or others[0][1].role not in SUPPORTS or draft.room > 1 or draft.chance(0.75):
        # A bound that moved from row to row would cut across the quadrature's axes.
        structured = 0.0 if family.bound or slot.role == "angle" else 0.2 * draft.room
        arguments[first] = _predictor(draft, first, slot, usual[first], structured)
    for name, other in others:
        arguments[name] = draft.maybe_free(name, other, usual[name])
    return Plain(family, arguments)


def _predictor(draft: Draft, name: str, slot: Slot, value: float, structured: float) -> Term:
    """One parameter for all rows or, with probability `structured`, something richer."""
    support, unit = SUPPORTS[slot.role], draft.unit(slot)
    if not draft.chance(structured):
        return draft.free(name, support, value, unit)
    form = draft.pick(["regression", "regression", "indexing", "indexing", "switch", "choice"])
    if draft.room == 1 and form in ("indexing", "switch"):
        form = "regression"
    if support == "unit" and form == "regression":
        form = "choice"
    draft.traits.append(form)
    if form == "regression":
        return _regression(draft, name, support, value, unit)
    shifts = draft.rng.normal(size=3)
    levels = value + unit * shifts if support == "real" else value * np.exp(0.5 * shifts)
    levels = levels / (1 + levels) if support == "unit" else levels
    table = [rounded(level, 7) for level in levels]
    if form == "indexing":
        size = 3 if draft.room == 3 and draft.chance(0.3) else 2
        group = draft.rng.integers(size, size=draft.n_rows)
        effects = draft.free(name, support, levels[:size], unit)
        return combine("{}[group]", lambda effects: effects[..., group], effects)
    if form == "choice":
        k = draft.discrete("k", plain("Categorical", p=[0.5, 0.3, 0.2]), draft.pick([0, 1, 2]), 2)
        return combine("{}[{}]", look_up, table, k)
    rows = np.arange(draft.n_rows)
    prior = plain("DiscreteUniform", lower=0, upper=draft.n_rows)
    k = draft.discrete("k", prior, draft.pick(rows), draft.n_rows)
    after = draft.free(f"{name}_after", support, table[0], unit)
    before = draft.maybe_free(f"{name}_before", slot, table[1])
    template = "switch({} > row, {}, {})"
    return combine(template, lambda k, a, b: where(k > rows, a, b), k, before, after)


def _regression(draft: Draft, name: str, support: str, value: float, unit: float) -> Term:
    x, size = _covariate(draft), unit if support == "real" else 0.4
    slope = draft.free("slope", "real", size * draft.rng.normal(), size)
    if draft.room > 1 and draft.chance(0.3, "indicator"):
        included = draft.discrete("included", plain("Bernoulli", p=0.5), 1, 1)
        slope = combine("{} * {}", lambda k, b: k * b, included, slope)
    start: Argument = rounded(value if support == "real" else np.log(value), 7)
    if draft.room > 0:
        start = draft.free(f"{name}_0", "real", start, unit)
    line = combine("{} + {} * x", lambda a, b: a + b * x, start, slope)
    return line if support == "real" else combine("exp({})", exp, line)


def _covariate(draft: Draft) -> np.ndarray:
    x = draft.rng.normal(draft.pick([0, 0, 1]), size=draft.n_rows).round(2)
    if draft.chance(0.2, "leverage"):
        x[0] = 6.0
    return x


def _entry(vector: Term, i: int) -> Term:
    # On arrays, the last axis must stay for the rows to broadcast against.
    return combine(
        f"{{}}[{i}]", lambda v: v[..., [i]] if isinstance(v, np.ndarray) else v[i], vector
    )


def _limited(draft: Draft) -> tuple[Plain, float | None, float | None]:
    """A law, and limits that cut into one or both of its tails."""
    families = [family for family in OBSERVABLE if family.has_cdf and not family.bound]
    base = _filled(draft, FAMILIES["Normal"] if draft.chance(0.15) else draft.pick(families))
    levels = draft.rng.uniform(0.05, 0.4), draft.rng.uniform(0.6, 0.95)
    low, high = (rounded(np.median(base.scipy(draft.true).ppf(level)), 7) for level in levels)
    if base.discrete:
        low = max(int(low), 1)
        high = max(int(high), low + 2)
    return base, *draft.pick([(low, None), (None, high), (low, high)])


def _with_outlier(draft: Draft, likelihood: Law, y: np.ndarray) -> tuple[Law, np.ndarray]:
    """Move the first row far out, if the likelihood allows it there."""
    if isinstance(likelihood, Successes):
        draft.traits.append("outlier")
        return likelihood, np.r_[0 if 2 * y[0] > likelihood.trials else likelihood.trials, y[1:]]
    distance = draft.rng.uniform(5, 20) * np.median(np.abs(y - np.median(y)))
    whole = np.array_equal(y, y.round())
    family = likelihood.family if isinstance(likelihood, Plain) else None
    if family and family.support == "circle":
        return likelihood, y
    for side in draft.rng.permutation([-1, 1]):
        far = np.median(y) + side * 1.5 * distance
        far = round(far) + 3 * int(side) if whole else rounded(far, 7)
        moved, law = np.r_[far, y[1:]], likelihood
        if isinstance(law, Censored) and not law.inside(far):
            law = replace(law, **{"upper" if side > 0 else "lower": far})
        moves_bound = family and family.bound in draft.parameters and far > 0
        if moves_bound or law.log_density(moved, draft.true)[0] > -300:
            draft.traits.append("outlier")
            return law, moved
    return likelihood, y


def _mark_kinks(draft: Draft, likelihood: Law, y: np.ndarray) -> None:
    """Tell the quadrature where the data put a kink or a jump in a parameter."""
    base = getattr(likelihood, "base", likelihood)
    if not isinstance(base, Plain):
        return
    kink, bound = base.family.kink, base.family.bound
    for name in (kink, f"{kink}_before", f"{kink}_after"):
        if name in draft.parameters:
            draft.traits.append("kinks")
            draft.add_breaks(name, y)
    if bound in draft.parameters:
        draft.traits.append("support set by the data")
        draft.add_breaks(bound, np.sort(y)[[0, 1, -2, -1]])
