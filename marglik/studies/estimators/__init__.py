"""Every estimator on the same problems, whose evidence is known, at the same budgets."""

from marglik.studies._upgrades import estimators_from_2
from marglik.studies.estimators.computation import compute
from marglik.studies.estimators.findings import report
from marglik.study import Study

STUDY = Study(
    "estimators",
    "Which estimator should be used when, and does it know when it is wrong?",
    compute,
    report,
    split=True,
    upgrades={2: estimators_from_2},
)
