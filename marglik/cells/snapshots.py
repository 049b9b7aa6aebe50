"""A model as it stands at one point, to send to a worker or to recognise in a later run."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import toposort

from marglik.cells.pickling import dumps
from marglik.compat import Array
from marglik.frontend import closed_form
from marglik.frontend.bambi_models import identity_of
from marglik.frontend.formula import formula_of
from marglik.frontend.graph.numpy_mode import without_compiler
from marglik.frontend.graph.ops import current, shared_inputs
from marglik.provenance import digest


def density_terms(model: pm.Model) -> list[Any]:
    """All that a model's density is computed from."""
    observations = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return [*model.basic_RVs, *model.potentials, *observations]


def state(model: pm.Model) -> list[SharedVariable]:
    """All that can change in a model while its graph stays: data, and the lengths of dims."""
    outputs = [
        *density_terms(model),
        *model.deterministics,
        *model.data_vars,
        *model.dim_lengths.values(),
    ]
    return shared_inputs(outputs)


@dataclass(frozen=True)
class Snapshot:
    """A pickled model, and the data to give it."""

    pickled: bytes
    values: list[Array]

    def model(self) -> pm.Model:
        """This process's copy, which is compiled once for all the points that share it."""
        model, shared = _unpickled(self.pickled)
        for variable, value in zip(shared, self.values, strict=True):
            variable.set_value(value)
        return model


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> tuple[pm.Model, list[Any]]:
    return pickle.loads(pickled)


class Subject:
    """A model, for as long as only the values of its data change."""

    def __init__(self, model: pm.Model) -> None:
        self._model, self._shared = model, state(model)

    def snapshot(self) -> Snapshot:
        """What a worker needs."""
        return Snapshot(self._pickled, [current(shared) for shared in self._shared])

    def key(self) -> str:
        """A digest of all that a result depends on: the model, its present data and its labels."""
        # Setting data can change the coordinates, which are digested far faster as text.
        return digest(*self._description, repr(dict(self._model.coords)))

    @cached_property
    def _pickled(self) -> bytes:
        return dumps((self._model, self._shared))

    @cached_property
    @without_compiler()
    def _description(self) -> tuple[object, ...]:
        model = self._model
        # A CustomDist's density is in no graph until it is asked for.
        outputs = [*model.basic_RVs, *model.potentials, *model.logp(sum=False)]
        outputs += model.deterministics
        roles = model.free_RVs, model.observed_RVs, model.potentials, self._shared
        starts = list(model.rvs_to_initial_values.values())
        form, dims = closed_form.attached(model), dict(model.named_vars_to_dims)
        # Bambi's graph has only the centred predictors, and their means decide the intercept.
        bambi = formula_of(model), identity_of(model)
        # With every node listed after its inputs, a deep graph needs no deep recursion.
        return list(toposort(outputs)), outputs, roles, starts, form, dims, bambi
