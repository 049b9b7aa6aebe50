"""Where a report puts its notes, and what it says of the priors and of the user's file."""

import pandas as pd
import pytest
import xarray as xr

from marglik import Estimate
from marglik.report import Report, Table, tables
from marglik.report.estimates import priors_table
from marglik.report.reproduction import to_reproduce


def test_notes_are_outside_the_box_of_the_finding_and_stay_text():
    box, rest = Report(finding="Found.", notes=["<b>"])._repr_html_().split("</div>", 1)
    assert box.endswith("<p>Found.</p>")
    assert "<li>&lt;b&gt;</li>" in rest


def test_a_column_has_one_alignment():
    frame = pd.DataFrame({"prior": ["short", "long " * 10], "n": [1, 2]})
    html = Report(finding="", tables=[Table("t", frame, "")])._repr_html_()
    assert '<th class="words">prior</th><th>n</th>' in html
    assert '<td class="words">short</td><td>1</td>' in html


def test_the_priors_table_names_the_models_after_its_count():
    priors = {"=big": ["a ~ Flat()", "b ~ Flat()"], "small": ["a ~ Flat()"]}
    results = {
        name: Estimate(value=0, kind="exact", method="exact", priors=own)
        for name, own in priors.items()
    }
    assert tables.as_csv(priors_table(results).frame).splitlines() == [
        "prior,models that have it,which models",
        "a ~ Flat(),2,all",
        "b ~ Flat(),1,'=big",
    ]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("my growth.csv", "--data 'my growth.csv' --x 'Temp (C),dose' --y growth"),
        ("given", "your table, with --x 'Temp (C),dose' --y growth"),
        ("simulated", None),
    ],
)
def test_to_reproduce_names_the_file_and_the_columns(source, said):
    attrs = {"study": "complexity", "quick": 1, "seconds": 1, "seed": "0", "versions": ""}
    attrs |= {"on_own_data": 1, "source": source, "response": "growth"}
    data = xr.Dataset(coords={"predictor": ["Temp (C)", "dose"]}, attrs=attrs)
    assert to_reproduce(data).get("Data") == said
