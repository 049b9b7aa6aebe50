"""Whether each Potential and each bound of a model belongs to its prior or to its likelihood."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import pymc as pm

from marglik import inputs
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.ops import names
from marglik.frontend.structure.bounds import bounded_variables
from marglik.frontend.structure.constraints import constraints


class Roles(NamedTuple):
    """The names that the user listed in ``prior_potentials`` and in ``likelihood_potentials``."""

    prior: tuple[str, ...]
    likelihood: tuple[str, ...]

    @classmethod
    def checked(cls, model: pm.Model, prior: Iterable[str], likelihood: Iterable[str]) -> Roles:
        """Return the roles, refusing a name that the model lacks or that is in both lists."""
        prior = inputs.names("prior_potentials", prior)
        likelihood = inputs.names("likelihood_potentials", likelihood)
        if prior or likelihood:
            inputs.known("prior_potentials", prior, with_a_role(model))
            inputs.known("likelihood_potentials", likelihood, with_a_role(model))
        if both := sorted(set(prior) & set(likelihood)):
            raise EvidenceError(
                f"{quoted(both)} is in both prior_potentials and likelihood_potentials; list it in "
                "one."
            )
        return cls(prior, likelihood)

    def prior_potentials(self, model: pm.Model) -> tuple[str, ...]:
        """The Potentials that belong to the prior: the listed ones and, by default, constraints.

        In a model that has no other data, the constraints are the data.
        """
        listed = set(self.prior) & set(names(model.potentials))
        with_constraints = {*listed, *constraints(model)} - set(self.likelihood)
        has_data = model.observed_RVs or len(with_constraints) < len(model.potentials)
        return tuple(sorted(with_constraints if has_data else listed))

    def censored(self, model: pm.Model) -> tuple[str, ...]:
        """The variables whose bounds were declared to be data."""
        return tuple(name for name in self.likelihood if name not in names(model.potentials))


def with_a_role(model: pm.Model) -> list[str]:
    """The names that the two lists may hold. A transform's bound takes its variable's name."""
    return names([*model.potentials, *bounded_variables(model)])
