"""Evidence in place of cross-validation, for the strength of a weight penalty.

A penalty of λ/2 times the squared weights is a normal prior with sd 1/√λ. The evidence scores
each λ from one fit to all the data, where k-fold cross-validation needs k (MacKay 1992).
The evidence's own curve is traced from its slope, and its usual stand-ins are held against that.
"""

from marglik.studies import _upgrades
from marglik.studies._own import on_own_data
from marglik.studies._own.designs import by_prior_sd
from marglik.studies.regularization import ridge
from marglik.studies.regularization.computation import compute
from marglik.studies.regularization.findings import report
from marglik.study import Study

STUDY = Study(
    "regularization",
    "Can the evidence choose the regularisation, as cross-validation does?",
    compute,
    report,
    uses_images=True,
    split=True,
    upgrades={1: _upgrades.regularization_from_1, 2: _upgrades.regularization_from_2},
    on_own_data=on_own_data(by_prior_sd(ridge.example)),
)
