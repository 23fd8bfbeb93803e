"""docs/commands.md describes every command, option and JSON field."""

import re
from pathlib import Path

import pytest

from tidegate.scheduler.cli.main import cli

PAGE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()


def read_section(title):
    return re.search(rf"^#+ {title}\n(.*?)(?=^#|\Z)", PAGE, re.DOTALL | re.MULTILINE)[1]


def list_command_options(command):
    return {
        name
        for parameter in command.params
        for name in (*parameter.opts, *parameter.secondary_opts)
        if name.startswith("-")
    }


def find_options(text):
    return set(re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", text))


def collect_fields(value):
    if isinstance(value, dict):
        return set(value) | collect_fields(list(value.values()))
    return {field for item in value for field in collect_fields(item)} if isinstance(value, list) else set()


def test_the_shared_options_are_described():
    assert list_command_options(cli) | {"--reason"} <= find_options(read_section("For every command"))


@pytest.mark.parametrize("name", cli.commands)
def test_a_command_is_described_with_exactly_its_options(name):
    assert f"[`{name}`](#{name})" in PAGE
    assert find_options(read_section(name)) - list_command_options(cli) == list_command_options(
        cli.commands[name]
    ) - list_command_options(cli) - {"--reason"}


def test_every_json_field_is_named(project):
    project.run("init")
    for title, line in (
        ("Run", "rerun daily 20260303 --upstream"),
        ("status", "status"),
        ("show", "show daily 20260303"),
        ("why", "why daily 20260304"),
        ("logs", "logs daily 20260303"),
        ("schedule", "schedule daily"),
        ("audit", "audit"),
    ):
        described = read_section(title) + (read_section("status") if title == "show" else "")
        assert collect_fields(project.run_json(*line.split())) <= set(re.findall(r"\w+", described)), line


@pytest.mark.parametrize("command", [*cli.commands.values(), *cli.commands["user"].commands.values()], ids=str)
def test_the_parameters_of_a_command_have_distinct_names(command):
    """Click gives one parameter's value to another of the same name, such as a shared option."""
    names = [parameter.name for parameter in command.params]
    assert len(set(names)) == len(names), names
