"""The catalogue's interface, and the variety of its problems."""

import dataclasses
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

from marglik import Target, problems
from marglik.errors import EvidenceError
from marglik.problems import Problem

KINDS = {
    "regression",
    "glm",
    "hierarchy",
    "funnel",
    "mixture",
    "multimodal",
    "ridge",
    "long tails",
    "constrained",
    "series",
    "network",
}
TABLE = problems.table().set_index("name")


def test_importing_the_package_leaves_pymc_and_pandas_alone():
    code = "import sys, marglik.problems; assert not {'pymc', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_table_builds_no_model(monkeypatch):
    monkeypatch.setattr(pm, "Model", None)
    table = problems.table()
    assert list(table["name"]) == problems.names()
    assert list(table)[1:] == ["tags", "n_parameters", "log_evidence", "uncertainty", "source"]


@pytest.mark.parametrize("name", problems.names())
def test_a_problem_is_what_the_table_says(name):
    problem, row = problems.load(name), TABLE.loc[name]
    for field in ("tags", "log_evidence", "uncertainty", "source"):
        assert getattr(problem, field) == row[field]
    assert problem.uncertainty <= 0.003
    assert "reference" in problem.source
    assert set(problem.tags[1:]) <= {"gaussian", "conjugate", "large"}
    assert ("large" in problem.tags) == (row["n_parameters"] > 50)
    assert not problem.model.discrete_value_vars


@pytest.mark.slow
@pytest.mark.parametrize("name", problems.names())
def test_the_parameters_are_counted_in_unconstrained_coordinates(name):
    assert Target(problems.load(name).model).dim == TABLE.loc[name, "n_parameters"]


def test_the_problems_are_varied():
    kinds, sizes = Counter(tags[0] for tags in TABLE["tags"]), TABLE["n_parameters"]
    assert set(kinds) == KINDS
    assert min(kinds.values()) >= 2
    assert 0 < len(problems.names("gaussian")) <= len(TABLE) / 5
    assert (sizes.min(), sizes.max()) == (1, 1000)
    assert (sizes < 15).mean() > 0.5


def test_the_manual_lists_every_problem():
    page = (Path(__file__).parents[2] / "docs" / "problems.md").read_text("utf-8")
    for name, row in TABLE.iterrows():
        assert f"| `{name}` | {row['tags'][0]} | {row['n_parameters']:,} |" in page


def test_names_are_chosen_by_any_tag():
    assert problems.names("network") == ["network_2", "network_8"]
    assert problems.names("large") == list(TABLE.index[TABLE["n_parameters"] > 50])
    with pytest.raises(EvidenceError, match=r"tag 'funnels'.*'funnel'"):
        problems.names("funnels")


@pytest.mark.parametrize("name", ["eight schools", None, ["cubic"]])
def test_an_unknown_name_is_refused_with_the_known_ones(name):
    with pytest.raises(EvidenceError, match=r"no problem .*'eight_schools'"):
        problems.load(name)


def test_each_load_builds_a_model_of_its_own():
    pm.set_data({"errors": np.ones(8)}, model=problems.load("eight_schools").model)
    with pm.Model() as outer:
        again = problems.load("eight_schools")
    assert again.model["errors"].get_value()[0] == 15
    assert not outer.named_vars


@pytest.mark.parametrize(
    ("given", "stored"), [("mine", ("mine",)), (["a", "b"], ("a", "b")), ((), ())]
)
def test_a_users_tags_become_a_tuple(given, stored):
    assert Problem("mine", pm.Model(), -1, tags=given).tags == stored


def test_a_problem_is_frozen_and_holds_plain_floats():
    problem = Problem("mine", pm.Model(), np.array(-1))
    assert type(problem.log_evidence) is float
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.log_evidence = 0.0


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("name", ""),
        ("name", None),
        ("log_evidence", np.nan),
        ("log_evidence", -np.inf),
        ("log_evidence", "-1"),
        ("log_evidence", None),
        ("log_evidence", [-1.0, -2.0]),
        ("uncertainty", -0.1),
        ("uncertainty", np.inf),
        ("tags", 3),
        ("tags", ["a", None]),
    ],
)
def test_a_bad_field_is_refused_by_name(field, value):
    fields = {"name": "mine", "model": pm.Model(), "log_evidence": -1.0}
    with pytest.raises(EvidenceError, match=field):
        Problem(**fields | {field: value})
