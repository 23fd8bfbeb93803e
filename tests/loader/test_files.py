import os

import pytest

from tests.loader.projects import NOW, get_only_error, load_project, load_valid_project
from tidegate.scheduler.loader.file_discovery import compute_files_signature, find_jobs_file
from tidegate.scheduler.loader.project_loader import load_definitions
from tidegate.scheduler.model.definitions import SourceLocation
from tidegate.signals.errors import InputError


def format_jobs_file(*names):
    return "jobs:\n" + "".join(f"  {name}: {{period: day, run: x}}\n" for name in names)


def test_the_option_overrides_the_variable_which_overrides_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TIDEGATE_CONFIG", raising=False)
    with pytest.raises(InputError, match="tidegate init"):
        find_jobs_file(None)
    for name in ("tidegate.yml", "tidegate.yaml"):
        (tmp_path / name).touch()
        assert find_jobs_file(None) == tmp_path / name
    monkeypatch.setenv("TIDEGATE_CONFIG", "other.yaml")
    with pytest.raises(InputError, match="TIDEGATE_CONFIG"):
        find_jobs_file(None)
    (tmp_path / "other.yaml").touch()
    assert find_jobs_file(None) == tmp_path / "other.yaml"
    assert find_jobs_file("tidegate.yml") == tmp_path / "tidegate.yml"


def test_includes_are_read_once_each_in_order(tmp_path):
    definitions = load_valid_project(
        tmp_path / "dossier [é]",
        "include: ['**/*.yaml', jobs/a.yaml]\ndefaults: {priority: 3}\n" + format_jobs_file("main"),
        {
            "jobs/b.yaml": format_jobs_file("b"),
            "jobs/a.yaml": format_jobs_file("a"),
            "jobs/.#a.yaml": "[",
            "jobs/off.yaml": "---\n# none\n",
        },
    )
    assert list(definitions.jobs) == ["main", "a", "b"]
    assert (definitions.locations["b"], definitions.jobs["b"].priority) == (SourceLocation("jobs/b.yaml", 2), 3)
    assert definitions.include == ("**/*.yaml", "jobs/a.yaml")


@pytest.mark.parametrize(
    ("files", "second"),
    [
        ({"a.yaml": format_jobs_file("report"), "b.yaml": format_jobs_file("report")}, "b.yaml:2"),
        ({"a.yaml": format_jobs_file("report", "report")}, "a.yaml:3"),
    ],
)
def test_a_name_defined_twice_names_both_locations(tmp_path, files, second):
    definitions = load_project(tmp_path, "include: '?.yaml'\n" + format_jobs_file("valid"), files)
    assert f"at a.yaml:2 and at {second}" in get_only_error(definitions).message
    assert list(definitions.jobs) == ["valid"]


@pytest.mark.parametrize(
    "content",
    ["jobs: [", "jobs: [a]", "timezone: UTC\n" + format_jobs_file("a"), format_jobs_file("a") + format_jobs_file("b")],
)
def test_an_invalid_included_file_does_not_affect_the_others(tmp_path, content):
    main = "include: bad.yaml\njobs: {local: {period: day, depends_on: a}}"
    definitions = load_project(tmp_path, main, {"bad.yaml": content})
    assert get_only_error(definitions).file == "bad.yaml"
    assert (definitions.broken_files, list(definitions.jobs)) == ({"bad.yaml"}, ["local"])


def test_a_missing_path_is_an_error_and_an_unmatched_pattern_a_warning(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    definitions = load_project(tmp_path, "include: [gone.yaml, pipe, 'none/*']")
    assert [(problem.file, problem.severity) for problem in definitions.problems] == [
        ("tidegate.yaml", "warning"),
        ("gone.yaml", "error"),
        ("pipe", "error"),
    ]


def test_a_missing_main_file_is_a_problem(tmp_path):
    definitions = load_definitions(tmp_path / "tidegate.yaml", NOW)
    assert "No such file" in get_only_error(definitions).message
    assert (definitions.settings, definitions.broken_files) == (None, {"tidegate.yaml"})


def test_the_signature_changes_with_every_file_change(tmp_path):
    main, other = tmp_path / "tidegate.yaml", tmp_path / "a.yml"

    def compute_signature():
        return compute_files_signature(main, ("*.yml",))

    for change in (main.touch, other.touch, lambda: other.write_text("jobs:"), other.unlink, main.unlink):
        before = compute_signature()
        assert compute_signature() == before
        change()
        assert compute_signature() != before
