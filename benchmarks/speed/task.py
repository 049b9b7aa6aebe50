"""What the benchmark times: a task, which each of several contenders carries out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

# What a call reports about its result, such as its error and whether it is reliable.
Facts: TypeAlias = dict[str, Any]
# The work that is timed. It takes a seed.
Call: TypeAlias = Callable[[int], Facts]
# The name of marglik's own contender, with which the others are compared.
OURS = "marglik"


class Contender(NamedTuple):
    """One way to carry out a task.

    Attributes
    ----------
    prepare
        Builds the data and the models, which is not timed, and returns the call.
    warm_up
        The same for a short call, which is made in an earlier process. It fills the caches of
        compiled code that the contender keeps on disk.
    n_calls
        How many calls are made in one process. The later ones can reuse what the first compiled.
    """

    prepare: Callable[[], Call]
    warm_up: Callable[[], Call] | None = None
    n_calls: int = 1


# The tasks of one suite by name, each with its contenders by name.
Suite: TypeAlias = Mapping[str, Mapping[str, Contender]]
