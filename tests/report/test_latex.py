"""The LaTeX form of `describe` compiles, whatever the user's names are."""

import shutil
import subprocess

import pytest

import marglik
from marglik.report.latex import escaped

NAMES = [
    "σ_α²",
    "β₀ µ ϵ Ω μ\u0302 ά Α",
    "größe Łódź ą ð Việt",
    "方差 дисперсия 🙂",
    "[a]*",
    r"\input{absent} 100% $x^2$ & #1 ~ <b> | " + '"q" `r` --',
    "two\n\nlines\x00\x7f",
]


def result(value, prior):
    check = marglik.Check("R̂ of θ", 2.0, 1.0, False, "Draw more.")
    return marglik.Estimate(
        value=value,
        se=0.01,
        kind="consistent",
        method="importance",
        checks=(check,),
        priors=(f"{prior} ~ Normal(mu=0, sigma=[1, 2])",),
        data_id="same",
    )


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not installed.")
def test_every_form_compiles(tmp_path):
    results = {name: result(-1.0 - 300 * i, name) for i, name in enumerate(NAMES)}
    first, *_, last = results.values()
    described = [first, marglik.bayes_factor(first, last), marglik.compare(results)]
    parts = [marglik.describe(each, "latex") for each in described]
    parts += [escaped("".join(map(chr, range(i, i + 64)))) for i in range(0, 0x2400, 64)]
    body = "\n\n".join(parts)
    page = f"\\documentclass{{article}}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"
    (tmp_path / "page.tex").write_text(page, encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout[-1000:]
    assert "Missing character" not in (tmp_path / "page.log").read_text()


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("σ_α²", r"$\sigma$\_$\alpha$\textsuperscript{2}"),
        ("μ\u0302", r"$\hat{\mu}$"),
        ("Cappé", r"Capp\'{e}"),
        ("a--b", "a-{}-b"),
        ("方", "{[}U+65B9{]}"),
    ],
)
def test_a_name_reads_as_it_was_written(text, latex):
    assert escaped(text) == latex
