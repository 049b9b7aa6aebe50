"""When a model is still the one that something was made for."""

from __future__ import annotations

import pymc as pm


def graph_signature(model: pm.Model) -> tuple[object, ...]:
    """Changes when the user adds a variable, a Potential or a transform, but not with data."""
    transforms = (type(model.rvs_to_transforms[rv]) for rv in model.free_RVs)
    return (*dict.fromkeys(model.basic_RVs), *model.potentials, *transforms)
