"""Adding variables to a formula's model, under names that no term of the formula has."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pymc as pm
from pymc.distributions.shape_utils import change_dist_size

from marglik.errors import EvidenceError
from marglik.frontend.formula import StatedPrior
from marglik.frontend.graph.ops import Tensor
from marglik.models._latent import coordinates
from marglik.models.formulas.design import Design
from marglik.parsing import Term, storable

# The default of each setting, which is a ``pm.Data``. The three scales are BayesFactor's "medium"
# for factors and covariates, and its "nuisance" for groups (Rouder and others 2012).
SETTINGS = {
    "fixed_scale": 0.5,
    "covariate_scale": 2**0.5 / 4,
    "random_scale": 1.0,
    "correlation_shape": 2.0,
}


def spare_name(design: Design, wanted: str) -> str:
    """The name of something that is no term. It gains an underscore if a term has that name."""
    taken = {storable(design.parsed.response), *(term.name for term in design.parsed.terms)}
    name = storable(wanted)
    while name in taken:
        name += "_"
    return name


def group_dim(design: Design, group: tuple[str, ...]) -> str:
    """The dim along which the levels of a group lie."""
    return spare_name(design, f"{':'.join(group)}_group")


def effect_dims(design: Design, term: Term) -> dict[str, list[Hashable]]:
    """The dims of a term's effect with their labels: its group, and then its predictors."""
    dims = {}
    if term.group:
        dims[group_dim(design, term.group)] = coordinates(design.groups[term.group])
    for predictor in design.of_term(term):
        if labels := predictor.labels:
            dims[spare_name(design, f"{predictor.text}_level")] = labels
    return dims


@dataclass(frozen=True, eq=False)
class Variables:
    """Adds variables to the `model`, which must be the current one. `priors` are the user's.

    `stated` gathers how a report gives the priors of variables whose names would tell it nothing.
    """

    model: pm.Model
    design: Design
    priors: Mapping[str, Tensor]
    stated: dict[str, StatedPrior | None] = field(default_factory=dict)

    def name(self, wanted: str) -> str:
        """As `spare_name`."""
        return spare_name(self.design, wanted)

    def setting(self, name: str) -> Tensor:
        """One of the `SETTINGS`. A model holds only those that it uses."""
        if (own := self.name(name)) not in self.model:
            pm.Data(own, SETTINGS[name])
        return self.model[own]

    def state(
        self, variable: Tensor, subject: str, distribution: str = "", setting: str = ""
    ) -> Tensor:
        """Record a `StatedPrior` for the variable, and return the variable."""
        self.stated[variable.name] = StatedPrior(
            subject, distribution, setting and self.name(setting)
        )
        return variable

    def unlisted(self, variable: Tensor) -> Tensor:
        """Leave the variable out of reports, since another one's line gives its prior too."""
        self.stated[variable.name] = None
        return variable

    def dims(self, labels: Mapping[str, Iterable[Hashable]]) -> tuple[str, ...] | None:
        """Add the coordinates that the model lacks, and return the names of the dims."""
        self.model.add_coords({dim: x for dim, x in labels.items() if dim not in self.model.coords})
        return tuple(labels) or None

    def effect(self, term: Term, entries: Tensor) -> Tensor:
        """Name a term's effect and label its axes. Return it in the shape that `entries` has."""
        labels = effect_dims(self.design, term)
        shaped = entries.reshape(tuple(map(len, labels.values())))
        return pm.Deterministic(term.name, shaped, dims=self.dims(labels)).reshape(entries.shape)

    def variance(self, name: str, scale: str) -> Tensor:
        """The variance g ~ InverseGamma(1/2, r²/2), where r is the setting `scale`."""
        return pm.InverseGamma(self.name(f"{name}_g"), 0.5, self.setting(scale) ** 2 / 2)

    def sizes(self, name: str, n: int, scale: str, subject: str) -> Tensor:
        """A vector of `n` standardised effects, which are Normal(0, g) with one g.

        For a single effect, g is integrated out, which leaves a Cauchy distribution. A report
        calls the effects `subject`, and always gives their prior with g integrated out.
        """
        if n == 1:
            size = pm.Cauchy(self.name(f"{name}_size"), 0, self.setting(scale))
            return self.state(size, subject, "Cauchy(location=0, scale={})", scale)[None]
        sd = pm.math.sqrt(self.unlisted(self.variance(name, scale)))
        sizes = pm.Normal(self.name(f"{name}_size"), 0, sd, shape=n)
        return self.state(sizes, subject, "multivariate Cauchy(location=0, scale={})", scale)

    def given(self, key: str, name: str, labels: Mapping[str, Any] | None = None) -> Tensor:
        """A variable with the user's prior for `key`, which each of its entries follows."""
        prior, shape = self.priors[key], tuple(map(len, (labels or {}).values()))
        n_joint = getattr(prior.owner.op, "ndim_supp", 0)
        trailing = zip(reversed(prior.type.shape), reversed(shape), strict=False)
        if prior.ndim > len(shape) or any(own not in (None, 1, n) for own, n in trailing):
            raise EvidenceError(
                f"The prior of {key!r} has the shape {prior.type.shape}, and its variable has the "
                f"shape {shape}; pass a distribution of that shape, or of one number."
            )
        variable = change_dist_size(prior, shape[: len(shape) - n_joint])
        return self.model.register_rv(variable, name, dims=self.dims(labels or {}))
