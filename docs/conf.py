"""Sphinx settings for the site: `make docs`."""

import importlib.metadata

project = "sb3_boost"
release = importlib.metadata.version("sb3-boost")

extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False

html_theme = "furo"
html_show_copyright = False


def _escape_bars(app, what, name, obj, options, lines):
    # In the docstrings, |A| is the size of a set. To reStructuredText it is a substitution.
    lines[:] = [line.replace("|", r"\|") for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", _escape_bars)
