"""An error caused by a paste artifact names the artifact and its line."""

import pytest

from tidegate.scheduler.loader.project_loader import load_definitions

JOBS = """\
jobs:
  daily:
    cron: "0 2 * * *"

    run: echo \u201cone\xa0two\u201d
    depends_on:
      - file: ready
    retries: 2
"""


def load_errors(tmp_path, text):
    path = tmp_path / "tidegate.yaml"
    path.write_text(text)
    return load_definitions(path, 1_790_000_000).errors


@pytest.mark.parametrize(
    ("original", "replacement", "line", "cause"),
    [
        ("jobs:", "jobs:\xa0", 1, "non-breaking space"),
        ("cron: ", "cron:\xa0", 3, "column 10 has a non-breaking space"),
        ("cron:", "cron\xa0:", 3, "non-breaking space"),
        ("retries: ", "retries:\u202f", 8, "narrow non-breaking space"),
        ("    retries", "\xa0\xa0\xa0\xa0retries", 8, "non-breaking space"),
        ("- file", "-\xa0file", 7, "non-breaking space"),
        ("retries", "\u200bretries", 8, "zero width space"),
        ("retries: 2", "retries: 2\u200b", 8, "zero width space"),
        ("cron: ", "cron\uff1a", 3, "full-width colon"),
        ('"0 2 * * *"', "\u201c0 2 * * *\u201d", 3, "typographic quote"),
        ("- file", "\u2013 file", 7, "typographic dash"),
        (JOBS, f"```yaml\n{JOBS}```\n", 1, "Markdown code fence"),
        (JOBS, f"Here is the file:\n\n```yaml\n{JOBS}```\n", 3, "Markdown code fence"),
        (JOBS, f"~~~\n{JOBS}~~~\n", 1, "Markdown code fence"),
        (JOBS, f"{JOBS}```\n", 9, "Markdown code fence"),
        ("    retries: 2", "<<<<<<< HEAD\n    retries: 2\n=======\n>>>>>>> main", 8, "merge conflict"),
    ],
)
def test_the_error_names_the_artifact(tmp_path, original, replacement, line, cause):
    errors = load_errors(tmp_path, JOBS.replace(original, replacement))
    assert line in [error.line for error in errors if cause in str(error)], errors


def test_the_same_characters_inside_a_value_are_not_reported(tmp_path):
    assert load_errors(tmp_path, JOBS) == []
    (error,) = load_errors(tmp_path, JOBS.replace("    depends_on", "   depends_on"))
    assert "indentation" in error.fix
