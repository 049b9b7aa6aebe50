"""How networks chosen in three ways bear noisy inputs and pruned weights.

Pruning by signal-to-noise ratio, |mean| / sd under the variational fit, is from Graves (2011).
"""

from marglik.studies import _upgrades
from marglik.studies.robustness.computation import compute
from marglik.studies.robustness.findings import report
from marglik.study import Study

STUDY = Study(
    "robustness",
    "Is the network that the evidence chooses more robust to noise and pruning?",
    compute,
    report,
    uses_images=True,
    split=True,
    upgrades={2: _upgrades.robustness_from_2},
)
