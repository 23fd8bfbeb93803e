"""Renders an imported jobs file as YAML."""

import math
import textwrap
from typing import Any, NamedTuple

import yaml

from tidegate.signals.escaping import escape_unprintable


class Section(NamedTuple):
    """A job, and the comments above it. One that is not enabled is written as a comment too."""

    comments: list[str]
    name: str
    job: dict[str, Any]
    enabled: bool


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes keep every character on one line, which commenting a job out relies on.
        style = None if text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_flow_list(self, items: list[str]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_flow_list)


def render_jobs_file(header: list[str], settings: dict[str, Any], sections: list[Section], footer: list[str]) -> str:
    """Return the YAML text. `header` and `footer` are comment lines."""
    blocks = [_format_comments(header) + _dump_yaml(settings)]
    jobs = []
    for comments, name, job, enabled in sections:
        text = _dump_yaml({name: job})
        jobs.append(_format_comments(comments) + (text if enabled else textwrap.indent(text, "# ")))
    jobs_line = "jobs:\n" if any(section.enabled for section in sections) else "jobs: {}  # remove {} to add a job\n"
    blocks += [jobs_line + textwrap.indent("\n".join(jobs), "  "), _format_comments(footer)]
    return "\n".join(filter(None, blocks))


def _format_comments(lines: list[str]) -> str:
    text = "\n".join(escape_unprintable(line.expandtabs()) for line in lines).strip("\n")
    return text and text + "\n"


def _dump_yaml(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
