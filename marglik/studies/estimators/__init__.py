"""Every estimator on the same problems, whose evidence is known."""

from marglik.studies.estimators.computation import compute
from marglik.studies.estimators.findings import report
from marglik.study import Study

STUDY = Study("estimators", "Which estimator should be used when?", compute, report, split=True)
