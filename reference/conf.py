"""Sphinx builds the API reference from docstrings; the guide is built around it."""

project = "iltn"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "iltn API reference"
html_show_copyright = False
html_copy_source = False
html_theme_options = {"announcement": '<a href="../index.html">Back to the guide</a>'}
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_inherit_docstrings = False
add_module_names = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
