"""Any text as ASCII that pdflatex typesets without a package."""

from __future__ import annotations

import re
import unicodedata

_GREEK = "αβγδεζηθικλμνξπρςστυφχψωϑϕϖϱϵΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega vartheta phi varpi varrho epsilon "
    "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SIGNS = "±∓×÷·≤≥≠≈∼∞→←↔∂∇∑∏∈ℓ"
_SIGN_COMMANDS = (
    "pm mp times div cdot leq geq neq approx sim infty rightarrow leftarrow leftrightarrow "
    "partial nabla Sigma Pi in ell"
)
_MATH = dict(zip(_GREEK + _SIGNS, f"{_GREEK_COMMANDS} {_SIGN_COMMANDS}".split(), strict=True))
_LETTER_COMMANDS = "ss ae AE oe OE o O l L i"
_LETTERS = dict(zip("ßæÆœŒøØłŁı", _LETTER_COMMANDS.split(), strict=True))
_CHARACTERS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # A row's \\ would take these.
    **{character: f"$\\{command}$" for character, command in _MATH.items()},
    **{character: f"\\{command}{{}}" for character, command in _LETTERS.items()},
    # TeX has no commands for the Greek letters that look like Latin ones.
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "−": "$-$",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "‘": r"\textquoteleft{}",
    "’": r"\textquoteright{}",
    "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}",
    "°": r"$^\circ$",
    "′": "$'$",
    "√": r"$\surd$",
    "⁄": "/",
}
# The commands for combining accents, in text and in mathematics.
_ACCENTS = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0306": ("u", "breve"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030b": ("H", None),
    "\u030c": ("v", "check"),
    "\u0323": ("d", None),
    "\u0327": ("c", None),
}
_SHIFTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}


def escaped(text: str) -> str:
    """The text, with no character that means anything else to TeX.

    A character that TeX's own fonts lack, such as a Chinese one, is given by its code point, so
    that two names that differ still differ.
    """
    composed = unicodedata.normalize("NFC", re.sub(r"\s+", " ", text))
    written = "".join(map(_accented, re.findall(r".[\u0300-\u036f]*", composed)))
    # TeX would join two hyphens into a dash, and two apostrophes into a quotation mark.
    return re.sub(r"([-'])(?=\1)", r"\1{}", written)


def _accented(cluster: str) -> str:
    """One character with the combining accents that follow it."""
    if cluster in _CHARACTERS:  # Some signs, such as ≠, would decompose.
        return _CHARACTERS[cluster]
    base, *marks = list(unicodedata.normalize("NFD", cluster))
    accents = [_ACCENTS.get(mark, (None, None)) for mark in marks]
    if not marks:
        return _character(base)
    if base in _MATH and all(in_math for _, in_math in accents):
        written = f"\\{_MATH[base]}"
        for _, in_math in accents:
            written = f"\\{in_math}{{{written}}}"
        return f"${written}$"
    if (written := _character(base)).isalpha() and all(in_text for in_text, _ in accents):
        for in_text, _ in accents:
            written = f"\\{in_text}{{{written}}}"
        return written
    return "".join(map(_character, cluster))


def _character(character: str) -> str:
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    if character.isascii() and character.isprintable():
        return character
    # Unicode gives a plain form for variants such as the micro sign, subscripts and ligatures.
    if (plain := unicodedata.normalize("NFKC", character)) != character:
        shift = _SHIFTS.get(unicodedata.decomposition(character).partition(" ")[0])
        return f"\\{shift}{{{escaped(plain)}}}" if shift else escaped(plain)
    return f"{{[}}U+{ord(character):04X}{{]}}"
