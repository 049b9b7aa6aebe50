"""The classifier's true evidence curve, from `evidence_path`, with the draws of its chains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from marglik.compat import Array, InferenceData
from marglik.frontend import Target
from marglik.studies._networks import classifier
from marglik.study import Settings
from marglik.sweeps.path import traced_path

# The prior sds of a full run, which are about evenly spaced on a log scale.
PRIOR_SDS = (0.3, 0.45, 0.65, 1.0, 1.4, 2.0, 3.0)
# The prior sds of a quick run.
QUICK_PRIOR_SDS = (0.3, 0.6, 1.2)
# The error that is enough, in nats. The curve spans some hundreds.
TARGET_SE = 2.0
# The time limit for 4,000 images, if the two walks run side by side. It grows in proportion to the
# number of images beyond that.
SECONDS = 870
# The time limit of a quick run, which usually ends in less than half of it.
QUICK_SECONDS = 150


class TrueCurve(NamedTuple):
    """The curve over ``prior_sd``, and at each sd some draws that are shaped (chain, draw, dim)."""

    curve: xr.Dataset
    draws: dict[float, Array]
    target: Target

    def posterior(self, sd: float) -> InferenceData:
        """The draws at one prior sd, as an ArviZ container."""
        pm.set_data({"prior_sd": sd}, model=self.target.model)
        shape, named = (
            self.draws[sd].shape[:2],
            self.target.to_named(np.concatenate(self.draws[sd])),
        )
        draws = {name: x.reshape(*shape, *x.shape[1:]).astype("f4") for name, x in named.items()}
        return self.target.named_to_idata(draws, "chains")


def prior_sds(settings: Settings) -> tuple[float, ...]:
    """The grid of the studies that choose the classifier's prior sd."""
    return QUICK_PRIOR_SDS if settings.quick else PRIOR_SDS


def true_curve(settings: Settings) -> TrueCurve:
    """Trace the curve. Its two walks are cells, so an interrupted study resumes them."""
    images, sds = settings.images(), prior_sds(settings)
    model, seconds = classifier(images), SECONDS * max(len(images.y) / 4000, 1)
    if settings.batch.executor is None:  # The walks then take turns.
        seconds *= 2
    settings.progress("tracing the evidence along the prior sd")
    limits = TARGET_SE, QUICK_SECONDS if settings.quick else seconds
    found, traced = traced_path(
        model, {"prior_sd": sds}, *limits, settings.rng("path"), False, settings.batch, {}
    )
    kept = ["value", "relative", "relative_se", "slope", "slope_se", "kind", "reliable", "reason"]
    curve = found[[*kept, "best", "best_low", "best_high"]].squeeze("method", drop=True)
    # Annealing's reverse run says how far above `value` the whole curve may lie.
    reverse = float(traced.anchor.details.get("reverse", np.nan))
    curve["reverse_gap"] = reverse - traced.anchor.value
    draws = {sd: traced.measurement.draws_at(float(np.log(sd))) for sd in sds}
    return TrueCurve(curve.drop_attrs(), draws, Target(model))
