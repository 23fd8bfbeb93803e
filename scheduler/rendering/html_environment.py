"""The Jinja settings for all HTML and SVG: every value is escaped, and an undefined name is an error."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined


@cache
def get_environment(template_directory: Path) -> Environment:
    """Return the environment for the templates in `template_directory`, which compiles each of them once."""
    environment = Environment(
        loader=FileSystemLoader(template_directory),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(number="{:,}".format, percent="{:.3%}".format)
    return environment
