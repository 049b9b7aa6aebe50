import io
import sys

import numpy as np
import pandas as pd
import pytest

from marglik import EvidenceError
from marglik.reading.columns import read_columns
from marglik.reading.sources import MAX_ROWS

CLEAN = "x,durée\n1,2.5\n2,-3\n4,1e3\n"


@pytest.fixture
def read(tmp_path):
    def reader(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_columns(str(path), "x", "durée", **options)

    return reader


def is_clean(columns):
    return (list(columns.x), list(columns.y)) == ([1, 2, 4], [2.5, -3, 1000])


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\n\n,\n"), {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.upper(), {}),
        ("\n\n" + CLEAN, {}),
        ("\ufeff" + CLEAN, {"encoding": "utf-8"}),
        ("Results of the trial\n\n" + CLEAN, {}),
        ("Results of the trial\n\n" + CLEAN, {"skip_rows": 2}),
        ("x,durée\nare the columns\n" + CLEAN, {"skip_rows": 2}),
        ('durée against x\n"Draft, 5" wheels;a;b;c\nx,in km\n,\n' + CLEAN, {}),
        ("Trial 1, May\n" + CLEAN.replace(",", ";"), {}),
        ("Trial\n" + CLEAN.replace(",", " "), {"sep": " "}),
        (CLEAN.replace(",", " "), {}),
        ('Trial\nid,"a\nb",x,durée\n0,,1,2.5\n0,"1, or\n2",2,-3\n0,5" tyre,4,1e3\n', {"sep": ","}),
        (CLEAN.replace("é", "e\u0301").replace("-", "−"), {}),
        ('x,note,durée\n1,"a, b",2.5\n2,,-3\n4,NA,1e3\n', {}),
        (CLEAN.replace(",", "\t").replace("durée\n", "durée\t\n", 1), {"sep": "\t"}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace(",", "|").replace("2.5", "２．５"), {}),
        ("Size, mm;x;durée\n0;1;2.5\n0;2;-3\n0;4;1e3\n", {}),
        ('"x","durée"\n"1",1,2.5\n"2",2,-3\n"3",4,1e3\n', {}),
        ('"x" "durée"\n"Fiat 128" 1 2.5\n"b" 2 -3\n"c" 4 1e3\n', {}),
        ('"","x","durée"\n"1",1,2.5\n"2",2,-3\n"3",4,1e3\n', {}),
        ("x,durée\n1,2.5,\n2,-3,\n4,1e3,\n", {}),
        ('"x","durée"\n"1","2.5",\n"2","-3",\n"4","1e3",\n', {}),
        ("x,durée,rating\n1,2.5,good\n2,-3,poor\n4,1e3,average\n", {}),
        ("x,durée,\n1,2.5\n2,-3\n4,1e3\n", {}),
        ("x,durée,note\n1,2.5,\n2,-3,\n4,1e3,\n", {}),
        ("  x  durée\n  1    2.5\n  2     -3 \n  4    1e3\n", {}),
        (CLEAN + "\nSource: the trial of 2020\n", {}),
        (CLEAN.replace("\n", "\r"), {}),
        ('"x","durée","note"\n"1",1,2.5,\n"2",2,-3,\n"3",4,1e3,\n', {}),
        ('"x","durée","note"\n"a",1,2.5,\n"b",2,-3,\n"c",4,1e3,\n', {"row_names": True}),
        ("# " + CLEAN, {}),
        ("# " + CLEAN.replace(",", "\t"), {}),
        ("# x durée z\n1 2.5 0\n2 -3 0\n4 1e3 0\n", {}),
        ("# durée by x\n# x durée z\n1 2.5 0\n2 -3 0\n4 1e3 0\n", {}),
        ("# x durée\n1 1 2.5\n2 2 -3\n3 4 1e3\n", {}),
        ("# x,durée\n" + CLEAN, {}),
        ("x, durée, note\n1, 2.5,\n2, -3,\n4, 1e3,\n", {}),
        ("x\t\tdurée\n1\t\t2.5\n2\t\t-3\n4\t\t1e3\n", {}),
        ("grade,x,durée\npoor,1,2.5\nfair,2,-3\naverage,4,1e3\n", {}),
        ("state,x,durée\nND,1,2.5\nSC,2,-3\nSD,4,1e3\n", {}),
    ],
)
def test_other_spellings_give_the_clean_result(read, content, options):
    columns = read(content, **options)
    assert is_clean(columns)
    assert columns.incomplete == []


@pytest.mark.parametrize(
    ("content", "option", "value"),
    [
        ("x,durée\n1,1,2.5\n2,2,-3\n3,4,1e3\n", "row_names", True),
        (CLEAN.encode("cp1252"), "encoding", "cp1252"),
        (CLEAN.encode("utf-16"), "encoding", "utf-16"),
        (CLEAN.replace(",", ":"), "sep", ":"),
    ],
)
def test_the_refusal_names_the_option_that_works(read, content, option, value):
    with pytest.raises(EvidenceError, match="--" + option.replace("_", "-")):
        read(content)
    assert is_clean(read(content, **{option: value}))


def test_rows_with_a_missing_value_are_listed(read):
    columns = read("x,durée\n1,2.5\n7,\n2,-3\nNA,1\n4,1e3\n8\n")
    assert is_clean(columns)
    assert columns.incomplete == [2, 4, 6]


def test_an_empty_first_cell_between_tabs_does_not_shift_the_row(read):
    assert is_clean(read("note\tx\tdurée\n\t1\t2.5\na\t2\t-3\n\t4\t1e3\n"))


def test_a_point_that_may_separate_thousands_needs_confirming(read):
    content = "x;durée\n1;950\n2;1.200\n"
    with pytest.raises(EvidenceError, match="may separate thousands"):
        read(content)
    assert list(read(content, decimal=".").y) == [950, 1.2]
    assert list(read(content, decimal=",").y) == [950, 1200]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1,200.5|950", [1200.5, 950]),
        ("1.200,5|950", [1200.5, 950]),
        ("1\u202f200,5|0,125", [1200.5, 0.125]),
        ("1'200.5|0.125", [1200.5, 0.125]),
        ("1,200,300|4,500", [1200300, 4500]),
        ("1,200|0,5", [1.2, 0.5]),
        ("1.200|3.450", [1.2, 3.45]),
        ("98.125|100|101.375", [98.125, 100, 101.375]),
    ],
)
def test_a_column_that_shows_its_decimal_mark_is_read(read, cells, values):
    rows = "".join(f"{i};{cell}\n" for i, cell in enumerate(cells.split("|")))
    assert list(read("x;durée\n" + rows).y) == values


def test_what_was_assumed_is_noted(read):
    assert read(CLEAN).notes == []
    short = read("x,durée,note\n1,2.5,dry\n2,-3\n4,1e3,wet\n")
    assert is_clean(short)
    assert "1 of 3 rows have fewer cells than the header has titles" in short.notes[0]
    assert "from 'Source' on" in read(CLEAN + "Source\n").notes[0]


def test_the_sheet_with_the_columns_is_found(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        pd.DataFrame({"About": ["x", "durée"]}).to_excel(book, sheet_name="Read me")
        pd.read_csv(io.StringIO(CLEAN)).to_excel(book, sheet_name="Trial")
    columns = read_columns(str(path), "x", "durée")
    assert is_clean(columns)
    assert "sheet 'Trial'" in columns.notes[0]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert is_clean(read_columns("-", "x", "durée"))


def test_excel(tmp_path):
    path = tmp_path / "data.xlsx"
    pd.read_csv(io.StringIO(CLEAN)).to_excel(path, index=False, startrow=1)
    assert is_clean(read_columns(str(path), "x", "durée"))
    assert is_clean(read_columns(str(path), "x", "durée", decimal="."))
    path.write_text(CLEAN, encoding="utf-8")
    with pytest.raises(EvidenceError, match="not an Excel workbook"):
        read_columns(str(path), "x", "durée")


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_a_workbooks_typed_numbers_are_taken_as_they_are(tmp_path, decimal):
    text = "2,5" if decimal == "," else "2.5"
    rows = [
        ["durée by x", None],
        [None, None],
        ["x", "durée"],
        [1.234, 950],
        [950, 1.2],
        [1 / 3, text],
        [5, None],
    ]
    pd.DataFrame(rows).to_excel(path := tmp_path / "data.xlsx", index=False, header=False)
    columns = read_columns(str(path), "x", "durée", decimal=decimal)
    assert (list(columns.x), list(columns.y)) == ([1.234, 950, 1 / 3], [950, 1.2, 2.5])
    assert columns.incomplete == [4]


@pytest.mark.parametrize("value", [True, pd.Timestamp("2024-03-01")])
def test_a_workbooks_other_types_are_no_numbers(tmp_path, value):
    frame = pd.DataFrame({"x": [2, value], "y": [3, 4]})
    frame.to_excel(path := tmp_path / "data.xlsx", index=False)
    with pytest.raises(EvidenceError, match="in data row 2, which is not a finite number"):
        read_columns(str(path), "x", "y")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar.gz"])
def test_a_compressed_file_is_read_or_named_as_damaged(tmp_path, suffix):
    pd.read_csv(io.StringIO(CLEAN)).to_csv(path := tmp_path / f"data.csv.{suffix}", index=False)
    assert is_clean(read_columns(str(path), "x", "durée"))
    for damaged in (path.read_bytes()[:30], CLEAN.encode()):
        path.write_bytes(damaged)
        with pytest.raises(EvidenceError, match="Cannot"):
            read_columns(str(path), "x", "durée")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows of data"),
        ("x,durée\n", "no rows of data"),
        ('"x","durée","note"\n"a",1,2,\n"b",2,3,\n', "last cell is empty.* --row-names"),
        ("site, town,x,durée,z\nA,1,10,5,\nB,2,20,6,\n", "before 'town' seems to be part of a"),
        ("x\t\tdurée\tz\n1\t2\t3\t4\n", "several tabs between 'x' and 'durée'"),
        ("# x durée\n0.5 2 3\n0.7 5 6\n", "may be a comment mark"),
        ("x,y\n1,2\n", "no column 'durée' among 'x', 'y'"),
        ("x,x,durée\n1,2,3\n", "2 columns are named 'x'"),
        (CLEAN + "5,fast\n", "'durée' has 'fast' in data row 4"),
        (CLEAN + "inf,1\n", "'x' has 'inf' in data row 4"),
        ("x,durée\n1,2,5\n2,3,5\n", "Line 2 .* has 3 cells, but the header has 2"),
        ("x,durée,note\n1,2,\n2,3,5,\n", "Line 3 .* has 4 cells"),
        ("Size, mm,x,durée,z\n1,2,3,4\n5,6,7,8\n", "5 cells, but no row has more than 4"),
        ("Size, mm,x,durée,z,\n1,2,3,4,\n5,6,7,8,\n", "6 cells, but no row has more than 5"),
        ("Size mm x durée z\n1 2 3 4\n5 6 7 8\n", "5 cells, but no row has more than 4"),
        ("id x durée z\n1 2 3 4\n5   7 8\n", "Line 3 .* write NA"),
        ("x;durée\n1;1,200\n2;3,450\n", "'1,200' in data row 1, whose mark may separate"),
        ("x;durée;z\n1;1.200;0,5\n2;3.450;1\n", "'1.200' in data row 1, whose mark may separate"),
        ("x;durée\n1;2,5\n2;3.5\n", "one decimal mark"),
        ("x,durée\nmg,s\n1,2\n", "delete the row if it holds units"),
        ("id,x,durée\na,1,2\nb,2,5\nc,4,4\nMean:,2.33,3.67\n", "row 4 is labelled 'Mean:'"),
        ("g,x,durée\na,1,2\na,2,5\na Total,3,7\nb,4,4\n", "row 3 is labelled 'a Total'"),
        (CLEAN + "7,999.5\nSource: the trial\n", "row 4 is the total"),
        ("Trial\nx,durée\n1,2,5\n", "Line 3 .* has 3 cells"),
        ("Trial\nx,y\n1,2\n", "no column 'durée' among 'x', 'y'"),
        ('Trial\nx,durée,note\n1,2,dry\n2,3,"wet\n3,5,dry\n', "stray quote .* line 4"),
        ('x,durée,note\n1,2,"wet\n2,3,dry\n3,5,"icy\n', "stray quote .* line 2"),
        ('x,durée,note\n1,2,"wet\n2,3,dry\n3,5,5"\n4,6,dry\n', "stray quote .* line 2"),
        (CLEAN + "7,999.5\n", "row 4 is the total"),
        pytest.param("x,durée\n" + "1,2\n" * (MAX_ROWS + 1), "over 100,000 rows", id="too long"),
    ],
)
def test_bad_files_name_their_cause(read, content, cause):
    with pytest.raises(EvidenceError, match=cause):
        read(content)


TABLE = "id,x,durée\na,1,2\nb,2,3\nc,3,7\nd,6,4\n"


@pytest.mark.parametrize(
    ("below", "cause"),
    [
        ("SD,2.16,2.16", "row 5 is the standard deviation"),
        ("Std dev,1.9,1.9", "row 5 is the population standard deviation"),
        ("Overall mean,3,4", "row 5 is the mean"),
        ("Average,3,4", "row 5 is labelled"),
        ("Mittelwert,3,4", "row 5 is the mean"),
        ("Ø,3,4", "row 5 is the mean"),
        ("\n,3,4", "row 5 is the mean"),
        ("Max,6,7", "row 5 is the maximum"),
        ("\nN,4,4\nÉcart type,2.160,2.160", "row 6 is the standard deviation"),
    ],
)
def test_a_summary_is_known_by_its_numbers(read, below, cause):
    with pytest.raises(EvidenceError, match=cause):
        read(TABLE + below)


def test_means_after_a_blank_row_of_a_workbook(tmp_path):
    rows = [["x", "y"], [1, 2], [2, 3], [3, 7], [6, 4], [None, None], [3, 4]]
    pd.DataFrame(rows).to_excel(path := tmp_path / "data.xlsx", index=False, header=False)
    with pytest.raises(EvidenceError, match="row 5 is the mean"):
        read_columns(str(path), "x", "y")


@pytest.mark.parametrize("is_named", [False, True])
def test_observations_near_the_mean_are_kept(read, is_named):
    rng = np.random.default_rng(0)
    for _ in range(40):
        frame = pd.DataFrame(rng.integers(1, 6, (rng.integers(6, 40), 2)), columns=["x", "durée"])
        if is_named:
            frame["subject"] = [f"s{i}" for i in frame.index]
        assert len(read(frame.to_csv(index=False)).x) == len(frame)
