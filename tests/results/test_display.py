"""How checks and rounded numbers are written."""

from marglik import Check
from marglik.results.display import failures_by_advice, two_figures


def test_only_a_failed_check_shows_its_advice():
    passed, failed = (Check.at_most("k", value, 1, "Draw more.") for value in (0, 2))
    assert repr(passed) == "Check(name='k', value=0.0, threshold=1.0, passed=True)"
    assert repr(failed).endswith("passed=False, advice='Draw more.')")


def test_advice_that_several_failures_share_is_given_once():
    rows = [("a", 2, "Mend."), ("b", 3, "Wait."), ("c", 4, "Mend."), ("d", 0, "Never.")]
    checks = [Check.at_most(name, value, 1, advice) for name, value, advice in rows]
    assert failures_by_advice(checks).splitlines() == [
        "- a is 2 (threshold 1)",
        "- c is 4 (threshold 1)",
        "  Mend.",
        "- b is 3 (threshold 1)",
        "  Wait.",
    ]


def test_two_figures_need_no_exponent():
    assert list(map(two_figures, [283.7, 12345, 0.0898, 0])) == ["280", "12,000", "0.09", "0"]
