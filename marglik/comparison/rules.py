"""Which results may be ranked together, and which rankings become probabilities."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from marglik import compat
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.frontend.digests import (
    NO_BOUNDS,
    NO_MASSES,
    NOT_CENSORED,
    SOME_BOUNDS,
    SOME_MASSES,
    of_weights,
)
from marglik.results import EVIDENCE_KINDS, Check, Estimate
from marglik.results.storage import PERHAPS_WEIGHTED, UNRECORDED_WEIGHTS

# When its conditions fail, a bound is relabelled an approximation, but it comes no closer.
_BOUND_METHODS = ("advi", "gd", "sgld")


def family(result: Estimate) -> str:
    """The method without its route or variant: ``"advi"`` for ``"advi (fullrank)"``."""
    return result.method.partition(" ")[0]


def gives_probabilities(result: Estimate) -> bool:
    """Whether differences of such values estimate log Bayes factors."""
    return is_evidence(result.kind, result.method)


def is_evidence(kind: str, method: str) -> bool:
    """`gives_probabilities`, from a result's kind and method."""
    return kind in ("exact", "consistent") or (
        kind == "approximation" and method.partition(" ")[0] not in _BOUND_METHODS
    )


def refuse_different_data(data_ids: Mapping[Any, str | None]) -> None:
    """Refuse models that observe different values; None stands for values unknown."""
    if split := _split({name: key for name, key in data_ids.items() if key is not None}):
        raise EvidenceError(
            f"{split[0]!r} and {split[1]!r} observe different data, so their scores cannot be "
            "compared; give every model the same observed values, on the same scale."
        )


def refuse_different_weights(entries: Mapping[Any, Estimate | Target]) -> None:
    """Refuse models that count their rows differently. A row of weight 3 is three records."""
    weights = {
        name: of_weights(x.model, x.observed) if isinstance(x, Target) else x.weights_id
        for name, x in entries.items()
        if x.data_id is not None
    }
    weights = {name: key for name, key in weights.items() if key != PERHAPS_WEIGHTED}
    if None not in weights.values():  # weights that were not recorded may be another model's
        weights = {name: key for name, key in weights.items() if key != UNRECORDED_WEIGHTS}
    if split := _split(weights):
        raise EvidenceError(
            f"{split[0]!r} and {split[1]!r} give their rows different weights, so they observe "
            "different data and their scores cannot be compared; give every model the same "
            "weights. If the weights stand for precisions, put them in the noise instead, as the "
            "Bambi formula sigma ~ 1 + offset(log_sd) does with a column log_sd = -log(w) / 2."
        )


def measure_failures(results: Mapping[Any, Estimate]) -> tuple[Check, ...]:
    """A failed check if the models take the same values for different events."""
    return _mass_failures(results) or _censoring_failures(results) or _bound_failures(results)


def _bound_failures(results: Mapping[Any, Estimate]) -> tuple[Check, ...]:
    """A failed check if the models count different bounds as data.

    Bounds that are a model's only data may stand for what another model observes, as the signs of
    a probit model's utilities do. So the two sorts of model are checked apart.
    """
    for observes in (True, False):
        alike = {name: r for name, r in results.items() if (r.data_id is not None) == observes}
        known = {name: r.bounds_id for name, r in alike.items() if r.bounds_id is not None}
        if NO_BOUNDS not in known.values():  # bounds that could not be read may be another model's
            known = {name: key for name, key in known.items() if key != SOME_BOUNDS}
        if split := _split(known):
            advice = (
                f"{split[0]!r} and {split[1]!r} count different bounds as data, so they observe "
                "different data; give every model the same number of censored values, with the "
                "same limits, and list their bounds in likelihood_potentials."
            )
            return (Check.at_most("kinds of censoring", len(set(known.values())), 1, advice),)
    return ()


def _censoring_failures(results: Mapping[Any, Estimate]) -> tuple[Check, ...]:
    """A failed check if a value is exact in one model and a bound in another, or another bound."""
    known = {name: r.censoring_id for name, r in results.items() if r.censoring_id is not None}
    if not (split := _split(known)):
        return ()
    how = "in only one of" if NOT_CENSORED in map(known.get, split) else "differently in"
    advice = (
        f"Some values are censored {how} {split[0]!r} and {split[1]!r}, so the two observe "
        "different data; censor the same rows, on the same side, in every model."
    )
    return (Check.at_most("kinds of censoring", len(set(known.values())), 1, advice),)


def _mass_failures(results: Mapping[Any, Estimate]) -> tuple[Check, ...]:
    """A failed check if a value has a probability in one model and a density in another."""
    known = {name: r.mass_id for name, r in results.items() if r.mass_id is not None}
    if NO_MASSES not in known.values():  # masses at unknown places may be another model's
        known = {name: key for name, key in known.items() if key != SOME_MASSES}
    if not (split := _split(known)):
        return ()
    advice = (
        f"Some values have a probability in one of {split[0]!r} and {split[1]!r} and a density in "
        "the other. A density depends on the unit of the data, so that unit picks the winner, by "
        "LOO too; censor, round or set apart the same values in every model."
    )
    return (Check.at_most("kinds of measure", len(set(known.values())), 1, advice),)


def in_other_orders(results: Mapping[Any, Estimate]) -> tuple[Any, Any] | None:
    """Two models whose observed values agree only once they are sorted, if there are any."""
    return _split({name: r.order_id for name, r in results.items() if r.order_id is not None})


def refuse_different_improper(improper: Mapping[Any, Mapping[str, Hashable]]) -> None:
    """Refuse unless every model has the same improper variables, with the same shapes."""
    if split := _split({name: frozenset(shapes.items()) for name, shapes in improper.items()}):
        first, second = (set(improper[name].items()) for name in split)
        raise EvidenceError(
            f"{split[0]!r} and {split[1]!r} do not share the improper prior of "
            f"{quoted(sorted(dict(first ^ second)))}, so its arbitrary constant does not cancel; "
            "use a proper prior, or the same allow_improper variables, of one shape, in both."
        )


def refuse_incomparable(results: Mapping[Any, Estimate]) -> None:
    """Refuse finished results that cannot share a ranking."""
    refuse_different_data({name: result.data_id for name, result in results.items()})
    refuse_different_weights(results)
    quantities = {name: _quantity(result) for name, result in results.items()}
    if split := _split(quantities):
        first, second = split
        raise EvidenceError(
            f"{first!r} has {quantities[first]} and {second!r} has {quantities[second]}, which "
            "cannot be ranked together; score every model by one method."
        )
    for name, result in results.items():
        if not result.value < math.inf:
            raise EvidenceError(f"{name!r} scores {result.value}; leave it out.")
    if all(result.value == -math.inf for result in results.values()):
        raise EvidenceError("Every model gives the data probability 0; check their supports.")
    if next(iter(results.values())).kind != "predictive score":
        refuse_different_improper(improper_shapes(results))
    elif not same_observations(results):
        raise EvidenceError(
            "The models split the data into different numbers of observations, or different "
            "groups, so their predictive scores cannot be compared; rank them by evidence."
        )


def refuse_unless_evidences(results: Mapping[Any, Estimate]) -> None:
    """Refuse scores that give no Bayes factor. A flagged bracket gives an unreliable one."""
    for name, result in results.items():
        if not (gives_probabilities(result) or "reverse" in result.details):
            raise EvidenceError(
                f"{name!r} has a result of the kind {result.kind!r} from {result.method}, which "
                f"gives no Bayes factor; {way_to_evidence([result])}, or rank such scores with "
                "compare."
            )


def way_to_evidence(results: Iterable[Estimate]) -> str:
    """How to turn scores into evidences. Where ``auto`` gave only a bound, it is no way out."""
    if any(family(result) == "auto" and not gives_probabilities(result) for result in results):
        return "follow the advice of the failed checks or simplify the model"
    return "use method='auto'"


def same_observations(results: Mapping[Any, Estimate]) -> bool:
    """Whether predictive scores left out the same pieces, as far as can be told."""
    details = (result.details for result in results.values())
    pieces = {(x["pointwise"].size, x.attrs.get("groups")) for x in details if "pointwise" in x}
    return len(pieces) <= 1


def _quantity(result: Estimate) -> str:
    if result.kind in EVIDENCE_KINDS:
        return "an evidence"
    # Codes omit different constants, k-fold trains on fewer data than LOO, and lfo skips rows.
    in_full = result.kind == "code length" or family(result) == "lfo"
    variant = result.method if in_full else family(result)
    return f"a {result.kind} by {variant}"


def improper_shapes(results: Mapping[Any, Estimate]) -> dict[Any, dict[str, Hashable]]:
    """Each result's improper variables, with their shapes where every result has draws of them."""
    draws: dict[Any, Any] = {
        name: {} if result.idata is None else compat.groups(result.idata).get("posterior", {})
        for name, result in results.items()
    }
    return {
        name: {
            v: draws[name][v].shape[2:] if all(v in each for each in draws.values()) else None
            for v in result.allow_improper
        }
        for name, result in results.items()
    }


def _split(values: Mapping[Any, Hashable]) -> tuple[Any, Any] | None:
    """Two names whose values differ, if there are any."""
    names = list(values)
    return next(((names[0], name) for name in names if values[name] != values[names[0]]), None)
