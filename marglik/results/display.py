"""An estimate as plain text and as HTML."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from marglik.results.estimate import Check, Estimate

_HTML = """\
<div>
<p><strong>{{ headline }}</strong><br>{{ standing }}</p>
{% if checks %}<table>
<tr><th>Check</th><th>Value</th><th>Threshold</th><th>Result</th></tr>
{% for check in checks %}<tr><td>{{ check.name }}</td><td>{{ "%.4g" % check.value }}</td>\
<td>{{ "%.4g" % check.threshold }}</td><td style="text-align:left">\
{% if check.passed %}passed{% else %}<strong>failed.</strong> {{ check.advice }} \
See <code>{{ page_of(check) }}</code>.{% endif %}\
</td></tr>
{% endfor %}</table>{% endif %}
{% for note in notes %}<p>Note: {{ note }}</p>{% endfor %}
</div>"""


def with_error(value: float, se: float | None) -> str:
    """Write a value to the digits that its error supports, four decimals at most."""
    if se is None:
        return f"{value:.4f}"
    digits = 1 - math.floor(math.log10(se)) if 0 < se < math.inf else 4
    digits = min(max(digits, 0), 4)
    return f"{value:.{digits}f} ± {max(se, 1e-4):.{digits}f}"


def as_factor(log_value: float, se: float | None) -> str:
    """The exponential, to the two to four figures that its error supports, however large it is."""
    if not abs(log_value) < MAX_EMAX:
        return "–"
    figures = min(max(1 - math.floor(math.log10(se)), 2), 4) if se and se < math.inf else 4
    rounded = Context(prec=figures, Emax=MAX_EMAX, Emin=MIN_EMIN).exp(Decimal(log_value))
    return f"{rounded:f}" if -3 <= rounded.adjusted() < 5 else f"{rounded:e}"


def two_figures(value: float) -> str:
    """Round to two significant figures, and write 280 where the format ``.2g`` gives 2.8e+02."""
    return f"{float(f'{value:.2g}'):,g}"


def shortfall(check: Check) -> str:
    """A failed check's value and threshold."""
    return f"{check.name} is {check.value:.4g} (threshold {check.threshold:.4g})"


def failure(check: Check) -> str:
    """A failed check's value, threshold and remedy."""
    return f"{shortfall(check)}. {check.advice}"


def failures_by_advice(checks: Iterable[Check]) -> str:
    """List the failed checks one to a line, with each remedy once, under the checks that share it.

    The text is empty if every check passed.
    """
    lines: dict[str, list[str]] = {}
    for check in checks:
        if not check.passed:
            lines.setdefault(check.advice, []).append(f"- {shortfall(check)}")
    return "\n".join("\n".join([*failed, f"  {advice}"]) for advice, failed in lines.items())


def page_of(check: Check) -> str:
    """The place in the manual that explains a check."""
    return f"docs/checks.md#{re.sub('[^a-z0-9]+', '-', check.name.lower())}"


def with_link(check: Check) -> str:
    """A failed check's value, threshold and remedy, and where to read about it."""
    return f"{failure(check)} See {page_of(check)}."


def headline(result: Estimate) -> str:
    if result.kind == "code length":
        bits = with_error(-result.value / math.log(2), result.se and result.se / math.log(2))
        return f"Code length: {with_error(-result.value, result.se)} nats ({bits} bits)"
    titles = {"lower bound": "Lower bound on log evidence", "predictive score": "Predictive score"}
    return f"{titles.get(result.kind, 'Log evidence')}: {with_error(result.value, result.se)} nats"


def _standing(result: Estimate) -> str:
    total = len(result.checks)
    failed = sum(not check.passed for check in result.checks)
    if failed:
        verdict = f"NOT RELIABLE: {failed} of {total} checks failed."
    else:
        verdict = f"Reliable: {total} of {total} checks passed." if total else "No checks apply."
    return f"Method: {result.method}. Kind: {result.kind}. {verdict}{_routes_left(result)}"


def _routes_left(result: Estimate) -> str:
    if "route_used" not in result.details:
        return ""
    left = result.details["route_failures"][~result.details["route_used"].values].to_series()
    return "".join(
        f" The route {route!r} was tried and not used, because {why}."
        for route, why in left.items()
    )


def as_text(result: Estimate) -> str:
    """A few lines: the value, its standing, each failed check and each note."""
    lines = [headline(result), _standing(result)]
    lines += [f"Failed: {with_link(check)}" for check in result.checks if not check.passed]
    lines += [f"Note: {note}" for note in result.notes]
    return "\n".join(lines)


def as_html(result: Estimate) -> str:
    """The notebook view, which lists every check."""
    from jinja2 import Template  # here, as a script has no use for it

    return Template(_HTML, autoescape=True).render(
        headline=headline(result),
        standing=_standing(result),
        checks=result.checks,
        notes=result.notes,
        page_of=page_of,
    )
