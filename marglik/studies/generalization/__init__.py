"""How far true loss exceeds training loss, beside the bound that a model's size in bytes gives.

A network stored in half the bytes has a bound that is √2 times tighter. That helps only if it
can still be trained, so both precisions are trained from the same starts on the same data.
"""

from marglik.studies.generalization.computation import compute
from marglik.studies.generalization.findings import report
from marglik.study import Study

STUDY = Study(
    "generalization",
    "How tight is a bound on overfitting that uses only a model's size?",
    compute,
    report,
    split=True,
)
