"""What it costs to estimate a density with no model of its shape.

A kernel estimate approaches any smooth truth, but slowly. A parametric model is faster if it is
right and never arrives if it is wrong. Raw frequencies are the discrete case with no smoothing.
"""

from marglik.studies.kde.computation import compute
from marglik.studies.kde.findings import report
from marglik.study import Study

STUDY = Study(
    "kde", "What does estimating a density without a model cost?", compute, report, split=True
)
