"""Sphinx's settings."""

project = html_title = "Controller workbench"

extensions = ["myst_nb"]
myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4  # the anchors that a code host makes, so that links work in both
nb_execution_mode = "off"  # execution.py has run them, with the views exported
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"
smartquotes = False  # models' text is quoted exactly

html_theme = "furo"
pygments_dark_style = "github-dark"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["site.js"]
html_copy_source = html_show_copyright = html_use_index = False
html_show_search_summary = False  # a summary is fetched, which a page opened from disk cannot do
