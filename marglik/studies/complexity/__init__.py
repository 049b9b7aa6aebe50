"""Evidence against complexity: polynomials of degree 0 to 9, on data from a cubic.

The best fit improves with every term. The evidence averages the fit over the prior, and so
charges for each term the share of its prior that the data rule out: the Occam factor
(MacKay 1992). The models are conjugate, so every estimator can be held to the exact curve.
"""

from marglik.studies._own import on_own_data
from marglik.studies._own.designs import by_degree
from marglik.studies.complexity.computation import compute, example
from marglik.studies.complexity.findings import report
from marglik.study import Study

STUDY = Study(
    "complexity",
    "Which polynomial degree do the data support?",
    compute,
    report,
    split=True,
    on_own_data=on_own_data(by_degree(example)),
)
