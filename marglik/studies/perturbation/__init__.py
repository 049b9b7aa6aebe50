"""Why random changes to a trained network's weights so often improve it.

Training stops where the sample's loss is flat, and the true loss is not flat there. So about half
of all small changes lower the true loss, whether or not the model is convex. The effects are so
small that a test set cannot measure them, and quadrature is used instead.
"""

from marglik.studies.perturbation.computation import compute
from marglik.studies.perturbation.findings import report
from marglik.study import Study

STUDY = Study(
    "perturbation", "Why do random changes improve a trained network?", compute, report, split=True
)
