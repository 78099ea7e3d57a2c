"""Presentation of results: text tables, charts, the HTML and Markdown reports, and comparisons of exports."""
