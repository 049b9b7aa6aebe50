"""The distribution of the data at given parameters, not just its density at the data we have."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.terms import Tensor, names

WAY_OUT = "use code='prequential'"


@dataclass(frozen=True, eq=False)
class Observed:
    """An observed variable: its distribution's name, and which of its parameters are free."""

    name: str
    distribution: str
    values: Array
    free: tuple[bool, ...]


class Observations:
    """The observed variables of a model in which they are independent given the parameters."""

    def __init__(self, target: Target, code: str) -> None:
        model, observed = target.model, target.observed
        if unusable := names([*model.potentials, *model.discrete_value_vars]):
            raise EvidenceError(
                f"code={code!r} needs a model with no Potential or discrete parameter, and this "
                f"one has {quoted(unusable)}; {WAY_OUT}."
            )
        data = {model.rvs_to_values[rv] for rv in model.observed_RVs}
        outcomes = {*model.observed_RVs, *(v for v in data if isinstance(v, SharedVariable))}
        self.variables: list[Observed] = []
        self._tensors: list[Tensor] = []
        for rv in model.observed_RVs:
            op = rv.owner.op
            parameters = op.dist_params(rv.owner) if hasattr(op, "dist_params") else []
            parents = [set(ancestors([p], blockers=model.basic_RVs)) for p in parameters]
            if any(outcomes & above for above in parents):
                raise EvidenceError(
                    f"code={code!r} needs independent observations, and {rv.name!r} depends on "
                    f"observed values; {WAY_OUT}."
                )
            builtin = type(op).__module__.startswith(("pytensor.", "pymc.distributions."))
            kind = type(op).__name__.removesuffix("RV") if builtin else "custom"
            free = tuple(not above.isdisjoint(model.free_RVs) for above in parents)
            self.variables.append(Observed(rv.name, kind, observed[rv.name], free))
            self._tensors += parameters
        self._target = target
        self._function: Batched | None = None

    def parameters(self, points: Array) -> list[list[Array]]:
        """Each variable's parameters, shaped (point, observation, entry).

        Only a Categorical's probabilities have more than one entry.
        """
        if self._function is None:
            graph, model = self._target.compiled.graph, self._target.model
            outputs = graph.at_point(model.replace_rvs_by_values(self._tensors))
            self._function = Batched([graph.point], outputs)
        results = iter(self._function(points))
        return [[_by_row(next(results), v) for _ in v.free] for v in self.variables]


def _by_row(parameter: Array, variable: Observed) -> Array:
    if variable.distribution != "Categorical":
        parameter = parameter[..., None]
    n_points, *batch, entries = parameter.shape
    padding = (1,) * (variable.values.ndim - len(batch))
    aligned = parameter.reshape(n_points, *padding, *batch, entries)
    full = np.broadcast_to(aligned, (n_points, *variable.values.shape, entries))
    return full.reshape(n_points, -1, entries)
