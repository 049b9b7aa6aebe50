"""One method on one problem, timed in this process. `speed.py` starts it afresh for each pair.

It prints a line of JSON after each call, so that a run which is stopped keeps what it finished.
"""

from __future__ import annotations

import json
import logging
import resource
import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import pymc as pm
from problems import PROBLEMS, Problem

import marglik

Call = Callable[[int], float]


def auto(problem: Problem) -> Call:
    """marglik at its defaults. A later call reuses the compiled functions and nothing else."""
    return lambda seed: marglik.estimate(problem.model, random_seed=seed, progressbar=False).value


def sample_smc(problem: Problem) -> Call:
    """PyMC's own, with its chains' evidences averaged."""

    def call(seed: int) -> float:
        trace = pm.sample_smc(model=problem.model, random_seed=seed, progressbar=False)
        stages = trace["sample_stats"]["log_marginal_likelihood"].to_numpy().ravel()
        values = np.hstack(list(stages)).astype(float)
        return float(values[np.isfinite(values)].mean())

    return call


def nuts(problem: Problem) -> Call:
    """Posterior draws and no evidence: the floor of any workflow that samples and then bridges."""

    def call(seed: int) -> float:
        pm.sample(model=problem.model, nuts_sampler="nutpie", random_seed=seed, progressbar=False)
        return np.nan

    return call


def dynesty(problem: Problem) -> Call:
    """Static nested sampling."""
    from dynesty import NestedSampler

    log_likelihood, dim = _compiled_likelihood(problem.model)

    def call(seed: int) -> float:
        rng = np.random.default_rng(seed)
        sampler = NestedSampler(log_likelihood, problem.from_cube, dim, rstate=rng)
        sampler.run_nested(print_progress=False)
        return float(sampler.results.logz[-1])

    return call


def nautilus(problem: Problem) -> Call:
    """Importance nested sampling with neural networks."""
    from nautilus import Sampler

    log_likelihood, dim = _compiled_likelihood(problem.model)

    def call(seed: int) -> float:
        sampler = Sampler(problem.from_cube, log_likelihood, n_dim=dim, seed=seed)
        sampler.run()
        return float(sampler.log_z)

    return call


def _compiled_likelihood(model: pm.Model) -> tuple[Callable[[np.ndarray], float], int]:
    """PyTensor's compiled log likelihood, as a function of the untransformed variables."""
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    start = plain.initial_point()
    inputs = [plain.rvs_to_values[plain[rv.name]] for rv in model.free_RVs]
    (output,), flat = pm.pytensorf.join_nonshared_inputs(start, [plain.datalogp], inputs)
    function = pm.compile([flat], output, trust_input=True)
    return lambda x: float(function(x)), sum(value.size for value in start.values())


CONTENDERS: dict[str, Callable[[Problem], Call]] = {
    "auto": auto,
    "sample_smc": sample_smc,
    "NUTS alone": nuts,
    "dynesty": dynesty,
    "nautilus": nautilus,
}


def main(contender: str, name: str, n_seeds: str) -> None:
    """Time each seed's call; the first includes whatever has to be imported or compiled."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    problem = PROBLEMS[name]()
    start = time.perf_counter()
    call = CONTENDERS[contender](problem)
    for seed in range(int(n_seeds)):
        error = call(seed) - problem.log_evidence
        seconds = time.perf_counter() - start
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"seconds": seconds, "error": error, "megabytes": megabytes}), flush=True)
        start = time.perf_counter()


if __name__ == "__main__":
    main(*sys.argv[1:])
