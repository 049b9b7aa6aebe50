"""Testing a model family or an estimator of your own against known evidences."""

from marglik.testing.estimators import check_estimator
from marglik.testing.families import check_family

__all__ = ["check_estimator", "check_family"]
