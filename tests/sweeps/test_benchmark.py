"""`benchmark`, its plot, and `check_estimator`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from cases import build, normal_mean

import marglik
from marglik.problems import Problem
from marglik.testing import check_estimator

QUIET = {"random_seed": 0, "progressbar": False}


def from_prior(target, *, rng, max_evaluations):
    weights = np.exp(target.log_densities(target.draw_prior(max_evaluations, rng))[1])
    se = weights.std() / weights.mean() / max_evaluations**0.5
    return marglik.Estimate(value=np.log(weights.mean()), se=se, kind="consistent", method="own")


@pytest.fixture(scope="module")
def mean():
    return Problem("$mean$", build(normal_mean), -4.07496, tags="mine")


@pytest.fixture(scope="module")
def runs(mean):
    methods = {"own": from_prior, "laplace": "laplace"}
    return marglik.benchmark(methods, mean, budgets=[20, 1e5, 1000], n_seeds=6, **QUIET)


def test_the_error_falls_as_the_root_of_the_budget(runs):
    own = runs.sel({"method": "own"}).squeeze("problem")
    assert own["evaluations"].mean("seed").values.tolist() == [20, 1000, 100_000]
    assert (abs(own["error"]) < 4 * own["se"]).sel(budget=[1000, 100_000]).all()
    se = own["se"].mean("seed")
    assert float(se[1] / se[2]) == pytest.approx(10, rel=0.1)
    assert not own["reliable"].any()  # as it has no check of its own


def test_a_refusal_is_recorded_and_checks_are_counted_apart(runs):
    laplace = runs.sel({"method": "laplace"}).squeeze("problem")
    assert "max_evaluations" in laplace["reason"][0, 0].item()
    assert laplace["error"][0].isnull().all()
    assert abs(laplace["error"][1:]).max() < 1e-4
    assert laplace["evaluations"].max() < 300 < laplace["check_evaluations"].min()


def test_a_run_depends_neither_on_the_executor_nor_on_the_other_runs(runs, mean, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        alone = marglik.benchmark(
            {"own": from_prior}, [mean], budgets=[1000], n_seeds=3, executor=pool, **QUIET
        )
    xr.testing.assert_equal(alone["error"], runs["error"].sel(alone["error"].indexes))
    alone.to_netcdf(tmp_path / "runs.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "runs.nc", engine="h5netcdf"), alone)


def test_a_checkpoint_spares_the_runs_that_it_holds(mean, tmp_path):
    def again(problem):
        return marglik.benchmark(from_prior, problem, budgets=[100], checkpoint=tmp_path, **QUIET)

    first = again(mean)
    xr.testing.assert_identical(again(mean), first)  # even the seconds are the saved ones
    moved = again(replace(mean, log_evidence=mean.log_evidence + 1))
    assert moved["error"].values == pytest.approx(first["error"].values - 1)


def test_an_error_in_a_method_is_recorded_and_warned_of(mean):
    with pytest.warns(marglik.UnreliableWarning, match="ZeroDivisionError"):
        runs = marglik.benchmark({"broken": lambda target: 1 / 0}, mean, budgets=[10], **QUIET)
    assert runs["error"].isnull().all()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"problems": ["cubbic"]}, "no problem 'cubbic'"),
        ({"problems": ["cubic", "cubic"]}, "Several problems"),
        ({"problems": [3]}, "must list names"),
        ({"budgets": [0]}, "numbers of evaluations"),
        ({"max_evaluations": 10}, "use its keywords budgets"),
        ({"curvture": "draws"}, "does not take 'curvture'"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(changes, words):
    with pytest.raises(marglik.EvidenceError, match=words):
        marglik.benchmark(["laplace"], **{"problems": "cubic", **changes})


def test_the_plot_draws_the_median_error_against_the_cost(runs):
    (ax,) = marglik.plot_benchmark(runs).axes
    own = ax.containers[0].lines[0]
    assert own.get_xdata().tolist() == [20, 1000, 100_000]
    medians = abs(runs["error"].sel({"method": "own"})).clip(min=1e-3).median("seed")
    assert np.asarray(own.get_ydata(), dtype=float) == pytest.approx(medians.values.ravel())
    assert ax.get_title("left") == r"\$mean\$"
    one = runs.sel({"method": "own"}).isel(problem=0)
    assert marglik.plot_benchmark(one, x="seconds", by="tag").axes[0].get_title("left") == "mine"


def test_a_correct_estimator_passes_its_check():
    assert len(check_estimator(from_prior, max_evaluations=4000)) == 10


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: replace(x, value=x.value + 0.3), "bias on a Gaussian"),
        (lambda x: replace(x, se=x.se / 4), "too narrow"),
        (lambda x: replace(x, se=x.se * 30), "far too wide"),
        (lambda x: replace(x, se=None), "without an se"),
        (lambda x: replace(x, kind="lower bound", value=x.value + 0.3), "excess of the bound"),
        (lambda x: replace(x, kind="exact"), "error on a Gaussian"),
    ],
)
@pytest.mark.slow
def test_a_faulty_estimator_is_told_its_fault(spoil, words):
    def faulty(target, *, rng):
        return spoil(from_prior(target, rng=rng, max_evaluations=4000))

    with pytest.raises(marglik.EvidenceError, match=words):
        check_estimator(faulty, n_seeds=6, log_likelihood=False)


def test_a_bias_gets_one_piece_of_advice():
    def biased(target, *, rng):
        value = target.closed_form.log_evidence(target.data) + rng.normal(0.3, 0.01)
        return marglik.Estimate(value=value, se=0.01, kind="consistent", method="biased")

    with pytest.raises(marglik.EvidenceError) as refusal:
        check_estimator(biased, n_seeds=5)
    _, *failed, advice = str(refusal.value).splitlines()
    assert [line.startswith("- bias on ") for line in failed] == [True] * 4
    assert "missing constant" in advice
