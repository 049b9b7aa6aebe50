"""PyMC's own ``sample_smc``, run and recorded as `benchmark` would record it."""

from __future__ import annotations

import time
import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from marglik.problems import Problem
from marglik.studies._predictions import quiet_pymc
from marglik.sweeps.benchmarking import Run, as_dataset

LABEL = "pm.sample_smc"
# The evaluations that one particle is expected to take. The sampler has no budget of its own, so
# this sets the number of its particles, and its true cost is recorded.
PER_PARTICLE = 40


def runs(
    problem: Problem, budgets: tuple[int, ...], n_seeds: int, rng: np.random.Generator
) -> xr.Dataset:
    """One chain of the default kernel for each budget and seed.

    A chain has no error bar and no check on its evidence, so none of the runs is flagged.
    """
    records: list[Run] = []

    class Recorded(pm.smc.IMH):
        """The default kernel, which also counts its evaluations and times its tempering."""

        def setup_kernel(self) -> None:
            self.n_evaluations, self.started = self.draws, time.perf_counter()

        def mutate(self) -> None:
            super().mutate()
            self.n_evaluations += self.draws * (self.n_steps - 1)
            if self.beta == 1:
                error = float(self.log_marginal_likelihood) - problem.log_evidence
                cost: dict[str, Any] = {"evaluations": float(self.n_evaluations)}
                cost["seconds"] = time.perf_counter() - self.started
                records.append(Run(error, reliable=True, kind="consistent", **cost))

    for number, budget in enumerate(budgets, 1):
        try:
            with warnings.catch_warnings(action="ignore"), quiet_pymc():
                pm.sample_smc(
                    budget // PER_PARTICLE,
                    Recorded,
                    model=problem.model,
                    random_seed=rng,
                    chains=n_seeds,
                    cores=1,
                    compute_convergence_checks=False,
                    return_inferencedata=False,
                    progressbar=False,
                )
        except (ValueError, np.linalg.LinAlgError) as error:  # as when its particles collapse
            records += [Run(reason=str(error))] * (number * n_seeds - len(records))
    return as_dataset(records, [problem], [LABEL], list(budgets))
