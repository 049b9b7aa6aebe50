"""From a seed to a model. The seeds take the kinds in turn."""

from __future__ import annotations

import numpy as np

from . import curves, effects, factors, hierarchies, mixtures, shrinkage, states
from .problem import Case

KINDS = (
    factors.factors,
    hierarchies.conjugate_hierarchy,
    mixtures.mixture,
    hierarchies.long_tailed_effects,
    effects.correlated_effects,
    shrinkage.shrinkage,
    states.discrete_states,
    effects.signed_scales,
    effects.crossed_effects,
    curves.hinges,
    curves.series,
    mixtures.overlapping_mixture,
)


def kind_of(seed: int) -> str:
    """Name the kind of this seed's model."""
    return KINDS[seed % len(KINDS)].__name__


def generate(seed: int, attempt: int = 0) -> Case:
    """Build the model of this seed, which is the same whatever the version of PyMC."""
    return KINDS[seed % len(KINDS)](np.random.default_rng([seed, attempt]))
