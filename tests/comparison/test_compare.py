import math
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import marglik
from marglik import Check, Estimate, EvidenceError, UnreliableWarning, compare
from marglik.models import polynomial

Y = np.array([0.5, 1.0, 1.5])
AFTER_SCORES = [
    "elpd_loo",
    "elpd_se",
    "reliable",
    "elpd_diff",
    "elpd_diff_se",
    "weight",
    "loo_reliable",
]
FAILED = Check.at_most("Pareto k", 1.2, 0.7, "Draw more.")


def finished(value, se=0.01, kind="consistent", method="auto", data_id="same", **fields):
    return Estimate(value=value, se=se, kind=kind, method=method, data_id=data_id, **fields)


def centred_on(centre, y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", centre), 1, observed=y)
    return model


def true_log_evidence(centre, y=Y):
    return stats.multivariate_normal(np.full(len(y), centre), np.eye(len(y)) + 1).logpdf(y)


def notes(table):
    return " ".join(table.attrs["notes"])


@pytest.fixture(scope="module")
def models():
    return {"near": centred_on(0), "nearest": centred_on(1)}


def test_table_matches_the_closed_form(models):
    table = compare(models, random_seed=0)
    assert isinstance(table, pd.DataFrame)
    assert list(table.columns) == [
        *("rank", "log_evidence", "se", "log_bf", "log_bf_se", "probability"),
        *AFTER_SCORES,
    ]
    assert list(table.index) == ["nearest", "near"]
    assert list(table["rank"]) == [0, 1]
    truth = np.array([true_log_evidence(1), true_log_evidence(0)])
    assert (abs(table["log_evidence"] - truth) < 4 * table["se"]).all()
    near = table.loc["near"]
    assert near["log_bf"] == pytest.approx(truth[1] - truth[0], abs=4 * near["log_bf_se"])
    assert near["elpd_loo"] == pytest.approx(-3.6467, abs=0.06)
    assert table["reliable"].all()


def test_a_models_number_does_not_depend_on_its_company(models):
    pair = compare({n: models[n] for n in ("nearest", "near")}, random_seed=1, loo=False)
    alone = compare({"near": models["near"]}, random_seed=1, loo=False)
    reseeded = compare({"near": models["near"]}, random_seed=2, loo=False)
    assert pair["log_evidence"]["near"] == alone["log_evidence"]["near"]
    assert reseeded["log_evidence"]["near"] != alone["log_evidence"]["near"]


def test_a_log_bayes_factor_of_a_thousand():
    table = compare({"poor": finished(-5000, 0.03), "good": finished(-4000, 0.04)})
    assert list(table["log_bf"]) == [0, -1000]
    assert list(table["log_bf_se"]) == pytest.approx([0, 0.05])
    assert list(table["probability"]) == [1, 0]


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.lists(st.floats(-50, 50), min_size=1, max_size=6), st.floats(-1e4, 1e4))
def test_probabilities_ignore_order_and_a_common_shift(values, shift):
    plain = compare({i: finished(v) for i, v in enumerate(values)})
    moved = compare({i: finished(v + shift) for i, v in reversed(list(enumerate(values)))})
    assert plain["probability"].sum() == pytest.approx(1)
    assert plain["log_evidence"].is_monotonic_decreasing
    np.testing.assert_allclose(*(t["probability"].sort_index() for t in (plain, moved)), atol=1e-9)


def test_prior_probabilities_move_probabilities_but_not_bayes_factors():
    results = {"a": finished(math.log(3)), "b": finished(0)}
    table = compare(results, prior_probabilities={"a": 1, "b": 9})
    assert table["probability"].to_dict() == pytest.approx({"b": 0.75, "a": 0.25})
    assert list(table.index) == ["b", "a"]
    assert table["log_bf"]["a"] == pytest.approx(math.log(3))


@pytest.mark.parametrize("weights", [{"a": 1}, {"a": 1, "b": 0}, {"a": 1, "b": np.nan}, [1, 1]])
def test_bad_prior_probabilities_are_refused(weights):
    with pytest.raises(EvidenceError, match=r"prior.probabilit"):
        compare({"a": finished(0), "b": finished(1)}, prior_probabilities=weights)


def test_an_order_within_its_error_is_said():
    table = compare({"a": finished(0), "b": finished(-0.02), "c": finished(-0.2)})
    assert "'a' and 'b' is within twice its Monte Carlo error" in notes(table)
    assert "'b' and 'c' is within" not in notes(table)


def test_an_unknown_error_stays_absent():
    rough = {"se": None, "kind": "approximation", "method": "laplace"}
    table = compare({"a": finished(0, **rough), "b": finished(-1, **rough)})
    assert table[["se", "log_bf_se"]].isna().all(axis=None)
    assert table["probability"]["a"] == pytest.approx(1 / (1 + math.exp(-1)))
    assert "approximation of unknown error" in notes(table)


def test_notes_print_with_the_table_as_text():
    table = compare({"<b>": finished(0), "b": finished(-3, notes=["Mind <this>."])})
    assert "Note: 'b': Mind <this>." in str(table)
    assert "No LOO for '<b>', 'b'" in str(table)
    assert table["elpd_loo"].isna().all()
    assert "Mind &lt;this&gt;." in table._repr_html_()
    assert "<b>" not in table._repr_html_()


def test_failed_checks_warn_once_and_reach_the_table(models):
    def doubtful(target):
        return Estimate(value=0, kind="consistent", method="mine", checks=[FAILED])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = compare(models, doubtful, loo=False)
    (warning,) = caught
    assert warning.category is UnreliableWarning
    assert warning.filename == __file__
    assert all(word in str(warning.message) for word in ("'near'", "'nearest'", "Draw more."))
    assert not table["reliable"].any()
    assert "none of the probabilities is reliable" in notes(table)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("lower bound", "advi"),
        ("approximation", "sgld"),
        ("code length", "mdl (nml)"),
        ("predictive score", "kfold"),
    ],
)
def test_only_evidences_become_probabilities(kind, method):
    results = {name: finished(v, 0.1, kind, method) for name, v in [("a", -2), ("b", -1)]}
    table = compare(results)
    assert list(table.columns) == ["rank", "value", "se", *AFTER_SCORES]
    assert list(table.index) == ["b", "a"]
    with pytest.raises(EvidenceError, match="no model probabilities"):
        compare(results, prior_probabilities={"a": 1, "b": 1})


def test_one_bound_among_evidences_withholds_every_probability():
    table = compare({"a": finished(0), "b": finished(-1, 0.1, "lower bound", "advi")})
    assert "probability" not in table
    assert "'b' is at best a lower bound" in notes(table)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("code length", "mdl (nml)"), ("code length", "mdl (rnml)")),
        (("code length", "mdl (nml)"), ("exact", "exact")),
        (("predictive score", "loo (psis)"), ("consistent", "auto")),
        (("predictive score", "loo (psis)"), ("predictive score", "kfold")),
    ],
)
def test_different_quantities_are_refused(first, second):
    with pytest.raises(EvidenceError, match="cannot be ranked together"):
        compare({"a": finished(0, None, *first), "b": finished(0, None, *second)})


def test_loo_ranks_alone_with_the_error_of_paired_differences():
    def scored(*pointwise):
        details = xr.Dataset({"pointwise": ("observation", list(pointwise)), "elpd_se": 9.0})
        return finished(sum(pointwise), None, "predictive score", "loo (exact)", details=details)

    table = compare({"a": scored(-1, -9, -1), "b": scored(-2, -10, -2), "c": scored(-9, -1, -5)})
    assert list(table["elpd_loo"]) == list(table["value"]) == [-11, -14, -15]
    assert "'a' and 'b'" not in notes(table)
    assert "'b' and 'c' is within twice its sampling error" in notes(table)
    with pytest.raises(EvidenceError, match="different numbers of observations"):
        compare({"a": scored(-1, -1), "b": scored(-2)})


def test_different_data_are_refused_before_any_work(models):
    def never(target):
        raise AssertionError

    with pytest.raises(EvidenceError, match="'y' and 'log y' observe different data"):
        compare({"y": models["near"], "log y": centred_on(0, np.log(Y))}, never)
    with pytest.raises(EvidenceError, match="different data"):
        compare({"a": finished(0), "b": finished(0, data_id="other")})


def test_a_saved_estimate_compares_with_a_model(tmp_path):
    flat, line = (polynomial([0, 1, 2], Y, degree, noise=1.0) for degree in (0, 1))
    marglik.estimate(flat, "exact").to_netcdf(tmp_path / "flat.nc")
    table = compare({"flat": marglik.load(tmp_path / "flat.nc"), "line": line}, "exact")
    assert table["log_evidence"]["flat"] == pytest.approx(true_log_evidence(0))
    assert table["elpd_loo"]["flat"] == pytest.approx(-3.6467, abs=0.1)


def test_data_in_a_potential_are_noted_and_get_no_loo(models):
    with pm.Model() as hidden:
        pm.Potential("data", pm.logp(pm.Normal.dist(pm.Normal("mu"), 1), Y).sum())
    table = compare({"hidden": hidden, "plain": models["near"]}, "laplace", random_seed=0)
    assert list(table["log_evidence"]) == pytest.approx([true_log_evidence(0)] * 2, abs=1e-4)
    assert table["elpd_loo"].isna().to_dict() == {"hidden": True, "plain": False}
    assert "The data of 'hidden' are in no observed variable" in notes(table)


def flat_mean(sd=1.0, shape=()):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu", shape=shape), sd, observed=Y)
    return model


def test_a_shared_improper_prior_cancels():
    table = compare(
        {sd: flat_mean(sd) for sd in (1, 2)}, "laplace", allow_improper=["mu"], loo=False
    )
    assert table["log_bf"][2] == pytest.approx(-2 * math.log(2) + 0.25 - 0.25 / 4, abs=1e-4)


def test_improper_priors_that_do_not_cancel_are_refused(models):
    for other in (models["near"], flat_mean(shape=3)):
        with pytest.raises(EvidenceError, match="do not share the improper prior of 'mu'"):
            compare({"a": flat_mean(), "b": other}, allow_improper=["mu"])
    with pytest.raises(EvidenceError, match="do not share the improper prior of 'mu'"):
        compare({"a": finished(0, allow_improper=["mu"]), "b": finished(0)})


@pytest.mark.parametrize(
    ("entries", "options", "cause"),
    [
        ({}, {}, "by name"),
        ([finished(0)], {}, "by name"),
        ({"a": 3.0}, {}, "'a' is a float"),
        ({"a": finished(np.nan)}, {}, "'a' scores nan"),
        ({"a": finished(-np.inf)}, {}, "probability 0"),
        ({"a": finished(0)}, {"random_seed": -1}, "random_seed"),
        ({"a": finished(0)}, {"prior_potentials": ["p"]}, "No model has a Potential named 'p'"),
        ({"a": finished(0)}, {"idata": {"b": None}}, "idata must be a dict"),
        ({"a": pm.Model()}, {}, "Model 'a': The model has neither observed data"),
    ],
)
def test_bad_input_names_its_cause(entries, options, cause):
    with pytest.raises(EvidenceError, match=cause):
        compare(entries, **options)


def test_improper_priors_that_cancel_draw_no_warning():
    def flat(noise):
        with pm.Model() as model:
            pm.Normal("y", pm.Flat("mu"), noise, observed=Y)
        return marglik.estimate(model, "laplace", allow_improper=["mu"], random_seed=0)

    results = {noise: flat(noise) for noise in (1, 2)}
    assert "compared only with" in " ".join(results[1].notes)
    said = notes(compare(results, loo=False))
    assert "same improper prior on 'mu', so its arbitrary constant cancels" in said
    assert "compared only with" not in said
