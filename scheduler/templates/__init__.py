"""Jinja rendering of the templates in a jobs file, and its sandbox."""
