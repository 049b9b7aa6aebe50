"""What an estimator returns, how it is shown and how it is saved."""

from marglik.results.estimate import EVIDENCE_KINDS, Check, Estimate, Kind, load

__all__ = ["EVIDENCE_KINDS", "Check", "Estimate", "Kind", "load"]
