"""A model's priors in words, for a report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from marglik.frontend.formula import StatedPrior, formula_of
from marglik.frontend.graph.numpy_mode import without_compiler
from marglik.frontend.graph.ops import Tensor, current
from marglik.frontend.structure.margins import condition_of
from marglik.frontend.target import Target
from marglik.frontend.wording import numerals
from marglik.frontend.wording.reading import bare, operation
from marglik.frontend.wording.transforms import effects
from marglik.frontend.wording.writer import Writer

# The lines that give a formula's text, and the distribution of its response, begin with these.
FORMULA = "formula: "
RESPONSE = "response: "

Stated = Mapping[str, StatedPrior | None]


def in_words(target: Target) -> tuple[str, ...]:
    """One line for each part of the prior, as in ``"mu ~ Normal(mu=0, sigma=2)"``.

    The free variables come first, as ``NAME ~ ...``. Then come the prior's Potentials, and then,
    as ``NAME = ...``, the Deterministics that those lines mention and the values that are fixed.
    A model from `models.formula` begins with its formula and its response, and gives the priors of
    its effects in the words of its `Statement`.
    """
    model = target.model
    statement = (formula := formula_of(model)) and formula.statement
    stated = statement.priors if statement else {}
    lines = [FORMULA + statement.formula, RESPONSE + statement.response] if statement else []
    with without_compiler():
        writer = Writer(model)
        potentials = []
        for name in target.prior_potentials:
            # `restrict` puts a formula's effects in a condition as copies, whose noise sd is fixed.
            above = ancestors([model[name]])
            writer.recognise(x for x in above if x.name in stated and x.owner is not None)
            words = f"times the exponential of the Potential {name}"
            potentials.append(_or_else(partial(_potential, writer, model[name], words), words))
        lines += [*dict.fromkeys(_variables(writer, target, stated)), *potentials]
        return (*lines, *_definitions(writer, target, stated), *_fixed(target, stated))


def _or_else(write: Callable[[], str], words: str) -> str:
    """Return ``write()``, or the vaguer `words` if that fails.

    An estimate must not be lost because its prior cannot be written out.
    """
    try:
        return write()
    except Exception:  # A model may hold any Op or transform, and each fails in its own way.
        return words


def _variables(writer: Writer, target: Target, stated: Stated) -> Iterator[str]:
    """The lines of the free variables. One that a Potential mentions is always given by name."""
    model, mentioned = target.model, set(writer.mentioned)
    for rv in model.free_RVs:
        prior = stated.get(rv.name)
        if prior is None and rv.name in stated and rv not in mentioned:
            continue
        subject = prior.subject if prior else rv.name
        if prior and rv in mentioned:
            subject += f", called {rv.name},"
        if prior and prior.distribution:
            setting = numerals.array(current(model[prior.setting]), broadcasts=True)
            yield f"{subject} ~ {prior.distribution.format(setting)}"
        else:
            yield f"{subject} ~ {_distribution(writer, rv, model.rvs_to_transforms[rv])}"


def _distribution(writer: Writer, rv: Tensor, transform: object) -> str:
    unknown = "a distribution that only the model's code can give"
    distribution = _or_else(lambda: writer.distribution(rv), unknown)
    cuts = _or_else(
        lambda: ", ".join(effects(writer, rv, transform)), "with a transform that may restrict it"
    )
    return f"{distribution}{', ' if cuts else ''}{cuts}"


def _potential(writer: Writer, potential: Tensor, words: str) -> str:
    if (condition := condition_of(potential)) is not None:
        elsewhere = bare(bare(potential).owner.inputs[2])
        if isinstance(elsewhere, Constant) and np.isneginf(elsewhere.data).all():
            while operation(condition) == "All" and condition.ndim == 0:  # Every entry must hold.
                condition = condition.owner.inputs[0]
            return f"restricted to {writer.condition(condition)}"
    return f"{words}, which is {writer.formula(potential)}"


def _definitions(writer: Writer, target: Target, stated: Stated) -> Iterator[str]:
    """The lines that define the Deterministics which the priors mention, directly or not."""
    model, lines = target.model, []
    for each in reversed(model.deterministics):
        # `inclusion` switches a term on and off by a product that PyMC calls do_TERM.
        is_switch = each.name.startswith("do_") and each.name.removeprefix("do_") in model
        if each in writer.mentioned and not is_switch and each.name not in stated:
            formula = _or_else(partial(writer.formula, each), "a function in the model's code")
            lines.append(f"{each.name} = {formula}")
    return reversed(lines)


def _fixed(target: Target, stated: Stated) -> Iterator[str]:
    """The lines for the unobserved ``pm.Data`` that hold one number, such as ``pm.do`` makes.

    One that the density does not depend on is left out, such as the scale of a prior that ``pm.do``
    has replaced by a value.
    """
    model = target.model
    observed = {v.name for v in ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs])}
    used = {v.name for v in ancestors([*model.basic_RVs, *model.potentials])}
    for name, values in target.data.items():
        if name in stated or name not in used:
            continue
        is_numeric = isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "biuf"
        # A formula's matrices are computed from its table, and are no part of the prior.
        is_setting = name not in observed and not (formula_of(model) and np.ndim(values) == 2)
        if is_numeric and is_setting and numerals.is_one_number(values):
            yield f"{name} = {numerals.array(values, broadcasts=True)}"
