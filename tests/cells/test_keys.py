"""A saved cell is reused when nothing has changed, and never when anything has."""

import importlib
import sys
import threading

import numpy as np
import pymc as pm
import pytest

from marglik import EvidenceError
from marglik.cells.snapshots import Subject
from marglik.models import polynomial
from marglik.provenance import digest

PRELUDE = """
import dataclasses, functools, jax, numpy as np, pandas as pd, pymc as pm, pytensor
import pytensor.tensor as pt
"""

# In each, HERE is the one thing that the user changes.
WORK = {
    "constant": "work = lambda: HERE",
    "global": "SD = HERE\nwork = lambda: SD",
    "global of a callee": "SD = HERE\ninner = lambda: [SD for _ in 'a']\nwork = lambda: inner()",
    "default": "def work(*, sd=HERE): return sd",
    "closure": "work = (lambda sd: lambda: sd)(HERE)",
    "partial": "work = functools.partial(np.add, HERE)",
    "attribute": "def work(): return work.sd\nwork.sd = HERE",
    "middle of an array": "Y = np.zeros(9999)\nY[5000] = HERE\nwork = lambda: Y",
    "mask": "work = np.ma.masked_array([1e20, 1e20], np.arange(2) == HERE - 1)",
    "frame": "work = pd.DataFrame({'y': [0, HERE], 'name': ['a', 'b']})",
    "set": "work = {'a', 'b', 'HERE'}",
    "cached": "work = functools.cache(lambda: HERE)",
    "jitted": "work = jax.jit(lambda: HERE)",
    "library's decorator": "@np.errstate(all='ignore')\ndef work(): return HERE",
    "wrapper of a library's": "@functools.wraps(pm.sample)\ndef work(): return HERE",
    "decorator with state": """
class Scaled:
    def __init__(self, f, by):
        functools.update_wrapper(self, f)
        self.by = by
    def __call__(self): return self.by * self.__wrapped__()
work = Scaled(lambda: 1, HERE)""",
    "method": """
@dataclasses.dataclass
class Prior:
    mean: float = 0.0
    @functools.cached_property
    def sd(self): return HERE
work = Prior()""",
    "pm.Data": "with pm.Model(): sd = pm.Data('sd', HERE.0)\nwork = lambda: sd.get_value()",
}

MODELS = {
    "observed": "pm.Normal('y', mu, observed=[0.0, HERE])",
    "data": "pm.Normal('y', mu, pm.Data('sd', HERE.0), observed=0)",
    "family": "[pm.Normal, pm.Laplace][HERE - 1]('y', mu, 1, observed=0)",
    "potential": "pm.Potential('p', -HERE * mu**2)",
    "deterministic": "pm.Deterministic('d', mu + HERE)",
    "deterministic's name": "pm.Deterministic('dHERE', mu + 1)",
    "coords": "work.add_coord('site', ['a', 'HERE']); pm.Normal('x', dims='site')",
    "unused data": "pm.Data('spare', HERE.0)",
    "initval": "pm.Normal('x', initval=HERE.0)",
    "transform": "pm.HalfNormal('x', **[{}, {'default_transform': None}][HERE - 1])",
    "truncation": "pm.Truncated('x', pm.Gamma.dist(2, 1), upper=HERE)",
    "logp": "pm.CustomDist('y', mu, logp=lambda y, m: -HERE * (y - m) ** 2, observed=0)",
    "random": "pm.CustomDist('x', logp=lambda x: -x**2, random=lambda rng, size: HERE)",
    "hidden data": """
    sd = pytensor.shared(HERE.0)
    pm.CustomDist('y', mu, logp=lambda y, m: -sd * (y - m) ** 2, observed=0)""",
    "black box": """
    from pytensor.compile.ops import FromFunctionOp
    pm.Potential('p', FromFunctionOp(lambda m: HERE * m, [mu.type], [mu.type], None)(mu))""",
    "scan": """
    steps = pytensor.scan(lambda x: x * HERE.5, outputs_info=mu, n_steps=3, return_updates=False)
    pm.Normal('y', steps, observed=[0, 0, 0])""",
}


def keys(source, key):
    """Of the source as it is, as it is again, and changed."""
    for value in "112":
        names = {"__name__": "__main__"}
        exec(PRELUDE + source.replace("HERE", value), names)
        yield key(names["work"])


@pytest.mark.parametrize("change", WORK)
def test_a_key_follows_the_users_code_and_values(change):
    first, again, changed = keys(WORK[change], digest)
    assert first == again != changed


@pytest.mark.parametrize("change", MODELS)
def test_a_key_follows_the_model(change):
    source = f"with pm.Model() as work:\n    mu = pm.Normal('mu')\n    {MODELS[change]}"
    first, again, changed = keys(source, lambda model: Subject(model).key())
    assert first == again != changed


def test_a_key_follows_the_centring_of_a_bambi_model():
    source = """
import bambi
from marglik.frontend.bambi_models import as_pymc
frame = pd.DataFrame({'y': [0.0, 1, 3, 2], 'year': np.arange(4.0) + HERE})
priors = {name: bambi.Prior('Normal', mu=0, sigma=1) for name in ('Intercept', 'year')}
work = as_pymc(bambi.Model('y ~ year', frame, priors=priors))"""
    first, again, changed = keys(source, lambda model: Subject(model).key())
    assert first == again != changed


def test_a_key_follows_coordinates_that_are_set_later():
    with pm.Model(coords={"site": ["a", "b"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="site"), observed=pm.Data("seen", [0.0, 1.0]))
    subject = Subject(model)
    before = subject.key()
    model.set_dim("site", 2, ["c", "d"])
    assert subject.key() != before


def test_a_models_key_ignores_its_use():
    model = polynomial(np.arange(4.0), np.array([0.0, 1, 1, 3]), 1)
    before = Subject(model).key()
    pm.draw(model.free_RVs[0], mode="FAST_COMPILE")
    assert Subject(model).key() == before


@pytest.mark.parametrize(
    "work",
    [
        "import lab.priors\nwork = lambda: lab.priors.sd()",
        "def work():\n    from lab import priors\n    return priors.sd()",
    ],
)
def test_a_key_follows_the_users_modules_as_they_are_in_memory(work, tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "priors.py").write_text("from lab import units\nsd = lambda: units.SD")
    (tmp_path / "lab" / "units.py").write_text("SD = 1")
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "__main__"}
    try:
        exec(work, names)
        first, again = digest(names["work"]), digest(names["work"])
        importlib.import_module("lab.units").SD = 2
        assert first == again != digest(names["work"])
    finally:
        for name in ("lab", "lab.priors", "lab.units"):
            sys.modules.pop(name, None)


def test_what_cannot_be_recognised_is_refused():
    lock = threading.Lock()
    with pytest.raises(EvidenceError, match="not resumed"):
        digest(lambda: lock)


def test_a_library_on_the_search_path_counts_by_its_name(tmp_path, monkeypatch):
    """A cluster's modules, and `pip install --target`, put libraries outside Python's folders."""
    for name in ("installed_here", "written_here"):
        (tmp_path / name).mkdir()
        source = "import sys\nLOG = sys.__stderr__\ndef work(): return LOG"
        (tmp_path / name / "__init__.py").write_text(source)
    (tmp_path / "installed_here-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    work = importlib.import_module("installed_here").work
    assert digest(work) == digest(work)
    with pytest.raises(EvidenceError, match="open files"):
        digest(importlib.import_module("written_here").work)
