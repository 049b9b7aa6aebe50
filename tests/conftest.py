import os
import signal
from pathlib import Path

import matplotlib
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
# Tests that build the same model share its compiled code, which stays out of the user's own cache.
os.environ.setdefault("MARGLIK_CACHE", str(Path(__file__).parents[1] / "build" / "compiled"))
# A shell's background job ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
