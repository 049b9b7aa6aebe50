"""One first call, in its own process.  python -m benchmarks.first_call.contenders METHOD MODEL ...

The clock starts after ``import pymc, marglik`` and the building of the model. Whatever the call
imports or compiles is counted. It ends by printing a line of JSON.
"""

from __future__ import annotations

import json
import logging
import sys
import time
import warnings
from contextlib import redirect_stdout
from typing import Any

import pymc as pm

import marglik
from marglik import compat

from .models import CASES

METHODS = ("pm.sample", "estimate", "estimate with idata", "pm.sample_smc")


def call(method: str, model: pm.Model, target_se: float, idata: Any, seed: int) -> Any:
    """Each at its defaults."""
    quiet = {"random_seed": seed, "progressbar": False}
    if method == "pm.sample":
        return pm.sample(model=model, nuts_sampler="nutpie", **quiet)
    if method == "pm.sample_smc":
        return pm.sample_smc(model=model, **quiet)
    return marglik.estimate(model, idata=idata, target_se=target_se, **quiet)


def main(method: str, name: str, seed: str, draws: str) -> None:
    """``pm.sample`` leaves its posterior in the file `draws`, for a later ``idata=``."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    case = CASES[name]
    model = case.build(int(seed))
    idata = None
    if method == "estimate with idata":
        idata = compat.arviz().from_netcdf(draws)
        for group in compat.groups(idata).values():
            group.load()
    start = time.perf_counter()
    with redirect_stdout(sys.stderr):
        result = call(method, model, case.target_se, idata, int(seed))
    row: dict[str, object] = {"seconds": time.perf_counter() - start}
    if method == "pm.sample":
        groups = compat.groups(result)
        compat.container({name: group.drop_attrs() for name, group in groups.items()}).to_netcdf(
            draws
        )
    elif method != "pm.sample_smc":
        row |= {"log evidence": result.value, "se": result.se, "route": result.method}
        row["failed"] = "; ".join(check.name for check in result.checks if not check.passed)
    print(json.dumps(row))


if __name__ == "__main__":
    main(*sys.argv[1:])
