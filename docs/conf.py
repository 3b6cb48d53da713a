"""Sphinx's settings. The source is the whole project, so links work as in a browser."""

project = 'pyg_dagnn'
root_doc = 'docs/index'
include_patterns = ['README.md', 'CHANGELOG.md', 'CONTRIBUTING.md', 'docs/**']
extensions = ['myst_parser', 'sphinx.ext.autodoc', 'sphinx.ext.napoleon']
myst_heading_anchors = 3
napoleon_custom_sections = ['Shapes']
napoleon_use_ivar = True
napoleon_use_param = False  # which would repeat a text that several arguments share
default_role = 'literal'
autodoc_typehints = 'none'
autodoc_member_order = 'bysource'
autodoc_inherit_docstrings = False
html_theme = 'furo'
html_title = project
html_show_copyright = False
