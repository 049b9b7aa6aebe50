"""Results that released versions saved are converted whole, and with nothing invented."""

import shutil
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from marglik import studies
from marglik.study import _load

SAVED = Path(__file__).parents[1] / "saved"
# For each study, these words would speak of something that version 1 did not compute.
UNSPOKEN = {
    "early-stopping": ["anneal", "ais"],
    "network-size": ["truth", "true evidence", "Gaussian process"],
    "regularization": [
        "anneal",
        "ais",
        "bracket",
        "Laplace's",
        "reverse",
        "evidence peaks at a",
        "path",
    ],
    "vae": ["vary with an sd"],
}


def old_and_new(name):
    old = _load(SAVED / "study-v1" / name)
    return old, studies.load(name)._upgraded(old)


@pytest.mark.parametrize("name", UNSPOKEN)
def test_version_1_keeps_every_number_and_gains_none(name):
    old, new = old_and_new(name)
    retired = {column: x.item() for table in new.retired for column, x in table.frame.items()}
    for variable, then in old.data.items():
        now = retired[variable] if variable in retired else new.data[variable]
        np.testing.assert_array_equal(np.ravel(now), np.ravel(then))
    assert all(new.data[added].isnull().all() for added in set(new.data) - set(old.data))
    assert set(new.data.attrs) >= set(old.data.attrs)
    assert new.posteriors is old.posteriors


@pytest.mark.slow
@pytest.mark.parametrize("name", UNSPOKEN)
def test_a_report_of_version_1_is_silent_on_what_was_not_computed(name):
    report = studies.load(name).report(old_and_new(name)[1])
    legends = [legend for plot in report.plots for legend in plot.figure.legends]
    said = [report.finding, *(part.caption for part in (*report.plots, *report.tables))]
    said += [text.get_text() for legend in legends for text in legend.get_texts()]
    plt.close("all")
    for word in [*UNSPOKEN[name], "nan"]:
        assert not [text for text in said if word.lower() in text.lower()], word


@pytest.mark.slow
def test_the_longer_run_of_version_1_is_still_shown(tmp_path):
    folder = shutil.copytree(SAVED / "study-v1" / "regularization", tmp_path / "regularization")
    studies.load("regularization").run(tmp_path, redraw=True)
    assert pd.read_csv(folder / "longer.csv")["longer_steps"].item() == 4000


def test_the_annealed_regularization_of_version_2_keeps_its_bracket():
    """Version 1's run of SGLD stands in for annealing, with a bracket that is 5 nats wide."""
    study = studies.load("regularization")
    results = study.upgrades[1](_load(SAVED / "study-v1" / "regularization"))
    data = results.data.assign_coords(method=["advi", "ais", "kfold"])
    data["reverse"] = (data["value"] + 5).where(data["method"] == "ais")
    report = study.report(
        study._upgraded(replace(results, data=data.assign_attrs(format_version=2)))
    )
    runs = report.diagnostics[-1].frame.loc["ais"]
    np.testing.assert_allclose(runs["reverse"] - runs["value"], 5)
    assert "the annealed posterior" in report.tables[0].caption


def test_the_network_size_of_version_2_keeps_its_reverse_estimates():
    study = studies.load("network-size")
    results = study.upgrades[1](_load(SAVED / "study-v1" / "network-size"))
    data = results.data.assign(reverse=results.data["value"] + 1).assign_attrs(format_version=2)
    xr.testing.assert_equal(study._upgraded(replace(results, data=data)).data, data)


def test_the_random_effects_of_version_2_are_redrawn_with_the_collapsed_route(tmp_path):
    """This is a quick run of that version."""
    folder = shutil.copytree(SAVED / "study-v2" / "random-effects", tmp_path / "random-effects")
    studies.load("random-effects").run(tmp_path, redraw=True)
    saved = _load(folder).data
    assert set(saved["route"].values.flat) == {"auto (nested)", "laplace (nested)"}
    runs = pd.read_csv(folder / "runs.csv")
    assert set(runs["route"]) == {"auto (collapsed)", "laplace (nested)"}
    np.testing.assert_allclose(np.sort(runs["value"]), np.sort(saved["value"], axis=None))
    assert "auto (nested)" not in (folder / "report.html").read_text(encoding="utf-8")
