"""What version 0.1.0 offered still works: its names, arguments and flags, and its saved files.

`saved/surface-v1.json` is what `surface` returned for that version. Never rewrite a file in
`saved/`; a later release adds its own.
"""

import inspect
import json
import pkgutil
import shutil
from argparse import ArgumentParser
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import marglik
from marglik import studies
from marglik.cli import main
from marglik.estimation import resolve_method

SAVED = Path(__file__).parent / "saved"
RELEASED = json.loads((SAVED / "surface-v1.json").read_text(encoding="utf-8"))
Y = np.array([0.5, 1.0, 1.5])


def normal_mean(prior_sd=1.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), 1, observed=Y)
    return model


def parameters(function):
    """Each as ``"name"``, ``"name=default"``, ``"*"`` or ``"**"``, by the way it is passed."""
    found = {"positional": [], "keyword": []}
    for p in inspect.signature(function).parameters.values():
        if p.name != "self" and not p.name.startswith("_"):
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            default = getattr(p.default, "__name__", None) if callable(p.default) else None
            text = "" if p.default is p.empty else f"={default or repr(p.default)}"
            by_keyword = p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD)
            name = stars or p.name + "/" * (p.kind is p.POSITIONAL_ONLY)
            found["keyword" if by_keyword else "positional"].append(name + text)
    return found


def described(path):
    """The parameters of what has this dotted name, or None for an attribute that is not called."""
    owner, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    if owner is marglik.Target:
        owner = marglik.Target(normal_mean())
        if not callable(getattr(owner, name)):
            return None
    elif name in getattr(owner, "__dataclass_fields__", ()):
        return None
    thing = getattr(owner, name)
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    return parameters(thing) if callable(thing) and not is_error else None


def options(method):
    """What a user may pass to a built-in method."""
    _, *listed = (p for group in parameters(resolve_method(method)).values() for p in group)
    return [p for p in listed if p.partition("=")[0] not in ("rng", "budget")]


@cache
def flags(*command):
    """Each argument of a command, with its default and its choices, and whether it is required."""
    with patch.object(ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:
        with pytest.raises(SystemExit):
            main([]) if command else studies.load("consistency").main()
        parser = parse.call_args.args[0]
    for name in command:
        parser = parser._subparsers._group_actions[0].choices[name]
    return {
        flag: {"default": str(a.default), "required": a.required, "choices": list(a.choices or ())}
        for a in parser._actions
        for flag in a.option_strings or [a.metavar]
    }


def columns(kind):
    """The columns in which `compare` ranks results of this kind."""
    results = {name: marglik.Estimate(value=-1, kind=kind, method="own") for name in "ab"}
    return list(marglik.compare(results, loo=False).columns)


def surface(names, methods):
    return {
        "names": {name: described(name) for name in names},
        "methods": {method: options(method) for method in methods},
        "commands": {command: flags(*command.split()) for command in ("compare", "study", "")},
        "columns": {kind: columns(kind) for kind in ("exact", "predictive score")},
        "studies": studies.names(),
    }


def assert_keeps(now, then):
    """Nothing is lost, and what is new may be left out."""
    assert set(then) <= set(now)
    assert all("=" in p or p.startswith("*") for p in set(now) - set(then))


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_released_name_takes_its_released_arguments(name):
    now, then = described(name), RELEASED["names"][name]
    if name == "marglik.estimate":  # its default precision now heeds the model's cost
        now["keyword"].append("target_se=0.01")
        assert "target_se=None" in now["keyword"]
    if then is None:
        assert now is None
    else:
        assert now["positional"][: len(then["positional"])] == then["positional"]
        assert_keeps(now["positional"] + now["keyword"], then["positional"] + then["keyword"])


@pytest.mark.parametrize("method", RELEASED["methods"])
def test_a_released_method_keeps_its_options(method):
    assert_keeps(options(method), RELEASED["methods"][method])


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_released_command_keeps_its_flags(command):
    now, then = flags(*command.split()), RELEASED["commands"][command]
    for flag, released in then.items():
        assert now[flag]["default"] == released["default"], flag
        assert set(now[flag]["choices"]) >= set(released["choices"]), flag
    assert all(then[flag]["required"] for flag in now if now[flag]["required"])


@pytest.mark.parametrize("kind", RELEASED["columns"])
def test_new_columns_come_after_the_released_ones(kind):
    released = RELEASED["columns"][kind]
    assert columns(kind)[: len(released)] == released


def test_the_released_studies_remain():
    assert set(studies.names()) >= set(RELEASED["studies"])


def exact_loo(prior_sd):
    precision = np.linalg.inv(np.eye(3) + prior_sd**2)
    diagonal = np.diag(precision)
    return stats.norm.logpdf(precision @ Y / diagonal, 0, diagonal**-0.5)


def test_a_saved_loo_opens_whole_and_compares_with_a_new_one():
    old = marglik.load(SAVED / "loo-v1.nc")
    assert (old.kind, old.method, old.reliable) == ("predictive score", "loo (psis)", True)
    np.testing.assert_allclose(old.details["pointwise"], exact_loo(1), atol=0.03)
    assert old.idata["observed_data"]["y"].values.tolist() == Y.tolist()
    table = marglik.compare({"new": normal_mean(0.1), "old": old}, "loo", random_seed=0)
    assert list(table.index) == ["old", "new"]
    right = [exact_loo(1).sum(), exact_loo(0.1).sum()]
    np.testing.assert_allclose(table["value"], right, atol=0.1)
    assert table["reliable"].all()


def test_a_saved_study_is_redrawn_with_its_numbers(tmp_path):
    shutil.copytree(SAVED / "study-v1", tmp_path, dirs_exist_ok=True)
    table = Path("prior-sensitivity", "results.csv")
    (tmp_path / table).unlink()
    assert main(["study", "prior-sensitivity", "--redraw", "--out", str(tmp_path)]) == 0
    then = pd.read_csv(SAVED / "study-v1" / table)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / table)[then.columns], then)
    assert "marglik 0.1.0" in (tmp_path / "prior-sensitivity" / "report.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "table", "column", "variable"),
    [
        ("regularization", "runs", "value", "value"),
        ("network-size", "runs", "value", "value"),
        ("early-stopping", "results", "exact held-out", "exact_held_out"),
        ("vae", "results", "in_use", "in_use"),
        ("estimators", "summary", "n_gradients", "n_gradients"),
    ],
)
def test_a_network_study_of_version_1_is_redrawn(name, table, column, variable, tmp_path):
    """These are quick runs, with the posteriors cut to 60 draws."""
    shutil.copytree(SAVED / "study-v1" / name, tmp_path / name)
    assert main(["study", name, "--redraw", "--out", str(tmp_path)]) == 0
    saved = xr.load_dataset(tmp_path / name / "results.nc", engine="h5netcdf")
    right = saved[variable]
    shown = pd.read_csv(tmp_path / name / f"{table}.csv", float_precision="round_trip")[column]
    assert set(shown.dropna()) == set(right.to_series().dropna())


def test_an_estimate_of_version_3_keeps_its_priors_and_its_loo():
    old = marglik.load(SAVED / "estimate-v3.nc")
    assert "mu ~ Normal(0, 1)" in marglik.describe(old)
    table = marglik.compare({"old": old, "older": marglik.load(SAVED / "estimate-v1-arviz0.nc")})
    assert table.loc["old", "elpd_loo"] == pytest.approx(exact_loo(1).sum(), abs=0.15)
    assert table["loo_reliable"].to_dict() == {"old": True, "older": False}
