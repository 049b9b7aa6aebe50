"""Each criterion at each prior sd of the classifier, for each seed."""

from __future__ import annotations

from itertools import product
from typing import Any

import pandas as pd
import pymc as pm

from marglik.datasets import Images
from marglik.studies._networks import HIDDEN, classifier, fitting, recorded, table_of, tested
from marglik.studies.regularization import ridge
from marglik.study import Results, Settings

METHODS = ("ais", "laplace (ggn)", "laplace (kfac)", "advi", "sgld", "kfold")
PREDICTOR = "ais"  # The report gives the test figures of this method's draws.
N_SEEDS = 2
# By prior sd, the seconds of annealing: the wider the prior, the further the posterior is from it.
SECONDS, QUICK_SECONDS = {0.1: 80, 0.3: 80, 0.6: 180, 1.0: 200, 2.0: 160}, {0.1: 9, 1.0: 5}
STEPS, QUICK_STEPS = {"advi": 60_000, "sgld": 1000, "kfold": 4500}, {"advi": 1000}
LAPLACE_SECONDS = {"ggn": 50, "kfac": 30}


def compute(settings: Settings) -> Results:
    """The ridge regression, and then a cell for each method and seed on the network."""
    images = settings.images()
    labels = [x for x in METHODS if not settings.quick or x in ("ais", *QUICK_STEPS)]
    keys = product(reversed(labels), range(1 if settings.quick else N_SEEDS))  # cheapest first
    (regression,) = settings.cells(ridge.compute, [()])
    runs = pd.concat(settings.cells(_sweep, keys))
    network = table_of(runs, ["method", "seed", "prior_sd"]).sel({"method": labels})
    return Results(
        regression.merge(network).assign_attrs(
            images=images.name,
            n_train=len(images.y),
            n_test=len(images.y_test),
            hidden=HIDDEN,
            predictor=PREDICTOR,
        )
    )


def _sweep(settings: Settings, label: str, seed: int) -> pd.DataFrame:
    images = settings.images()
    model, records = classifier(images), []
    for sd in QUICK_SECONDS if settings.quick else SECONDS:
        pm.set_data({"prior_sd": sd}, model=model)
        rng = settings.rng(label, seed)  # the same folds at every sd
        method, options = _method(label, sd, images, settings.quick)
        result, record = recorded(model, method, rng, **options)
        if result.idata is not None:
            record |= tested(model, result.idata, images.x_test, images.y_test)
        records.append({"method": label, "seed": seed, "prior_sd": sd, **record})
        settings.progress(f"{label}, seed {seed}, prior sd {sd:g}: {result.value:.0f} nats")
    return pd.DataFrame(records)


def _method(label: str, sd: float, images: Images, quick: bool) -> tuple[str, dict[str, Any]]:
    method, _, curvature = label.removesuffix(")").partition(" (")
    if method == "ais":
        return method, {"max_seconds": (QUICK_SECONDS if quick else SECONDS)[sd], "target_se": 1}
    if method == "laplace":
        seconds = LAPLACE_SECONDS[curvature]
        return method, {"curvature": curvature, "max_seconds": seconds, "target_se": 10}
    return method, fitting(images, method, (QUICK_STEPS if quick else STEPS)[method])
