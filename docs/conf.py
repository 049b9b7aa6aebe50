"""Sphinx's settings for the manual; `make docs` builds it."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

import marglik

project, release = "marglik", marglik.__version__
copyright = "2026, the marglik developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
highlight_language = "python"

default_role = "literal"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"

html_theme = "furo"
html_math_renderer = "mathml"  # which needs no script from another host, and so works offline
html_show_sourcelink = False
html_static_path = ["_static"]
html_css_files = ["tables.css"]


def _as_mathml(translator: HTML5Translator, node: nodes.Element) -> None:
    if isinstance(node, nodes.math_block):
        formula = convert(node.astext(), display="block")
        translator.body.append(f'<p style="overflow: auto hidden; padding: 0.5em">{formula}</p>')
    else:
        translator.body.append(convert(node.astext()))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    """Render formulas when the site is built."""
    app.add_html_math_renderer("mathml", (_as_mathml, None), (_as_mathml, None))
