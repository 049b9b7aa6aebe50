"""What three studies do with a user's own data, model family or methods.

Each scores the family along one axis by every method, holds the methods against a reference, and
saves the posterior at one point. `designs.py` says how the three differ.
"""

from functools import partial

from marglik.studies._own import computation, findings
from marglik.studies._own.designs import Design
from marglik.study import OnOwnData


def on_own_data(design: Design) -> OnOwnData:
    """Return the computation and the report of a design."""
    return OnOwnData(partial(computation.compute, design=design), findings.report)
