"""The evidence of a small network against the width of its hidden layer.

A network with k tanh units has at least 2ᵏ·k! copies of each mode, from flipping and swapping
them. The evidence counts all that are distinct, while a Gaussian or a short chain sees one.
"""

from marglik.studies import _upgrades
from marglik.studies.network_size.computation import compute
from marglik.studies.network_size.findings import report
from marglik.study import Study

STUDY = Study(
    "network-size",
    "How many hidden units does the evidence prefer in a neural network?",
    compute,
    report,
    split=True,
    upgrades={1: _upgrades.network_size_from_1, 2: _upgrades.network_size_from_2},
)
