"""The command's formulas: their numbers, their page, and the files that they read."""

import io

import numpy as np
import pandas as pd
import pytest
from g_priors import covariates, log_evidence

import marglik
from marglik.cli import main
from marglik.cli.building import build
from marglik.cli.parsing import columns_of
from marglik.reading.table import read_rows

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
RNG = np.random.default_rng(0)
DOSE, ARM = RNG.normal(size=30).round(2), np.array(["None", "low", "höch"] * 10)
FRAME = pd.DataFrame({"y": RNG.normal(DOSE).round(2), "a<b&$c$_d": DOSE, "arm": ARM})
ODD = "`a<b&$c$_d`"


@pytest.fixture
def file(tmp_path):
    FRAME.to_csv(tmp_path / "data.csv", index=False)
    return str(tmp_path / "data.csv")


def read(path, formula=f"y ~ {ODD} + arm", **options):
    return read_rows(str(path), *columns_of([formula]), **options)


def scores(capsys, file, *flags):
    assert main(["compare", str(file), *flags, "--format", "csv"]) == 0
    out, err = capsys.readouterr()
    return pd.read_csv(io.StringIO(out), index_col="formula")["log_evidence"], err


def test_formulas_are_ranked_with_the_default_priors(file, tmp_path, capsys):
    texts, page = ["y ~ 1", f"y ~ I({ODD} / 2)"], tmp_path / "new" / "page.html"
    flags = [part for formula in texts for part in ("--formula", formula)]
    found, err = scores(capsys, file, *flags, "--scale", "0.7", "--report", str(page))
    right = log_evidence(FRAME["y"], [covariates(DOSE)], [0.7])
    assert found[texts[1]] == pytest.approx(right, abs=0.04)
    assert "built by marglik.models.formula with covariate_scale = 0.7" in err
    text = page.read_text("utf-8")
    assert [x.name for x in page.parent.iterdir()] == ["page.html"]
    assert "a<b" not in text
    assert "a&lt;b&amp;$c$_d" in text
    parts = "data:image/png", "For a paper", "Cauchy", "a coarser grid", "is multiplied"
    assert all(part in text for part in parts)


def test_the_sensitivity_curve_is_the_bayes_factor_at_each_scale(file, tmp_path, capsys):
    scores(capsys, file, "--formula", "y ~ 1", "--formula", f"y ~ {ODD}", "--out", str(tmp_path))
    curve = pd.read_csv(tmp_path / "sensitivity.csv")
    scales = curve["multiple"] * 2**0.5 / 4
    right = [log_evidence(FRAME["y"], [covariates(DOSE)], [r]) for r in scales]
    assert curve["log_bf"].tolist() == pytest.approx(right - log_evidence(FRAME["y"]), abs=0.1)


def test_markup_in_a_formula_or_a_level_stays_text(tmp_path, capsys):
    tag = "<img src=x onerror=alert(1)>"
    frame = pd.DataFrame({"y": FRAME["y"], tag: np.where(DOSE > 0, "<script>a</script>", "$b")})
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    flags = ["--formula", f"y ~ `{tag}`", "--inclusion", "--report", str(tmp_path / "page.html")]
    assert main(["compare", str(path), *flags]) == 0
    text = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;img src=x" in text
    assert "<img src=x" not in text
    assert "<script>" not in text


@pytest.mark.slow
def test_bambi_builds_the_other_families_with_priors_free_of_the_origin(tmp_path, capsys):
    found = []
    for origin in (0, 2012):
        frame = pd.DataFrame({"y": np.exp(FRAME["y"] / 3), "x": DOSE + origin, "arm": ARM})
        frame.assign(z=frame["x"]).to_csv(path := tmp_path / "data.csv", index=False)
        flags = ["--formula", "y ~ x:arm + I(z * 2)", "--family", "gamma"]
        log_z, err = scores(capsys, path, *flags, "--target-se", "0.02")
        found.append(log_z.item())
    assert "built by Bambi, since marglik's own priors do not cover the family 'gamma'" in err
    assert found[0] == pytest.approx(found[1], abs=0.1)


@pytest.mark.parametrize(
    ("formula", "columns", "labels"),
    [
        ("y ~ Treatment + C(Sum)", ["y", "Sum", "Treatment"], {"Sum"}),
        ("y ~ C(a, Treatment) + C(b, contrast=Sum)", ["y", "a", "b"], {"a", "b"}),
        ("y ~ C(np.round(x * np.pi)) + (1|g:h)", ["y", "g", "h", "x"], {"g", "h"}),
        ("p(k, n) ~ x + (x||x)", ["k", "n", "x"], set()),
    ],
)
def test_the_columns_come_from_the_syntax_tree(formula, columns, labels):
    assert columns_of([formula]) == (columns, labels)


def test_inclusion_finds_the_term_that_matters(file, capsys):
    assert main(["compare", file, "--formula", f"y ~ {ODD} + arm", "--inclusion"]) == 0
    out = capsys.readouterr().out
    assert "The data speak for a<b&$c$_d. The data speak against arm." in out
    assert "3 levels: 'None', 'höch', 'low'" in out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--formula", "y ~ dose"], "no column 'dose' among 'y', 'a<b&$c$_d', 'arm'"),
        (["--formula", "y ~ ("], "Cannot read the formula"),
        (["--formula", "arm"], "has no response"),
        (["--formula", "y ~ arm", "--formula", "arm ~ y"], "different responses"),
        (["--formula", "y ~ arm", "--family", "normalish"], "Bambi cannot build"),
        (["--formula", "y ~ arm", "--x", "y"], "are for polynomials"),
        (["--formula", "y ~ arm", "--report", "data.csv"], "ends in .html"),
        (["--formula", "arm ~ y"], "categorical family"),
        (["--formula", "arm ~ y", "--family", "cumulative"], "number its levels"),
        (["--formula", "arm ~ y", "--family", "bernoulli"], "has 3 values"),
        (["--formula", "y ~ arm", "--family", "poisson"], "which is no count"),
        (["--formula", "y ~ 1", "--scale", "1"], "would have no effect"),
        (["--formula", "y ~ 0 + arm", "--scale", "1"], "has no intercept; leave it out"),
        (["--inclusion"], "need a --formula"),
        (["--x", "y"], "--x and --y"),
    ],
)
def test_slips_get_one_sentence(file, flags, cause, capsys):
    assert main(["compare", file, *flags]) == 2
    assert cause in capsys.readouterr().err


def test_files_as_people_save_them_read_alike(file, tmp_path):
    clean = read(file).frame
    assert set(clean["arm"]) == {"None", "low", "höch"}
    padded = FRAME.assign(arm=" " + FRAME["arm"] + " ").to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "de.csv").write_text(f"Trial\n\n{padded};;\n", "cp1252", newline="\r\n")
    FRAME.to_excel(tmp_path / "book.xlsx", index=False)
    pd.testing.assert_frame_equal(
        read(tmp_path / "de.csv", decimal=",", encoding="cp1252").frame, clean
    )
    pd.testing.assert_frame_equal(read(tmp_path / "book.xlsx").frame, clean)
    pd.testing.assert_frame_equal(read(tmp_path / "de.csv", encoding="cp1252").frame, clean)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("net gain\n1.5\n2\n-3\n", {}),
        ("Trial 1\n\nnet gain\n1.5\nNA\n2\n\n-3\n", {}),
        ('net gain\n"1,5"\n2\n-3\n', {}),
        ("net gain\n1,5\n2\n-3\n", {"decimal": ","}),
        ('"net gain"\n"1" 1.5\n"2" 2\n"3" -3\n', {}),
        ('"net gain"\n"1"\t1.5\n"2"\t2\n"3"\t-3\n', {}),
        ("net gain\n1,1.5\n2,2\n3,-3\n", {"row_names": True}),
    ],
)
def test_a_file_of_one_column(tmp_path, content, options):
    (path := tmp_path / "data.csv").write_text(content)
    assert read(path, "`net gain` ~ 1", **options).frame["net gain"].tolist() == [1.5, 2, -3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("y\n1,5\n2,7\n3,2\n", "--row-names; for decimal commas, pass --decimal ,"),
        ("y\n1.5\n2\n3\n4\n7\n17.5\n", "row 6 is the total"),
        ("net gain\n1\n2\n3\n", "no column 'y' among 'net gain'"),
    ],
)
def test_a_doubtful_file_of_one_column(tmp_path, content, cause):
    (path := tmp_path / "data.csv").write_text(content)
    with pytest.raises(marglik.EvidenceError, match=cause):
        read(path, "y ~ 1")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("1 2 3 n.d. 5 6", "'n.d.' in data row 4"),
        ("5% 5% 5% 9% 9% 9%", "remove any units"),
        ("1kg 2kg 3kg 4kg 5kg 6kg", "remove any units"),
        ("a b a B a b", "both 'b' and 'B'"),
        ("a b a b a Total", "total of the rows"),
    ],
)
def test_an_ambiguous_column_is_refused(tmp_path, cells, cause):
    frame = pd.DataFrame({"y": [1, 2, 4, 8, 3, 18], "x": cells.split()})
    frame.to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(marglik.EvidenceError, match=cause):
        read(tmp_path / "data.csv", "y ~ x")


def test_labels_may_look_like_numbers_and_be_missing(tmp_path):
    (tmp_path / "data.csv").write_text("y,g\n1,1\n2,1.0\n3,2a\n4,NA\n5,2a\n6,01\n")
    rows = read(tmp_path / "data.csv", "y ~ (1|g)")
    assert (rows.frame["g"].tolist(), rows.incomplete) == (["1", "1", "2a", "2a", "01"], [4])


@pytest.mark.parametrize(
    ("formula", "family", "variable"),
    [
        ("p(k, n) ~ np.sin(np.pi * x)", "binomial", "np.sin(np.pi * x)"),
        ("x ~ C(k, Sum) + T(j, 10)", "gaussian", "T(j, 10)"),
        ("j ~ center(x)", "cumulative", "threshold"),
        ("j ~ log(9 + x) + (x||k)", "sratio", "x|k"),
    ],
)
def test_ordinary_formulas_build(tmp_path, formula, family, variable):
    columns = {"x": DOSE, "k": np.arange(30) % 4, "n": 10, "j": np.arange(30) // 10 + 8}
    pd.DataFrame(columns).to_csv(tmp_path / "data.csv", index=False)
    frame = read(tmp_path / "data.csv", formula).frame
    model = marglik.Target(build([formula], frame, family, {}).models[formula])
    assert variable in model.model
    if family == "cumulative":
        assert model.observed["j"].tolist() == (columns["j"] - 8).tolist()
