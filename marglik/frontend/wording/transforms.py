"""What a variable's transform does to its prior, such as cutting it or ordering its entries."""

from __future__ import annotations

import warnings
from typing import Any

from marglik.frontend.graph.dims import is_labelled
from marglik.frontend.graph.ops import Tensor, steps_of
from marglik.frontend.pymc_private import default_transform
from marglik.frontend.wording.constructors import Call, call_of, op_of
from marglik.frontend.wording.reading import draws
from marglik.frontend.wording.writer import Writer

# These are keyed by class name, which pymc.dims has in common with the rest of PyMC.
_EFFECTS = {
    "CholeskyCorrTransform": "restricted to Cholesky factors of correlation matrices",
    "LogTransform": "restricted to Interval(lower=0)",
    "LogExpM1": "restricted to Interval(lower=0)",
    "LogOddsTransform": "restricted to Interval(lower=0, upper=1)",
    "SimplexTransform": "restricted to positive entries that sum to 1",
    "SumTo1": "restricted to entries that sum to 1",
    "ZeroSumTransform": "restricted to entries that sum to 0",
}
_INCREASING = ("LogTransform", "LogExpM1", "LogOddsTransform")


def effects(writer: Writer, rv: Tensor, transform: Any) -> list[str]:
    """A phrase for each step of a transform, except the step that the distribution has anyway.

    In a chain, each step acts on the result of the earlier ones. So an Interval that follows a
    HalfNormal's own transform bounds the variable's logarithm, and the phrase says so.
    """
    steps, phrases = steps_of(transform), []
    for position, step in enumerate(steps):
        phrase, earlier = _effect(writer, rv, step), steps[:position]
        if not earlier and phrase == _usual_effect(writer, rv):
            continue
        only_orders = type(step).__name__ == "Ordered" and not step.positive
        if earlier and not (only_orders and all(_keeps_order(rv, x) for x in earlier)):
            phrase += f" after its {' and '.join(map(_name, earlier))} transform"
        phrases.append(phrase)
    return phrases


def _name(transform: Any) -> str:
    return type(transform).__name__.strip("_").removesuffix("Transform")


def _effect(writer: Writer, rv: Tensor, transform: Any) -> str:
    if (bounds := _bounds(rv, transform)) is not None:
        return _interval(writer, *bounds)
    if type(transform).__name__ == "Ordered":
        direction = "ascending" if transform.ascending else "descending"
        return f"{'positive and ' if transform.positive else ''}ordered ({direction})"
    unknown = f"with the transform {_name(transform)}, which may restrict it"
    return _EFFECTS.get(type(transform).__name__, unknown)


def _interval(writer: Writer, lower: Any, upper: Any) -> str:
    given = {key: x for key, x in {"lower": lower, "upper": upper}.items() if x is not None}
    return f"restricted to {writer.call(Call('Interval', given))}"


def _bounds(rv: Tensor, transform: Any) -> tuple[Any, Any] | None:
    """The two bounds of an interval transform, of which one may be None."""
    if hasattr(transform, "args_fn"):
        return transform.args_fn(*rv.owner.inputs)
    return (transform.lower, transform.upper) if _name(transform) == "Interval" else None


def _keeps_order(rv: Tensor, transform: Any) -> bool:
    """Whether a transform applies the same increasing function to every entry."""
    if (bounds := _bounds(rv, transform)) is None:
        return type(transform).__name__ in _INCREASING
    # PyMC's transform for an upper bound alone is the log of the distance, which decreases.
    shared = all(all(getattr(x, "broadcastable", ())[-1:]) for x in bounds)
    return bounds[0] is not None and shared


def _usual_effect(writer: Writer, rv: Tensor) -> str | None:
    """The phrase for the transform that PyMC gives this distribution, which changes nothing."""
    while not draws(rv):  # A variable of pymc.dims may be transposed or censored.
        rv = rv.owner.inputs[0]
    if is_labelled(rv) and (call := call_of(rv, ())):
        if call.name == "LKJCorr":  # PyMC's rule for its transform cannot read a labelled one.
            return _EFFECTS["CholeskyCorrTransform"]
        lower = call.arguments.get("m" if call.name == "Pareto" else "lower")
        if lower is not None:
            return _interval(writer, lower, call.arguments.get("upper"))
    with warnings.catch_warnings(action="ignore"):  # PyMC warns of a mixture that has none.
        usual = default_transform(op_of(rv), rv)
    return None if usual is None else _effect(writer, rv, usual)
