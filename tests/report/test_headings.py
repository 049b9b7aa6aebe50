"""A table's headings are for the reader, and its CSV file keeps the names of the columns."""

import pandas as pd

from marglik.report import Report, Table, pages, tables


def test_headings_are_shown_and_the_csv_file_keeps_the_names(tmp_path):
    frame = pd.DataFrame({"se": [0.5], "value": [2.0]}, pd.Index([3], name="n_latent"))
    table = Table("runs", frame, "One run.", {"se": "standard error", "n_latent": "code length"})
    page = pages.write_report(tmp_path, "Why?", Report(finding="", tables=[table]), {})
    assert "<th>code length</th><th>standard error</th><th>value</th>" in page.read_text("utf-8")
    assert "standard error" in tables.as_text(table.frame, table.headings)
    assert list(pd.read_csv(tmp_path / "results.csv")) == ["n_latent", "se", "value"]
