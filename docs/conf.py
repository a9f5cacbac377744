"""The Sphinx configuration of the manual. `nox --session docs` builds it."""

from boneatlas import __version__

project = "Bone Atlas"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxarg.ext"]

# Headings get the anchors that a git host gives them, so that one link works in both.
myst_heading_anchors = 3
# Smart quotes would turn the two hyphens of an option into a dash.
smartquotes = False
# The docstrings put code in single backticks, as Markdown does.
default_role = "literal"

autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True

html_theme = "furo"
html_title = project
html_show_copyright = False
