"""Rules about the source as a whole: what may read the clock, and what the manual must name."""

import ast
from pathlib import Path

from marglik import Check
from marglik.results.display import page_of

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "marglik"
ENGINE = ("numerics", "routes", "frontend", "estimators")
# A seed repeats a result only if the clock has not steered it, so few files may read the clock.
MOST_CLOCK_READERS = 5
# The calls whose first argument is the name of a check.
MAKERS = ("Check", "Check.at_most", "Check.at_least", "agreement")


def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def reads_the_clock(node):
    """Whether this imports the `time` module, or calls `now` or the clock behind it."""
    if isinstance(node, ast.Import):
        return any(alias.name == "time" for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        return node.module == "time"
    return isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in ("now", "clock")


def test_at_most_five_files_of_the_engine_read_the_clock():
    paths = [path for part in ENGINE for path in (PACKAGE / part).rglob("*.py")]
    readers = [path for path in paths if any(map(reads_the_clock, nodes_of(path)))]
    assert PACKAGE / "numerics" / "budget.py" in readers
    assert len(readers) <= MOST_CLOCK_READERS, readers


def values_of(name, nodes):
    """Yield what a file assigns to a variable, or passes for a first parameter of that name."""
    helpers = {
        node.name
        for node in nodes
        if isinstance(node, ast.FunctionDef) and [x.arg for x in node.args.args[:1]] == [name]
    }
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) in helpers:
            yield node.args[0]
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            is_unpacked = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            pairs = zip(target.elts, value.elts, strict=False) if is_unpacked else [(target, value)]
            yield from (value for target, value in pairs if ast.unparse(target) == name)


def check_names(path):
    """Yield the names of a file's checks. An f-string gives its words before the first field."""
    nodes = nodes_of(path)
    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func) in MAKERS and call.args:
            first = call.args[0]
            for value in values_of(first.id, nodes) if isinstance(first, ast.Name) else [first]:
                text = value.values[0] if isinstance(value, ast.JoinedStr) else value
                if isinstance(text, ast.Constant):
                    yield text.value.strip()


def test_the_manual_explains_every_check_where_a_printout_links_to_it():
    names = {name for path in PACKAGE.rglob("*.py") for name in check_names(path)}
    # One name for each way in which the source spells them, so that none goes unread.
    assert {
        "drift",
        "temperature reached",
        "surplus of tempering from the prior",
        "gap in the evidence",
        "gain over the bounds of",
    } <= names
    page = (ROOT / "docs" / "checks.md").read_text(encoding="utf-8")
    missing = sorted(name for name in names if name not in " ".join(page.split()))
    assert not missing, f"docs/checks.md does not name these checks: {missing}"
    # The other names are completed at run time, or belong to the functions that test extensions.
    whole = (name for name in names if not name.endswith((" on", " of", " the")))
    links = {page_of(Check(name, 0, 0, False, "")).partition("#")[2] for name in whole}
    assert {link for link in links if f'<a id="{link}">' not in page} == {
        "gap-after-setting",
        "gap-in-the-evidence",
        "gap-on-half-of-the-rows",
    }
