"""What a wrong model converges to: a Gaussian line, on data from a mixture of two Gaussians.

The fit and the posterior close in on the parameters with the least KL divergence from the truth.
Their scatter there is the sandwich variance, which the posterior's width need not match
(White 1982).
"""

from marglik.studies._own import on_own_data
from marglik.studies._own.designs import by_size
from marglik.studies.misspecification.computation import compute, example
from marglik.studies.misspecification.findings import report
from marglik.study import Study

STUDY = Study(
    "misspecification",
    "What does a wrong model converge to?",
    compute,
    report,
    split=True,
    on_own_data=on_own_data(by_size(example)),
)
