"""One timed call in its own process.  python -m benchmarks.latent.contenders METHOD MODEL SIZE

It prints `READY` once the imports are done and the model is built, and at the end a line of JSON.
"""

from __future__ import annotations

import json
import logging
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout

import nutpie  # noqa: F401  (so that its import is not timed)
import pymc as pm

from .models import MODELS

READY = "ready"
Call = Callable[[pm.Model], dict[str, object]]


def load_marglik() -> Call:
    """The evidence, to a standard error of 0.05."""
    from marglik import estimate

    def call(model: pm.Model) -> dict[str, object]:
        result = estimate(model, target_se=0.05, progressbar=False, random_seed=0)
        standing = {"se": result.se, "reliable": bool(result.reliable), "route": result.method}
        return {"log evidence": result.value, **standing}

    return call


def load_nutpie() -> Call:
    """The default posterior, with no evidence. Compilation is part of the call."""

    def call(model: pm.Model) -> dict[str, object]:
        idata = pm.sample(model=model, nuts_sampler="nutpie", progressbar=False, random_seed=0)
        sizes = idata.posterior.sizes
        return {"route": f"{sizes['chain']} chains of {sizes['draw']}"}

    return call


CONTENDERS: dict[str, Callable[[], Call]] = {"marglik": load_marglik, "nutpie": load_nutpie}


def main(method: str, name: str, size: str) -> None:
    """Build the model, say so, and time the call."""
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    build, _ = MODELS[name]
    call, model = CONTENDERS[method](), build(int(size), 0)
    print(READY, flush=True)
    start = time.perf_counter()
    with redirect_stdout(sys.stderr):
        found = call(model)
    print(json.dumps({"seconds": time.perf_counter() - start, **found}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
