"""A model's priors in words, for a report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from marglik.frontend.formula import formula_of
from marglik.frontend.graph.numpy_mode import without_compiler
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.structure.margins import condition_of
from marglik.frontend.target import Target
from marglik.frontend.wording import numerals
from marglik.frontend.wording.reading import bare, operation
from marglik.frontend.wording.transforms import effects
from marglik.frontend.wording.writer import Writer


def in_words(target: Target) -> tuple[str, ...]:
    """One line for each part of the prior, as in ``"mu ~ Normal(mu=0, sigma=2)"``.

    The free variables come first, as ``NAME ~ ...``. Then come the prior's Potentials, and then,
    as ``NAME = ...``, the Deterministics that those lines mention and the values that are fixed.
    """
    model = target.model
    with without_compiler():
        writer = Writer(model)
        lines = [_variable(writer, rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs]
        for name in target.prior_potentials:
            words = f"times the exponential of the Potential {name}"
            lines.append(_or_else(partial(_potential, writer, model[name], words), words))
        return (*lines, *_definitions(writer, target), *_fixed(target))


def _or_else(write: Callable[[], str], words: str) -> str:
    """Return ``write()``, or the vaguer `words` if that fails.

    An estimate must not be lost because its prior cannot be written out.
    """
    try:
        return write()
    except Exception:  # A model may hold any Op or transform, and each fails in its own way.
        return words


def _variable(writer: Writer, rv: Tensor, transform: object) -> str:
    unknown = "a distribution that only the model's code can give"
    distribution = _or_else(lambda: writer.distribution(rv), unknown)
    cuts = _or_else(
        lambda: ", ".join(effects(writer, rv, transform)), "with a transform that may restrict it"
    )
    return f"{rv.name} ~ {distribution}{', ' if cuts else ''}{cuts}"


def _potential(writer: Writer, potential: Tensor, words: str) -> str:
    if (condition := condition_of(potential)) is not None:
        elsewhere = bare(bare(potential).owner.inputs[2])
        if isinstance(elsewhere, Constant) and np.isneginf(elsewhere.data).all():
            while operation(condition) == "All" and condition.ndim == 0:  # Every entry must hold.
                condition = condition.owner.inputs[0]
            return f"restricted to {writer.condition(condition)}"
    return f"{words}, which is {writer.formula(potential)}"


def _definitions(writer: Writer, target: Target) -> Iterator[str]:
    """The lines that define the Deterministics which the priors mention, directly or not."""
    model, lines = target.model, []
    for each in reversed(model.deterministics):
        # `inclusion` switches a term on and off by a product that PyMC calls do_TERM.
        is_switch = each.name.startswith("do_") and each.name.removeprefix("do_") in model
        if each in writer.mentioned and not is_switch:
            formula = _or_else(partial(writer.formula, each), "a function in the model's code")
            lines.append(f"{each.name} = {formula}")
    return reversed(lines)


def _fixed(target: Target) -> Iterator[str]:
    """The lines for the unobserved ``pm.Data`` that hold one number, such as ``pm.do`` makes."""
    model = target.model
    observed = {v.name for v in ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs])}
    for name, values in target.data.items():
        is_numeric = isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "biuf"
        # A formula's matrices are computed from its table, and are no part of the prior.
        is_setting = name not in observed and not (formula_of(model) and np.ndim(values) == 2)
        if is_numeric and is_setting and numerals.is_one_number(values):
            yield f"{name} = {numerals.array(values, broadcasts=True)}"
