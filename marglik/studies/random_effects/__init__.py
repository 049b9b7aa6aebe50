"""Which random effects the data support, and what the nested Laplace approximation misses.

The four structures of `marglik.models.mixed` are scored by evidence and by LOO on data from each
of them. The response is Normal, so both scores are known exactly, and the estimators are held to
them. With other responses, Laplace's approximation errs in every group, and the errors add up.
"""

from marglik.studies.random_effects.computation import compute
from marglik.studies.random_effects.findings import report
from marglik.study import Study

STUDY = Study(
    "random-effects",
    "Which random effects do the data support, and is a Laplace approximation enough?",
    compute,
    report,
    split=True,
)
