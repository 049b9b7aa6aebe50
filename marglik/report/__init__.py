"""A finding with its figures and tables, and the self-contained page that shows them."""

from marglik.report.content import Plot, Report, Table

__all__ = ["Plot", "Report", "Table"]
