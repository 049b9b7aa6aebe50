"""One contender on one task, in a process of its own.

The clock starts once PyMC and marglik are imported and the models are built. Whatever a call then
imports or compiles is counted.
"""

from __future__ import annotations

import json
import logging
import os
import resource
import signal
import subprocess
import sys
import time
import warnings
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

from . import designs, devices, interfaces, posterior
from .task import Facts

SUITES = {
    "regressions": posterior.regressions,
    "written": posterior.as_written,
    "generated": posterior.generated,
    "latent": posterior.many_latents,
    "designs": designs.designs,
    "interfaces": interfaces.interfaces,
    "devices": devices.devices,
}


class Job(NamedTuple):
    """What one process is to do. It is stopped `limit` seconds after the clock starts."""

    suite: str
    task: str
    contender: str
    seed: int
    limit: int
    is_warm_up: bool = False


def in_new_process(job: Job, cache: str) -> list[Facts]:
    """A row for each call. If a call is stopped, its row has the time that it was given.

    `cache` is the folder in which marglik keeps its compiled code.
    """
    command = [sys.executable, "-m", __name__, json.dumps(job)]
    with subprocess.Popen(
        command,
        cwd=Path(__file__).parents[2],
        env={**os.environ, "MARGLIK_CACHE": cache},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        try:
            child.wait()
        finally:
            with suppress(ProcessLookupError):  # A sampler's own processes must end too.
                os.killpg(child.pid, signal.SIGKILL)
        rows = [json.loads(line) for line in child.communicate()[0].splitlines()]
    if child.returncode == -signal.SIGALRM:
        return rows or [{"call": 0, "seconds": job.limit, "failure": "stopped"}]
    return [*rows, {"call": len(rows), "failure": "crashed"}] if child.returncode else rows


def _work(job: Job) -> None:
    """Print a line of JSON after each call."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    contender = SUITES[job.suite](job.seed)[job.task][job.contender]
    call = contender.warm_up() if job.is_warm_up and contender.warm_up else contender.prepare()
    signal.alarm(job.limit)
    for i in range(1 if job.is_warm_up else contender.n_calls):
        start = time.perf_counter()
        with redirect_stdout(sys.stderr):
            facts = call(job.seed + i)
        seconds = time.perf_counter() - start
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        row = {"call": i, "seconds": seconds, "megabytes": megabytes, **facts}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    _work(Job(*json.loads(sys.argv[1])))
